//! Moves a connection request from the fabric that listens to another.

use super::Verbs;
use super::cm::{Channel, Id};
use super::library::Api;
use crate::{FabricError, HandOff, RequestId};

/// A request between two fabrics. Its channel keeps its events, and lets the listener close first.
struct MovedRequest {
    id: Id,
    _channel: Channel,
}

impl Verbs {
    pub(super) fn hand_off_request(&mut self, request: RequestId) -> Result<HandOff, FabricError> {
        let number = request.0 as u32;
        let id = self
            .requests
            .get(&number)
            .ok_or(FabricError::Disconnected)?;
        let channel = Channel::open(Api::get()?)
            .and_then(|channel| id.migrate(&channel).map(|()| channel))
            .map_err(FabricError::system("pass a request to its worker"))?;
        Ok(HandOff(Box::new(MovedRequest {
            id: self.requests.remove(&number).expect("it was just seen"),
            _channel: channel,
        })))
    }

    pub(super) fn take_handed_off(&mut self, hand_off: HandOff) -> Option<RequestId> {
        let moved = hand_off.0.downcast::<MovedRequest>().ok()?;
        if let Err(error) = moved.id.migrate(&self.channel) {
            tracing::warn!(%error, "cannot take a request from the listener");
            return None;
        }
        self.enter_request(moved.id)
    }
}
