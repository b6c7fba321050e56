//! What a process has at hand while it acts.

use ulnet::{Memory, Node, Refused};

use super::Common;
use super::memory::{Checker, Extents};
use crate::violation::{Checked, ensure};

pub(super) struct Turn<'a, 'b> {
    pub(super) common: &'a mut Common<'b>,
    pub(super) node: &'a mut Node,
    pub(super) checker: &'a mut Checker,
}

impl<'a, 'b> Turn<'a, 'b> {
    pub(super) fn new(
        common: &'a mut Common<'b>,
        node: &'a mut Node,
        checker: &'a mut Checker,
    ) -> Self {
        Self {
            common,
            node,
            checker,
        }
    }

    /// Gives `start` the initiator's memory for a job. If there is none, or it is refused, the job ends.
    pub(super) fn lend<T>(
        &mut self,
        id: usize,
        content: Option<&[u8]>,
        start: impl FnOnce(&mut Node, Memory) -> Result<T, Refused>,
    ) -> Checked<Option<(T, Extents)>> {
        let job = self.common.jobs[id].job;
        let cause = match (self.checker).allocate(self.node, (job.len, job.layouts[0]), content) {
            Ok((memory, extents)) => match start(self.node, memory) {
                Ok(started) => return Ok(Some((started, extents))),
                Err(refused) => {
                    self.take_back(id, refused.memory, extents)?;
                    refused.error
                }
            },
            Err(cause) => cause,
        };
        self.common.end_job(id, Err(cause)).map(|()| None)
    }

    pub(super) fn take_back(&mut self, id: usize, memory: Memory, extents: Extents) -> Checked {
        ensure!(
            !self.common.network.reaches(extents.whole),
            "job {id} got its memory back while a card or a peer could still reach it"
        );
        self.checker.take_back(id, memory, extents)
    }
}
