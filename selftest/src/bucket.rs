//! Clients are hashed into buckets with a budget each. That bounds a server's memory, and a stalled
//! client holds up only those in its bucket.

use ulnet::ProcessId;

pub(crate) const BUCKETS: usize = 32;
/// A bucket's requests are dropped while this many of its replies have not left.
const REPLIES_PER_BUCKET: usize = 1024;

#[inline]
pub(crate) fn of(client: ProcessId) -> usize {
    let address = client.nid().ipv4().map_or(0, u32::from);
    let mixed = (address ^ client.pid().rotate_left(16)).wrapping_mul(0x9e37_79b9);
    (mixed >> (u32::BITS - BUCKETS.ilog2())) as usize
}

/// The replies that have not left, by bucket.
#[derive(Debug, Default)]
pub(crate) struct Replies([usize; BUCKETS]);

impl Replies {
    pub(crate) fn has_room(&self, client: ProcessId) -> bool {
        self.0[of(client)] < REPLIES_PER_BUCKET
    }

    pub(crate) fn add(&mut self, bucket: usize) {
        self.0[bucket] += 1;
    }

    pub(crate) fn remove(&mut self, bucket: usize) {
        self.0[bucket] -= 1;
    }

    pub(crate) fn total(&self) -> usize {
        self.0.iter().sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_takes_no_reply_leaves_room_for_others() {
        let [stalled, other] = ["192.0.2.1@tcp", "192.0.2.2@tcp"].map(|id| id.parse().unwrap());
        let mut replies = Replies::default();
        (0..REPLIES_PER_BUCKET).for_each(|_| replies.add(of(stalled)));
        assert!(!replies.has_room(stalled) && replies.has_room(other));
        replies.remove(of(stalled));
        assert!(replies.has_room(stalled));
    }
}
