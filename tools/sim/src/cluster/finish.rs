//! The end of a run: everything comes to rest, and every credit and resource is accounted for.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use ulnet::simulated;
use ulnet_fabric::Qp;

use super::Cluster;
use crate::violation::{Checked, ensure};
use crate::{Marks, Violation};

/// Longer than a chain of the longest timeouts.
const TIME_TO_REST: Duration = Duration::from_secs(400);
/// A ping may be under way at one look, but not at all of these. Together they outlast the 655 ms for
/// which a NOOP waits if the receiver was not ready just before it healed.
const LOOKS: u32 = 24;

impl Cluster<'_> {
    /// Ends the run, whose faults have been healed.
    pub(crate) fn close(mut self) -> Checked<Marks> {
        self.settle()?;
        self.await_rest()?;
        self.compare_credits()?;
        let (_, keys) = self.common.network.resources();
        ensure!(
            keys == 0,
            "{keys} keys still work, with nothing in transfer"
        );
        for member in &mut self.members {
            member.kill(&mut self.common)?;
        }
        let (queue_pairs, _) = self.common.network.resources();
        ensure!(
            queue_pairs == 0,
            "{queue_pairs} queue pairs outlive their nodes"
        );
        for (id, record) in self.common.jobs.iter().enumerate() {
            record.check_promise(id)?;
        }
        (self.pools).extend(self.members.drain(..).rev().map(|member| member.pools));
        self.common.marks.add_fabric(self.common.network.tally());
        self.common.tcp.count_into(&mut self.common.marks);
        Ok(self.common.marks)
    }

    fn await_rest(&mut self) -> Checked {
        let (start, mut pause) = (self.common.now, Duration::from_millis(3));
        loop {
            for member in 0..self.len() {
                self.members[member].retire(&mut self.common)?;
                self.wake(member);
            }
            self.run_for(pause)?;
            let Some(pending) = self.members.iter().find_map(|member| member.pending()) else {
                return Ok(());
            };
            ensure!(
                self.common.now < start + TIME_TO_REST,
                "{pending}, long after the last job"
            );
            pause = (pause * 2).min(Duration::from_millis(4321));
        }
    }

    fn compare_credits(&mut self) -> Checked {
        for _ in 1..LOOKS {
            if self.credits_agree().is_ok() {
                return Ok(());
            }
            self.run_for(Duration::from_micros(37_001))?;
        }
        self.credits_agree()
    }

    /// At rest, each credit is with its owner or is owed to it.
    fn credits_agree(&self) -> Checked {
        let nodes = (0..self.len()).flat_map(|member| self.nodes(member));
        let mut accounts = HashMap::new();
        // Each worker numbers its own queue pairs, and no two are connected to the same peer.
        for node in nodes {
            let own = simulated::accounts(node).into_iter();
            let own: HashMap<_, _> = own.map(|one| ((one.via.ipv4(), Qp(one.qp)), one)).collect();
            let own = Rc::new(own);
            let ends = node.connections().into_iter();
            accounts.extend(ends.map(|one| ((one.via.ipv4(), one.peer.nid().ipv4()), own.clone())));
        }
        let find = |(at, qp): (Ipv4Addr, Qp), (far, _)| {
            accounts.get(&(Some(at), Some(far)))?.get(&(Some(at), qp))
        };
        for ends @ [one, other] in self.common.network.connections() {
            let [Some(near), Some(far)] = [find(one, other), find(other, one)] else {
                return Err(Violation(format!("no node knows the connection {ends:?}")));
            };
            ensure!(
                near.credits.spent() == far.credits.owed && far.credits.taken == far.credits.owed,
                "a credit is lost: {} has spent {}, and {} has taken {} and owes {}",
                near.via,
                near.credits.spent(),
                far.via,
                far.credits.taken,
                far.credits.owed
            );
        }
        Ok(())
    }
}
