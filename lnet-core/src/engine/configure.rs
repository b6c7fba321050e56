//! Changes how the core chooses and what it drops, and gives it the memory that it asks for.

use ulnet_memory::Buffer;

use super::Core;
use crate::fault::ArmedFault;
use crate::invalid;
use crate::parameters::Parameters;
use crate::{Error, Fault, FaultInfo, NidPattern, Policy};

/// Each is tried on every message that has a choice of ways, or that arrives.
const MAX_RULES: usize = 256;

impl Core {
    /// Changes the tunables of health, routing and forwarding.
    pub fn set_parameters(&mut self, parameters: Parameters) {
        self.parameters = parameters;
        self.review_routes();
        self.resize_pools();
        self.wake_at(self.now);
    }

    /// Takes routed requests only from these NIDs, or from any if there is no pattern.
    pub fn set_allowed(&mut self, patterns: Vec<NidPattern>) {
        self.allow = patterns;
    }

    /// Replaces the selection policies.
    pub fn set_policies(&mut self, policies: Vec<Policy>) -> Result<(), Error> {
        if policies.len() > MAX_RULES {
            return Err(invalid(format_args!(
                "a node has at most {MAX_RULES} policies"
            )));
        }
        self.policies = policies;
        Ok(())
    }

    /// The selection policies.
    pub fn policies(&self) -> &[Policy] {
        &self.policies
    }

    /// Adds a fault rule. A message is hit by one rule at most.
    pub fn add_fault(&mut self, fault: Fault) -> Result<(), Error> {
        if self.faults.len() >= MAX_RULES {
            return Err(invalid(format_args!(
                "a node has at most {MAX_RULES} faults"
            )));
        }
        let seed = self.settings.seed.wrapping_add(self.faults.len() as u64);
        self.faults.push(ArmedFault::new(fault, seed)?);
        Ok(())
    }

    /// Removes the fault rules that `doomed` picks, and returns how many they were.
    pub fn remove_faults(&mut self, mut doomed: impl FnMut(&Fault) -> bool) -> usize {
        let before = self.faults.len();
        self.faults.retain(|armed| !doomed(&armed.info.fault));
        before - self.faults.len()
    }

    /// The fault rules, oldest first.
    pub fn faults(&self) -> Vec<FaultInfo> {
        self.faults.iter().map(|armed| armed.info.clone()).collect()
    }

    /// Whether to call [`replenish`](Self::replenish).
    #[inline]
    pub fn needs_memory(&self) -> bool {
        self.needs_memory
    }

    /// Takes buffers that every LND can use: for the answers to pings, and for forwarding. What is
    /// refused is asked for again later; the error says that pings get an outdated answer till then.
    #[cold]
    pub fn replenish(
        &mut self,
        mut allocate: impl FnMut(usize) -> Result<Buffer, Error>,
    ) -> Result<(), Error> {
        self.grow_pools(&mut allocate);
        self.needs_memory = false;
        if !self.announcer.is_stale || self.closed.is_some() {
            return Ok(());
        }
        (self.announce(&mut allocate)).inspect_err(|_| self.retry_memory_later())
    }
}
