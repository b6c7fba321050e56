//! What the node says of itself, in answer to pings and in pushes.

use std::collections::BTreeSet;
use std::time::Duration;

use ulnet_memory::Buffer;

use super::Core;
use crate::ping::{self, PingInterface, SelfReport};
use crate::{Entry, Error, Level, NiId, Nid, PeerId, ProcessId, Routing, Time, Topic};

/// Between a router's looks at whether its networks show signs of life.
const WATCH_PAUSE: Duration = Duration::from_secs(1);

/// Who an answer to a ping is for. 127.0.0.0/8 means nothing to another host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Audience {
    /// Hears only of the NIDs on real devices.
    OtherHosts,
    /// Hears of all.
    ThisHost,
}

impl Audience {
    pub(super) fn of(nid: Nid) -> Self {
        if nid == Nid::LOOPBACK || nid.is_host_local() {
            Self::ThisHost
        } else {
            Self::OtherHosts
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Announcer {
    /// Grows with each change, so that a later push outranks an earlier one.
    pub(super) sequence: u32,
    /// The entry that answers each [`Audience`].
    entries: [Option<u32>; 2],
    /// The answers are out of date.
    pub(super) is_stale: bool,
    /// Taken before a change, since a `U` process is forgotten with its last connection.
    listeners: BTreeSet<ProcessId>,
    next_watch: Time,
}

impl Core {
    pub(super) fn ping_info(&self, audience: Audience) -> Vec<u8> {
        let describe = |&ni: &NiId| PingInterface {
            nid: self.nis[ni.0 as usize].nid,
            up: self.is_ni_up(ni),
        };
        let told = |one: &PingInterface| audience == Audience::ThisHost || !one.nid.is_host_local();
        let interfaces: Vec<_> = self.ni_order.iter().map(describe).filter(told).collect();
        ping::encode(&SelfReport {
            pid: self.id().pid(),
            interfaces: &interfaces,
            sequence: self.announcer.sequence,
            discovery: self.discovery,
            router: self.router.routing == Routing::On,
        })
    }

    /// What the node says of itself has changed, or is about to.
    pub fn restate(&mut self) {
        let listeners = self.push_targets();
        self.announcer.listeners.extend(listeners);
        let step = u32::from(!self.announcer.is_stale);
        self.announcer.sequence = self.announcer.sequence.saturating_add(step);
        (self.announcer.is_stale, self.needs_memory) = (true, true);
    }

    /// Answers pings with what the node is now, and tells the peers that accept pushes.
    pub(super) fn announce(
        &mut self,
        allocate: &mut impl FnMut(usize) -> Result<Buffer, Error>,
    ) -> Result<(), Error> {
        for audience in [Audience::OtherHosts, Audience::ThisHost] {
            let info = self.ping_info(audience);
            let mut buffer = allocate(ping::SINK_BYTES)?;
            buffer.set_len(info.len());
            buffer.copy_from_slice(&info);
            let entry = Entry::for_get(ping::PORTAL, audience as u64);
            let entry = entry.unlimited().remote_offsets().truncate();
            let slot = self.list(entry, info.len() as u32, buffer.into()).slot();
            self.descriptors[slot].internal = true;
            if let Some(old) = self.announcer.entries[audience as usize].replace(slot) {
                self.unlink_entry(old);
            }
        }
        self.announcer.is_stale = false;
        let mut listeners = std::mem::take(&mut self.announcer.listeners);
        listeners.extend(self.push_targets());
        listeners.into_iter().for_each(|peer| self.push(peer));
        Ok(())
    }

    /// The match bits of the entry that answers a GET on portal 0.
    #[cold]
    pub(super) fn ping_bits(&self, peer: PeerId, source: ProcessId, asked: u64) -> u64 {
        let audience = match peer == self.own_peer {
            true => Audience::ThisHost,
            // Through a router on this host, it may still be from another.
            false if !source.nid().is_host_local() => Audience::OtherHosts,
            false => Audience::of(self.peers[peer].via),
        };
        match asked {
            ping::MATCH_BITS => audience as u64,
            _ => u64::MAX,
        }
    }

    /// What pings say of an interface.
    pub fn is_ni_up(&self, ni: NiId) -> bool {
        self.is_link_up(ni) && !self.nis[ni.0 as usize].is_silent
    }

    /// Every node pings its gateways, so a router that hears nothing on a network for longer than
    /// that takes reports it down (Lustre: `lnet_update_ni_status_locked`).
    pub(super) fn watch_own_networks(&mut self) {
        let is_router = self.router.routing != Routing::Off;
        if is_router && self.now < self.announcer.next_watch {
            return self.wake_at(self.announcer.next_watch);
        }
        for position in 0..self.ni_order.len() {
            let ni = self.ni_order[position];
            let heard = is_router.then(|| self.ni_traffic(ni).received.total());
            let ni = &mut self.nis[ni.0 as usize];
            if heard.is_none() || heard != ni.heard {
                (ni.heard, ni.heard_at) = (heard, self.now);
            }
        }
        let patience = self.parameters.check_interval + self.parameters.ping_timeout;
        for position in 0..self.ni_order.len() {
            let index = usize::from(self.ni_order[position].0);
            let nid = self.nis[index].nid;
            let on_net = self.nis.iter().filter(|ni| ni.nid.net() == nid.net());
            let heard_at = on_net.map(|ni| ni.heard_at).max().unwrap_or(self.now);
            let is_silent = self.heard_by_any(nid.net(), heard_at) + patience < self.now;
            if is_silent != std::mem::replace(&mut self.nis[index].is_silent, is_silent) {
                if is_silent {
                    let text = format_args!("{nid} is down: nothing was heard for {patience:?}");
                    self.log(Level::Warn, Topic::Link, None, text);
                } else {
                    self.log(Level::Info, Topic::Link, None, format_args!("{nid} is up"))
                }
                self.restate();
            }
        }
        if is_router {
            self.announcer.next_watch = self.now + WATCH_PAUSE;
            self.wake_at(self.announcer.next_watch);
        }
    }
}
