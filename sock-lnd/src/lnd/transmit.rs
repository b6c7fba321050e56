//! Takes the core's work, and decides when each connection writes.
//!
//! A connection's first message since the last flush leaves at once, and later small ones wait for
//! the next flush. So a lone message is never delayed, and a burst takes two system calls.

use ulnet_core::header::{Header, Kind};
use ulnet_core::{Error, ErrorKind, LndContext, MessageId, PeerId, Shortcut, Work, error};
use ulnet_memory::RawBytes;

use super::Sock;
use crate::connection::Token;
use crate::fault::lost;
use crate::wire::{ConnType, Frame, HEAD_BYTES};

/// A peer that leaves this many bytes of its zero-copy ACKs unread is disconnected.
const MAX_NOOP_BYTES: usize = 1 << 20;

impl Sock {
    pub(super) fn take_work(&mut self, core: &mut LndContext) {
        while let Some(work) = core.next_work(self.ni) {
            match work {
                Work::Send(message) => self.send(core, message),
                Work::Cancel {
                    message,
                    cause,
                    may_close,
                } => self.cancel(core, message, cause, may_close),
                Work::Accept(request) => self.take_hand_off(core, request),
                Work::Examine(hop) => {
                    let is_losing =
                        |&index: &u32| self.connections[index].socket.is_retransmitting();
                    if let Some(peer) = self.find_peer(core, hop)
                        && self.peers[peer.0].connections.iter().any(is_losing)
                    {
                        core.path_is_losing(peer);
                    }
                }
                Work::Disconnect { hop, cause } => {
                    if let Some(peer) = self.find_peer(core, hop) {
                        self.abandon(core, peer, &cause);
                    }
                }
                Work::Resume {
                    token,
                    offer,
                    accept,
                } => self.resume(core, token.into(), offer, accept),
            }
        }
        self.write_touched(core);
    }

    fn write_touched(&mut self, core: &mut LndContext) {
        while let Some(index) = self.touched.pop() {
            let connection = self.connections.get(index);
            if connection.is_some_and(|connection| connection.outbound.is_urgent()) {
                self.write(core, index);
            }
            self.batch(index);
            self.poller.stay_active(core);
        }
    }

    #[inline]
    fn batch(&mut self, index: u32) {
        if let Some(connection) = self.connections.get_mut(index)
            && !std::mem::replace(&mut connection.outbound.is_batching, true)
        {
            self.batching.push(index);
        }
    }

    pub(super) fn write_batches(&mut self) {
        while let Some(index) = self.batching.pop() {
            let Some(connection) = self.connections.get_mut(index) else {
                continue;
            };
            connection.outbound.is_batching = false;
            // A failure, or a deadline for a full socket, needs the core.
            if connection.write_staged().is_err() || connection.outbound.needs_deadline() {
                self.poller.list(index, connection);
            }
        }
    }

    #[inline]
    pub(super) fn write(&mut self, core: &mut LndContext, index: u32) {
        let Some(connection) = self.connections.get_mut(index) else {
            return;
        };
        let peer_ni = &mut self.peers[connection.peer.0];
        if peer_ni.ending.is_none()
            && let Err(errno) = connection.write(&mut self.io, core, &mut peer_ni.zc_acks)
        {
            self.broken(core, index, errno.into());
        }
    }

    #[inline]
    fn conn_type_for(&self, header: &Header) -> ConnType {
        if HEAD_BYTES + (header.payload_len as usize) < self.io.tunables.min_bulk {
            ConnType::Control
        } else {
            ConnType::BulkOut
        }
    }

    #[inline]
    pub(super) fn send_shortcut(&mut self, core: &mut LndContext, shortcut: &Shortcut<'_>) -> bool {
        let Some(peer_ni) = (self.peers.get(shortcut.peer.0)).filter(|one| one.is_open) else {
            return false;
        };
        let header = shortcut.header(self.io.identity.id);
        let index = peer_ni.choose(&self.connections, self.conn_type_for(&header));
        let connection = &mut self.connections[index];
        if !(connection.outbound).can_stage(&connection.socket, shortcut.payload.len())
            || (has_offset(&header) && !connection.peer_is_ulnet())
        {
            return false;
        }
        connection.stage(&header, 0, shortcut.payload);
        if connection.outbound.is_urgent()
            && let Err(errno) = connection.write_staged()
        {
            self.broken(core, index, errno.into());
            return false;
        }
        self.batch(index);
        self.poller.stay_active(core);
        true
    }

    #[inline]
    fn send(&mut self, core: &mut LndContext, message: MessageId) {
        let peer = core.next_hop(message);
        let conn_type = self.conn_type_for(core.header(message));
        let Some(peer_ni) = self.peers.get(peer.0).filter(|one| one.is_open) else {
            return self.send_unconnected(core, message);
        };
        let index = peer_ni.choose(&self.connections, conn_type);
        let mut wants_receipt = core.wants_receipt(message);
        if !self.connections[index].peer_is_ulnet() {
            if let Some(cause) = self.unfit_for_kernel(core, peer, message) {
                return core.finish(message, Err(cause));
            }
            // A kernel answers on the other end of one of these, or closes them all (Lustre:
            // `ksocknal_handle_zcreq`).
            wants_receipt &= peer_ni.count(&self.connections, ConnType::BulkOut) > 0;
        }
        let zc_acks = &mut self.peers[peer.0].zc_acks;
        let cookie = if wants_receipt {
            zc_acks.next_cookie()
        } else {
            0
        };
        self.connections[index].enqueue(&mut self.io, core, zc_acks, (message, cookie));
        if self.touched.last() != Some(&index) {
            self.touched.push(index);
        }
    }

    fn unfit_for_kernel(
        &self,
        core: &LndContext,
        peer: PeerId,
        message: MessageId,
    ) -> Option<Error> {
        let (header, id) = (core.header(message), core.peer_id(peer));
        let is_user = self.io.identity.id.user_port().is_some() || self.peers[peer.0].is_renamed;
        // It does not check an offset against its buffer (Lustre: `lnet_try_match_md`).
        let text = if has_offset(header) && core.is_unrouted(message) {
            format!(
                "will not send an offset to {id}: it is kernel LNet, which an offset beyond its \
                 buffer can crash; use offset 0"
            )
        } else if is_user && !core.is_own(header.source) {
            format!(
                "will not forward to {id}: it is kernel LNet, which takes whatever a user process \
                 sends as that process's own; run the router as PID 12345, with CAP_NET_BIND_SERVICE"
            )
        } else {
            return None;
        };
        Some(error(ErrorKind::InvalidInput, text))
    }

    /// Sends what has waited for a peer's connections.
    pub(super) fn open(&mut self, core: &mut LndContext, peer: PeerId) {
        let peer_ni = &mut self.peers[peer.0];
        if peer_ni.connections.is_empty() || peer_ni.ending.is_some() {
            return;
        }
        peer_ni.is_open = true;
        core.connected(peer);
        for message in self.connector.dequeue(peer, |_| true) {
            self.send(core, message);
        }
        self.write_touched(core);
    }

    /// Zero-copy ACKs never ride on a message, behind which a parked one could hold them up.
    pub(super) fn acknowledge(&mut self, core: &mut LndContext, peer: PeerId) {
        let peer_ni = &mut self.peers[peer.0];
        if peer_ni.ending.is_some() {
            return peer_ni.zc_acks.owed.clear();
        }
        let index = peer_ni.choose(&self.connections, ConnType::BulkIn);
        let outbound = &mut self.connections[index].outbound;
        for (first, last) in peer_ni.zc_acks.owed.drain(..) {
            outbound.stage(&Frame::acknowledgement(first, last), RawBytes::EMPTY);
        }
        if outbound.staged_bytes() > MAX_NOOP_BYTES {
            let why = "it asks for zero-copy ACKs and does not read them";
            let cause = lost(ErrorKind::Protocol, core.peer_id(peer), why);
            return self.abandon(core, peer, &cause);
        }
        self.batch(index);
    }

    pub(super) fn send_keepalive(&mut self, peer: PeerId) {
        let index = self.peers[peer.0].choose(&self.connections, ConnType::BulkIn);
        (self.connections[index].outbound).stage(&Frame::keepalive(), RawBytes::EMPTY);
        self.batch(index);
    }

    #[cold]
    fn resume(
        &mut self,
        core: &mut LndContext,
        token: Token,
        offer: Option<MessageId>,
        accept: bool,
    ) {
        let parked_len =
            offer.and_then(|offer| self.io.parked_payloads.resume(core, offer, accept));
        let connection = self.connections.get_mut(token.index);
        let Some(connection) = connection.filter(|connection| connection.issued(token)) else {
            return;
        };
        match (offer, parked_len) {
            (Some(offer), None) => connection.resume_offer(&mut self.io, core, offer, accept),
            _ => connection.resume_whole(&mut self.io, core, token, parked_len.unwrap_or(0)),
        }
        self.process(core, token.index);
    }
}

#[inline]
fn has_offset(header: &Header) -> bool {
    matches!(header.kind, Kind::Put { address, .. } | Kind::Get { address, .. } if address.offset != 0)
}
