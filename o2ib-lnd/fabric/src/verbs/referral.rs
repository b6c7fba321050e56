//! Moves a connection request from the fabric that listens to another.

use super::Verbs;
use super::cm::{Channel, Id};
use super::library::Api;
use crate::{FabricError, Referral, RequestId};

/// A request between two fabrics. Its channel keeps its events, and lets the listener close first.
struct Parcel {
    id: Id,
    _channel: Channel,
}

impl Verbs {
    pub(super) fn refer_request(&mut self, request: RequestId) -> Result<Referral, FabricError> {
        let number = request.0 as u32;
        let id = self
            .requests
            .get(&number)
            .ok_or(FabricError::Disconnected)?;
        let channel = Channel::open(Api::get()?)
            .and_then(|channel| id.migrate(&channel).map(|()| channel))
            .map_err(FabricError::system("pass a request to its worker"))?;
        Ok(Referral(Box::new(Parcel {
            id: self.requests.remove(&number).expect("it was just seen"),
            _channel: channel,
        })))
    }

    pub(super) fn admit_referred(&mut self, referral: Referral) -> Option<RequestId> {
        let parcel = referral.0.downcast::<Parcel>().ok()?;
        if let Err(error) = parcel.id.migrate(&self.channel) {
            tracing::warn!(%error, "cannot take a request from the listener");
            return None;
        }
        self.enter_request(parcel.id)
    }
}
