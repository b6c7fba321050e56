//! Which prefix a connection's messages have, and sending them with it.

use ulnet_core::header::Header;
use ulnet_core::seldom;
use ulnet_fabric::{Fabric, FabricError, Qp, SendSeq};
use ulnet_memory::RawBytes;

use crate::wire::compact::{self, Ends};
use crate::wire::{self, Body, Envelope};

/// How far the two sides have agreed on [`compact`] frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compactness {
    Never,
    /// Our CONNACK offered them. The peer takes the offer by sending one.
    Offered,
    Agreed,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Framing {
    /// Of messages that we send.
    pub(super) envelope: Envelope,
    pub(super) compactness: Compactness,
    pub(super) ends: Ends,
}

impl Framing {
    pub(crate) fn new(envelope: Envelope, compactness: Compactness) -> Self {
        Self {
            envelope,
            compactness,
            ends: Ends::of(&envelope),
        }
    }

    #[inline]
    pub(super) fn is_compact(&self) -> bool {
        self.compactness == Compactness::Agreed
    }

    #[inline(always)]
    pub(super) fn send_immediate(
        &self,
        (fabric, qp): (&mut impl Fabric, Qp),
        credits: u8,
        header: &Header,
        payload: RawBytes<'_>,
    ) -> Result<Option<SendSeq>, FabricError> {
        if self.is_compact()
            && let Some(head) = self.ends.encode_short_put(credits, header)
        {
            return fabric.send(qp, &head, payload, true);
        }
        seldom();
        self.send_with_header((fabric, qp), credits, header, payload)
    }

    #[inline(never)]
    fn send_with_header(
        &self,
        (fabric, qp): (&mut impl Fabric, Qp),
        credits: u8,
        header: &Header,
        payload: RawBytes<'_>,
    ) -> Result<Option<SendSeq>, FabricError> {
        if self.is_compact() {
            let head = compact::encode_immediate(credits, header);
            return fabric.send(qp, &head, payload, true);
        }
        let head = wire::encode_immediate(&self.envelope, credits, header);
        fabric.send(qp, &head, payload, true)
    }

    #[inline]
    pub(super) fn encode(&self, credits: u8, body: &Body, message: &mut Vec<u8>) {
        if self.is_compact() {
            compact::encode(credits, body, message)
        } else {
            wire::encode(&self.envelope, credits, body, message)
        }
    }
}
