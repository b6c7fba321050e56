//! The interface through which a node reaches itself.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;

use ulnet_memory::{Key, Region};

use crate::{
    Arrival, Connection, Eager, Error, Lnd, LndContext, MessageId, NiId, Time, Verdict, Work,
};

/// Copies each payload once, straight from its source to its sink.
#[derive(Debug, Default)]
pub struct Loopback {
    /// Sends whose PUT waits on a lazy portal, each with the parked message.
    parked: BTreeMap<Key, MessageId>,
    /// A payload on its way to an inbox.
    short: Vec<u8>,
}

impl Loopback {
    fn send(&mut self, core: &mut LndContext, message: MessageId) {
        let header = *core.header(message);
        let arrival = Arrival {
            peer: core.next_hop(message),
            token: message.0.0,
        };
        const OWN: &str = "a node's own messages are well formed";
        if header.payload_len == 0 || core.needs_payload(arrival.peer, &header) {
            self.short.resize(header.payload_len as usize, 0);
            if !self.short.is_empty() {
                core.load(message, 0, &mut self.short);
            }
            let _: Eager =
                (core.receive_eager(arrival, &header, self.short[..].into())).expect(OWN);
            return core.finish(message, Ok(()));
        }
        match core.receive_offer(arrival, &header).expect(OWN) {
            Verdict::Accept(sink) => deliver(core, message, Some(sink)),
            Verdict::Decline => deliver(core, message, None),
            Verdict::Parked(sink) => drop(self.parked.insert(message.0, sink)),
        }
    }

    fn unpark(&mut self, message: MessageId) -> Option<(MessageId, MessageId)> {
        Some((message, self.parked.remove(&message.0)?))
    }
}

fn deliver(core: &mut LndContext, message: MessageId, sink: Option<MessageId>) {
    if let Some(sink) = sink {
        core.copy(message, sink);
        core.finish(sink, Ok(()));
    }
    core.finish(message, Ok(()));
}

fn withdraw(core: &mut LndContext, (message, sink): (MessageId, MessageId), cause: &Error) {
    core.finish(sink, Err(cause.clone()));
    core.finish(message, Err(cause.clone()));
}

impl Lnd for Loopback {
    fn fabric_name(&self) -> &'static str {
        "lo"
    }

    fn register(&mut self, _: Region) -> Result<(), Error> {
        Ok(())
    }

    fn transmit(&mut self, core: &mut LndContext) {
        while let Some(work) = core.next_work(NiId::LOOPBACK) {
            match work {
                Work::Send(message) => self.send(core, message),
                Work::Cancel { message, cause, .. } => {
                    if let Some(pair) = self.unpark(message) {
                        withdraw(core, pair, &cause);
                    }
                }
                Work::Accept(_) | Work::Examine(_) | Work::Disconnect { .. } => {}
                Work::Resume { token, accept, .. } => {
                    if let Some((message, sink)) = self.unpark(MessageId(Key(token))) {
                        deliver(core, message, accept.then_some(sink));
                    }
                }
            }
        }
    }

    fn progress(&mut self, _: &mut LndContext) -> bool {
        false
    }

    fn flush(&mut self) {}

    fn check(&mut self) {}

    fn expire(&mut self, _: &mut LndContext) {}

    fn next_deadline(&self) -> Time {
        Time::NEVER
    }

    fn arm(&mut self) -> bool {
        true
    }

    fn fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn connections(&self, _: &LndContext) -> Vec<Connection> {
        Vec::new()
    }

    fn is_drained(&self) -> bool {
        true
    }

    fn close(&mut self, core: &mut LndContext, cause: &Error) {
        self.transmit(core);
        for (send, sink) in std::mem::take(&mut self.parked) {
            withdraw(core, (MessageId(send), sink), cause);
        }
    }
}
