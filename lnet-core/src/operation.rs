//! A PUT or GET of ours: how far it has come, its events, and the words for its failures.

use std::fmt::{self, Display};
use std::time::Duration;

use ulnet_memory::Key;

use crate::header::{Address, Kind, WireHandle};
use crate::request::Request;
use crate::{Error, ErrorKind, Event, EventKind, Handle, Nid, ProcessId, Stage, error, ping};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Put,
    AckedPut,
    Get,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Awaited,
    /// This REPLY is being fetched.
    Arriving(Key),
    Moved(u32),
}

#[derive(Debug)]
pub(crate) struct Operation {
    pub(crate) form: Form,
    pub(crate) target: ProcessId,
    pub(crate) via: Nid,
    address: Address,
    header_data: u64,
    token: u64,
    pub(crate) len: u32,
    timeout: Duration,
    /// A GET whose reply is known to fill its memory.
    pub(crate) exact: bool,
    /// The PUT or GET message. The key goes stale when it is finished.
    pub(crate) request: Key,
    pub(crate) outcome: Outcome,
    /// The request has left. An acknowledged PUT has had its `Send` event.
    pub(crate) sent: bool,
    /// Why a try failed that may have been delivered all the same.
    uncertain_try: Option<Error>,
}

fn proves_unsent(cause: &Error) -> bool {
    matches!(cause.kind(), ErrorKind::Unreachable | ErrorKind::Rejected)
}

impl Operation {
    /// Whether a healthy path may take longer than its deadline allows, as while it connects.
    pub(crate) fn is_hasty(&self) -> bool {
        self.timeout < Duration::from_secs(1)
    }

    #[inline(always)]
    pub(crate) fn new(
        request: &Request,
        (form, header_data): (Form, u64),
        len: u32,
        via: Nid,
        timeout: Duration,
    ) -> Self {
        Self {
            form,
            target: request.target,
            via,
            address: request.address,
            header_data,
            token: request.token,
            len,
            timeout,
            exact: request.exact,
            request: Key(u64::MAX),
            outcome: Outcome::Awaited,
            sent: false,
            uncertain_try: None,
        }
    }

    /// Whether it is a ping or a push.
    pub(crate) fn is_on_ping_portal(&self) -> bool {
        self.address.portal == ping::PORTAL
    }

    /// Whether a failed request is worth sending by another path. A ping tests the one that it names.
    pub(crate) fn may_be_resent(&self) -> bool {
        self.outcome == Outcome::Awaited && !(self.form == Form::Get && self.is_on_ping_portal())
    }

    /// A request that its LND had has failed, and is sent again.
    pub(crate) fn note_failed_try(&mut self, cause: &Error) {
        if !proves_unsent(cause) {
            self.uncertain_try.get_or_insert(cause.clone());
        }
    }

    /// Its error. That its last try never left says nothing of an earlier one.
    #[cold]
    pub(crate) fn error(&self, last: &Error) -> Error {
        let cause = match self.uncertain_try.as_ref().filter(|_| proves_unsent(last)) {
            Some(first) => {
                first.leads_to(first.kind(), format_args!("{first}; on resending, {last}"))
            }
            // It had left before the path that it waited on was replaced by one that failed.
            None if self.sent && proves_unsent(last) => {
                let text = format_args!("no response can come: {last}");
                last.leads_to(ErrorKind::Disconnected, text)
            }
            None => last.clone(),
        };
        cause.or_at(Stage::Transfer, self.target)
    }

    /// Its error at its deadline. `why` completes "it timed out after 5s ...".
    #[cold]
    pub(crate) fn timed_out(&self, stage: Stage, peer: ProcessId, why: impl Display) -> Error {
        let text = format_args!("{self} timed out after {:?} {why}", self.timeout);
        let cause = error(ErrorKind::TimedOut, text).at(stage, peer);
        cause.because(format_args!("it was held up {why}"))
    }

    /// The same, if its request has left.
    #[cold]
    pub(crate) fn unanswered(&self, is_routed: bool) -> Error {
        let (stage, why) = match self.outcome {
            Outcome::Arriving(_) => (Stage::Transfer, "while its reply was arriving"),
            _ if is_routed => (
                Stage::Silent,
                "waiting for the response: no entry matched, the peer is stopped or has no route \
                 back, or a router dropped it",
            ),
            _ => (
                Stage::Silent,
                "waiting for the response: no entry matched, or the peer is stopped",
            ),
        };
        self.timed_out(stage, self.target, why)
    }

    /// The kind of its final event.
    #[inline]
    pub(crate) fn last_kind(&self) -> EventKind {
        match self.form {
            Form::Get => EventKind::Reply,
            Form::AckedPut if self.sent => EventKind::Ack,
            Form::AckedPut | Form::Put => EventKind::Send,
        }
    }

    /// What builds one of its events, so that the event can be built in its place in a queue.
    #[inline(always)]
    pub(crate) fn event(
        &self,
        (kind, is_final): (EventKind, bool),
        handle: Handle,
        result: Result<u32, Error>,
    ) -> impl FnOnce() -> Event + use<> {
        let Self {
            token,
            target,
            via,
            address,
            header_data,
            len,
            ..
        } = *self;
        move || Event {
            kind,
            length: *result.as_ref().unwrap_or(&0) as usize,
            status: result.map(drop),
            handle,
            token,
            peer: target,
            via,
            portal: address.portal,
            match_bits: address.match_bits,
            header_data,
            offset: 0,
            requested: len as usize,
            memory: None,
            is_final,
        }
    }
}

impl Form {
    /// The payload's length and the kind of a request, whose response is to name `own`.
    #[inline(always)]
    pub(crate) fn on_the_wire(
        self,
        (address, header_data): (Address, u64),
        len: u32,
        own: WireHandle,
    ) -> (u32, Kind) {
        let put = |ack| Kind::Put {
            address,
            ack,
            header_data,
        };
        let get = Kind::Get {
            address,
            reply: own,
            sink_len: len,
        };
        match self {
            Self::Put => (len, put(WireHandle::NONE)),
            Self::AckedPut => (len, put(own)),
            Self::Get => (0, get),
        }
    }
}

impl Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.form {
            Form::Get => "the GET from",
            Form::Put | Form::AckedPut => "the PUT to",
        };
        let (target, portal, bits) = (self.target, self.address.portal, self.address.match_bits);
        write!(f, "{what} {target} (portal {portal}, match bits {bits:#x})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Put;
    use crate::fixture::{id, unreachable};

    #[test]
    fn an_error_says_not_delivered_only_if_no_try_can_have_been() {
        let request = Put::new(id("7@tcp"), 9, 0).request;
        let new = || Operation::new(&request, (Form::AckedPut, 0), 0, Nid::ANY, Duration::ZERO);
        let mut operation = new();
        operation.note_failed_try(&unreachable());
        assert_eq!(
            operation.error(&unreachable()).kind(),
            ErrorKind::Unreachable
        );
        operation.note_failed_try(&error(ErrorKind::TimedOut, ""));
        assert_eq!(operation.error(&unreachable()).kind(), ErrorKind::TimedOut);
        let sent = Operation {
            sent: true,
            ..new()
        };
        assert_eq!(sent.error(&unreachable()).kind(), ErrorKind::Disconnected);
    }
}
