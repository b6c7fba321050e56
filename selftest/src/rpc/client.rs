//! Keeps ping or brw RPCs in flight for as long as a tally runs.

use ulnet::{Error, Event, Node};

use super::wire::Direction;
use super::{Caller, Errand};
use crate::client::Client;
use crate::report::Tally;
use crate::token::{Space, split};
use crate::{Destination, Spec, Test};

#[derive(Debug)]
pub(crate) struct RpcClient {
    callers: Vec<Caller>,
    errand: Errand,
    busy: usize,
}

impl RpcClient {
    pub(crate) fn new(
        node: &mut Node,
        space: Space,
        spec: &Spec,
        servers: &[Destination],
    ) -> Result<Self, Error> {
        let direction = match spec.test {
            Test::Write => Some(Direction::Write),
            Test::Read => Some(Direction::Read),
            _ => None,
        };
        let errand = Errand::new(direction, spec.size as u32, spec.check, spec.timeout);
        let each = (0..spec.concurrency).flat_map(|_| servers).enumerate();
        let callers = each.map(|(at, &server)| Caller::new(node, space.slot(at), server, &errand));
        Ok(Self {
            callers: callers.collect::<Result<_, _>>()?,
            errand,
            busy: 0,
        })
    }
}

impl Client for RpcClient {
    fn start(&mut self, node: &mut Node, tally: &mut Tally) {
        for caller in &mut self.callers {
            if let Err(cause) = caller.call(node, &mut self.errand, tally.read_clock(node)) {
                tally.fail(caller.server(), 1, cause);
            }
            self.busy += usize::from(caller.is_busy());
        }
    }

    #[inline]
    fn handle(&mut self, node: &mut Node, event: Event, tally: &mut Tally) {
        let (index, step) = split(event.token);
        let caller = &mut self.callers[index];
        match caller.handle(node, step, event, &self.errand) {
            Ok(None) => {}
            Ok(Some(started)) => {
                let now = tally.read_clock(node);
                tally.record(now - started);
                tally.completed += 1;
                if tally.is_running()
                    && let Err(cause) = caller.call(node, &mut self.errand, now)
                {
                    tally.fail(caller.server(), 1, cause);
                }
            }
            Err(cause) => tally.fail(caller.server(), 1, cause),
        }
        self.busy -= usize::from(!caller.is_busy());
    }

    #[inline]
    fn is_idle(&self) -> bool {
        self.busy == 0
    }
}
