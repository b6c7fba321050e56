//! Says where an operation or entry stood when its deadline passed.

use std::fmt::Display;

use super::Core;
use super::records::{Form, Operation, Outcome, Place, Purpose};
use crate::entry::Attached;
use crate::{Error, ErrorKind, MessageId, PeerId, ProcessId, Stage, error};

impl Core {
    pub(super) fn timed_out(&self, slot: u32) -> Error {
        let descriptor = &self.descriptors[slot];
        match &descriptor.purpose {
            Purpose::Entry(entry) => entry_timed_out(entry, descriptor.busy > 0),
            Purpose::Transit => unreachable!("a router buffer has no deadline"),
            Purpose::Delegated(_) => unreachable!("it expires by rules of its own"),
            Purpose::Operation(operation) => self.operation_timed_out(operation),
        }
    }

    fn operation_timed_out(&self, operation: &Operation) -> Error {
        let Some(message) = self.messages.get(operation.request) else {
            let (stage, why) = self.awaited_response(operation);
            return overdue(operation, stage, operation.target, why);
        };
        let peer = &self.peers[message.peer];
        if let Some((stage, why)) = self.connection_delay(message.peer) {
            return overdue(operation, stage, peer.id, why);
        }
        let (stage, why) = match message.place {
            Place::PeerQueue => (
                Stage::Waiting,
                "waiting for a peer credit: the peer is slow or stopped",
            ),
            Place::NiQueue => (
                Stage::Waiting,
                "waiting for an NI credit: other peers hold them all",
            ),
            _ => (
                Stage::Transfer,
                "while sending: the peer is slow, stopped or unreachable",
            ),
        };
        overdue(operation, stage, peer.id, why)
    }

    fn connection_delay(&self, peer: PeerId) -> Option<(Stage, String)> {
        Some(match &self.peers[peer].connecting.as_ref()?.obstacle {
            Some(cause) => (
                cause.stage().unwrap_or(Stage::Connect),
                format!("while connecting: {cause}"),
            ),
            None => (
                Stage::Connect,
                "while connecting: no answer yet; the peer is stopped or unreachable".into(),
            ),
        })
    }

    fn awaited_response(&self, operation: &Operation) -> (Stage, &'static str) {
        if matches!(operation.outcome, Outcome::Arriving(_)) {
            return (Stage::Transfer, "while its reply was arriving");
        }
        let why = if self.routes_to(operation.target.nid().net()).is_empty() {
            "waiting for the response: no entry matched, or the peer is stopped"
        } else {
            "waiting for the response: no entry matched, the peer is stopped or has no route \
             back, or a router dropped it"
        };
        (Stage::Silent, why)
    }

    /// [Explains](Self::explain_delay) a message's delay by what last held up its connection.
    #[cold]
    pub fn explain_connecting(&mut self, message: MessageId) {
        if let Some((stage, why)) = self.connection_delay(self.next_hop(message)) {
            self.explain_delay(message, stage, why);
        }
    }

    /// For an LND that is told to cancel an overdue message, and knows better where it stands. `why`
    /// completes "it timed out after 5s ...". Call it before finishing the message.
    #[cold]
    pub fn explain_delay(&mut self, message: MessageId, stage: Stage, why: impl Display) {
        let message = &self.messages[message.0.slot()];
        let Some(descriptor) = message.descriptor.map(|slot| &mut self.descriptors[slot]) else {
            return;
        };
        if let (Purpose::Operation(operation), Some(failure)) =
            (&descriptor.purpose, &mut descriptor.failure)
            && failure.kind() == ErrorKind::TimedOut
        {
            *failure = overdue(operation, stage, self.peers[message.peer].id, why);
        }
    }
}

fn overdue(operation: &Operation, stage: Stage, peer: ProcessId, why: impl Display) -> Error {
    let (what, timeout) = (describe(operation), operation.timeout);
    let text = format_args!("{what} timed out after {timeout:?} {why}");
    let cause = error(ErrorKind::TimedOut, text).at(stage, peer);
    cause.because(format_args!("it was held up {why}"))
}

fn entry_timed_out(entry: &Attached, is_busy: bool) -> Error {
    let (rules, source) = (&entry.rules, entry.rules.source);
    let timeout = rules.timeout.unwrap_or_default();
    let text = format!("{} timed out after {timeout:?}", describe_entry(entry));
    if !source.is_exact() {
        return error(ErrorKind::TimedOut, text);
    }
    let stage = if is_busy {
        Stage::Transfer
    } else {
        Stage::Silent
    };
    error(
        ErrorKind::TimedOut,
        format_args!("{text} waiting for {source}"),
    )
    .at(stage, source)
}

pub(super) fn describe_entry(entry: &Attached) -> String {
    let (portal, bits) = (entry.rules.portal, entry.rules.match_bits);
    format!("the entry on portal {portal} with match bits {bits:#x}")
}

pub(super) fn describe(operation: &Operation) -> String {
    let what = match operation.form {
        Form::Get => "the GET from",
        Form::Put | Form::AckedPut => "the PUT to",
    };
    let (portal, bits) = (operation.address.portal, operation.address.match_bits);
    let target = operation.target;
    format!("{what} {target} (portal {portal}, match bits {bits:#x})")
}
