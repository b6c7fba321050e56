//! The node's own pings and pushes, and the timer that starts them.
//!
//! Each fits one message, which every transport copies, so its buffer needs no registration.

use ulnet_memory::{Key, Memory};

use super::records::{Descriptor, Form};
use super::{Audience, Core};
use crate::ping::{self, PingInfo};
use crate::{Error, ErrorKind, Get, NiId, ProcessId, Put, Time, error};

#[derive(Clone, Copy, Debug)]
pub(super) enum Errand {
    /// A ping on one path: to check a gateway, or to restore health.
    Probe {
        ni: NiId,
        hop: ProcessId,
    },
    /// A ping on any path, to learn a peer's NIDs.
    Discover(ProcessId),
    Push {
        peer: ProcessId,
        sequence: u32,
    },
}

impl Core {
    /// Has the chores looked at by then.
    pub(super) fn wake_at(&mut self, due: Time) {
        self.next_chore = self.next_chore.min(due);
    }

    pub(super) fn do_chores(&mut self) {
        self.next_chore = Time::NEVER;
        for (key, result) in std::mem::take(&mut self.spent) {
            let memory = self.descriptors.remove(key).map(Descriptor::into_memory);
            if let Some(errand) = self.errands.remove(&key) {
                self.errand_ended(errand, result.map(|len| (memory.unwrap_or_default(), len)));
            }
        }
        self.release_delayed();
        self.backoff.sweep(self.now);
        let next_flush = self.journal.flush(self.now);
        self.wake_at(next_flush.min(self.backoff.next_sweep));
        if self.closed.is_none() {
            if self.seat.is_some() {
                self.do_workers_chores();
            }
            self.regrow_pools();
            self.review_stalls();
            self.watch_own_networks();
            self.retry_discoveries();
            self.meet_neighbours();
            self.check_gateways();
            self.ping_ailing_paths();
        }
    }

    pub(super) fn run_errand(&mut self, errand: Errand) {
        match self.start_errand(errand) {
            Ok(key) => {
                self.descriptors[key.slot()].internal = true;
                self.stats.handles -= 1;
                self.errands.insert(key, errand);
            }
            Err(cause) => self.errand_ended(errand, Err(cause)),
        }
    }

    fn start_errand(&mut self, errand: Errand) -> Result<Key, Error> {
        let buffer = self.pool.alloc(ping::SINK_BYTES);
        let mut buffer = buffer.map_err(|cause| error(ErrorKind::Exhausted, cause))?;
        let ping = |peer| Get::new(peer, ping::PORTAL, ping::MATCH_BITS);
        let (mut request, form) = match errand {
            Errand::Probe { ni, hop } => {
                let via = self.nis[ni.0 as usize].nid;
                (ping(hop).via(via).request, Form::Get)
            }
            Errand::Discover(peer) => (ping(peer).request, Form::Get),
            Errand::Push { peer, .. } => {
                let info = self.ping_info(Audience::of(peer.nid()));
                buffer.set_len(info.len());
                buffer.copy_from_slice(&info);
                let put = Put::new(peer, ping::PORTAL, ping::MATCH_BITS);
                (put.request, Form::AckedPut)
            }
        };
        request.timeout = Some(self.parameters.ping_timeout);
        Ok(self.start(&request, form, 0, buffer.into())?.0)
    }

    fn errand_ended(&mut self, errand: Errand, result: Result<(Memory, usize), Error>) {
        match (errand, result) {
            (_, _) if self.closed.is_some() => {}
            (Errand::Push { peer, sequence }, Ok(_)) => self.pushed(peer, sequence),
            (Errand::Push { peer, .. } | Errand::Discover(peer), Err(cause)) => {
                self.discovery_failed(peer, &cause);
            }
            (Errand::Discover(peer), Ok((memory, len))) => match answer(peer, &memory, len) {
                Ok(info) => self.pinged(peer, &info),
                Err(cause) => self.discovery_failed(peer, &cause),
            },
            // Our own want of memory is nothing against the path.
            (Errand::Probe { ni, hop }, Err(cause)) if cause.kind() == ErrorKind::Exhausted => {
                self.postpone_ping(ni, hop);
            }
            (Errand::Probe { ni, hop }, result) => {
                let info = result.and_then(|(memory, len)| answer(hop, &memory, len));
                if let Ok(info) = &info {
                    self.gateway_spoke(hop, info);
                }
                self.path_pinged(ni, hop, info.as_ref().map(drop));
                if let Ok(info) = &info {
                    self.pinged(hop, info);
                }
            }
        }
    }
}

fn answer(peer: ProcessId, memory: &Memory, len: usize) -> Result<PingInfo, Error> {
    let bytes = memory.buffers().first().and_then(|sink| sink.get(..len));
    ping::decode(peer, bytes.unwrap_or_default())
}
