//! Looks at a running node, and changes its interfaces and settings.

use std::time::Duration;

use ulnet_core::parameters::Parameters;
use ulnet_core::tunable::{Setting, Settings};
use ulnet_core::{Connection, Error, ErrorKind, FULL_HEALTH, NiId, Nid, Snapshot, Stats, error};
use ulnet_sock::Segments;

use crate::interface::{Listening, Port, Site};
use crate::tunables::{self, DISCOVERY_DISABLED, SPIN, TRANSACTION_TIMEOUT};
use crate::{Fragmentation, Interface, InterfaceInfo, Node};

/// Management.
impl Node {
    /// What carries the oldest interface's traffic: `"verbs"`, `"shm"` or `"tcp"`; else `"lo"`.
    pub fn fabric(&self) -> &'static str {
        let oldest = self.worker.drivers.first();
        oldest.map_or("lo", |driver| driver.lnd.fabric_name())
    }

    /// Each tunable, as asked of the node and as in force.
    ///
    /// An LND's are what a new interface gets; [`interfaces`](Self::interfaces) has what each
    /// one got, after its own values and its device's limits.
    pub fn settings(&self) -> &[Setting] {
        self.settings.all()
    }

    /// Changes a tunable, unless it [is fixed](crate::Tunable::is_fixed). An LND's tunable applies to
    /// the interfaces that are added afterwards. One that [is live](crate::Tunable::is_live) also
    /// changes the running interfaces, from their next transfer.
    pub fn set(&mut self, name: &str, value: i64) -> Result<(), Error> {
        let changes = [(name, value)];
        let settings = self.settings_with(&changes)?;
        self.take_settings(settings, &changes, self.worker.drivers.len());
        Ok(())
    }

    /// What the settings would be after these changes.
    pub(crate) fn settings_with(&self, changes: &[(&str, i64)]) -> Result<Settings, Error> {
        let (mut asked, mut settings) = (self.settings.asked(), self.settings.clone());
        for &(name, value) in changes {
            asked.push((name.into(), value));
            settings = tunables::resolved(&asked)?;
            let changed = |tunable| settings.get(tunable) != self.settings.get(tunable);
            if crate::tunables().any(|tunable| tunable.is_fixed && changed(tunable)) {
                let text = format_args!("{name} cannot change while the node runs; restart it");
                return Err(error(ErrorKind::InvalidInput, text));
            }
        }
        Ok(settings)
    }

    /// Takes the settings that `changes` give. Only the oldest `count` interfaces predate them.
    pub(crate) fn take_settings(
        &mut self,
        settings: Settings,
        changes: &[(&str, i64)],
        count: usize,
    ) {
        self.worker.check_fork();
        if !changes.is_empty() {
            self.settings = settings;
            self.apply_settings();
        }
        self.worker.transmit();
        let is_live = |name| crate::tunable(name).is_some_and(|tunable| tunable.is_live);
        for &(name, value) in changes.iter().filter(|(name, _)| is_live(name)) {
            for driver in self.worker.drivers.iter_mut().take(count) {
                if driver.settings.ask(name, value) {
                    driver.lnd.retune(&mut driver.settings);
                }
            }
        }
    }

    pub(crate) fn apply_settings(&mut self) {
        let parameters = Parameters::resolve(&mut self.settings);
        let settings = &self.settings;
        let timeout = Duration::from_secs(settings.get(&TRANSACTION_TIMEOUT) as u64);
        let core = &mut self.worker.core;
        core.set_time(self.worker.clock.now());
        core.configure(timeout, settings.get(&DISCOVERY_DISABLED) == 0, parameters);
        self.worker.spin = Duration::from_micros(settings.get(&SPIN) as u64);
    }

    /// The node's counters.
    pub fn stats(&self) -> Stats {
        let mut stats = self.worker.core.stats();
        let drivers = self.worker.drivers.iter();
        let bounce_bytes = drivers.map(|one| one.lnd.own_buffer_bytes()).sum();
        stats.buffer_bytes = stats.buffer_bytes.saturating_sub(bounce_bytes);
        if let Some(member) = self.worker.member.as_ref().filter(|_| self.worker() == 0) {
            member.shared.listeners.count_into(&mut stats);
        }
        stats
    }

    /// Its counters with the traffic, credits, health and stalls of each interface and neighbour.
    /// Its cost grows with the neighbours, so take one a second and not one a message.
    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = self.worker.core.snapshot();
        snapshot.totals = self.stats();
        snapshot
    }

    /// How fragmented the bulk transfers of its o2ib interfaces were, and how they were mapped.
    pub fn fragmentation(&self) -> Fragmentation {
        let mut report = Fragmentation::default();
        for driver in self.worker.drivers.iter() {
            (driver.lnd).report_fragmentation(&self.worker.core, &mut report);
        }
        report
    }

    /// Starts the counts and peaks of [`fragmentation`](Self::fragmentation) afresh.
    pub fn clear_fragmentation(&mut self) {
        (self.worker.drivers.iter_mut()).for_each(|one| one.lnd.clear_fragmentation());
    }

    /// The established connections. A [`ping`](Self::ping) is a way to make one.
    pub fn connections(&self) -> Vec<Connection> {
        let (core, drivers) = (&self.worker.core, self.worker.drivers.iter());
        (drivers.flat_map(|driver| driver.lnd.connections(core))).collect()
    }

    /// What TCP has counted on each established tcp connection.
    #[doc(hidden)]
    pub fn segments(&self) -> Vec<Segments> {
        let drivers = self.worker.drivers.iter();
        drivers.flat_map(|driver| driver.lnd.segments()).collect()
    }

    /// Whether each interface keeps to its own device, whatever the routing table says.
    #[doc(hidden)]
    pub fn is_pinned(&self) -> bool {
        (self.worker.drivers.iter()).all(|driver| driver.lnd.is_pinned())
    }

    /// `0@lo`, and then the other interfaces, oldest first.
    pub fn interfaces(&self) -> Vec<InterfaceInfo> {
        let core = &self.worker.core;
        let mut all = vec![InterfaceInfo {
            nid: Nid::LOOPBACK,
            fabric: "lo",
            settings: Vec::new(),
            traffic: core.ni_state(NiId::LOOPBACK).2,
            up: true,
            health: FULL_HEALTH,
        }];
        all.extend(self.worker.drivers.iter().map(|driver| {
            let (up, health, traffic) = core.ni_state(driver.ni);
            InterfaceInfo {
                nid: driver.nid,
                fabric: driver.lnd.fabric_name(),
                settings: driver.settings.all().to_vec(),
                traffic,
                up,
                health,
            }
        }));
        all
    }

    /// Adds an interface, on the node's port. If that fails, nothing has changed.
    pub fn add_interface(&mut self, interface: Interface) -> Result<(), Error> {
        let listening = self.open_interface(&interface, &self.settings.clone(), &[])?;
        self.start_interface(listening)?;
        self.worker.transmit();
        Ok(())
    }

    /// Does what is likely to fail of adding an interface, and changes nothing. The `pending` ones will start first.
    pub(crate) fn open_interface(
        &mut self,
        interface: &Interface,
        settings: &Settings,
        pending: &[Listening],
    ) -> Result<Listening, Error> {
        self.worker.check_fork();
        self.worker.core.check_new_ni(interface.nid()?)?;
        let running = self.worker.drivers.iter().map(|driver| driver.nid);
        let site = Site {
            older: &Vec::from_iter(running.chain(pending.iter().map(|one| one.id.nid()))),
            host: &self.worker.host,
            settings,
            allow: &self.allow,
            workers: self.worker.member.as_ref().map(|member| &member.shared),
            only_listens: false,
        };
        interface.listen(site, self.worker.core.pool(), Port::of(self.id()))
    }

    /// Peers hear of it when the node next transmits.
    pub(crate) fn start_interface(&mut self, listening: Listening) -> Result<(), Error> {
        self.worker.core.set_time(self.worker.clock.now());
        let mut driver = listening.start(&self.allow, &mut self.worker.core);
        let mut in_use = self.worker.core.siblings_regions().into_iter();
        let registered = in_use.try_for_each(|region| driver.lnd.register(region));
        self.worker.drivers.push(driver);
        if let Err(cause) = registered {
            self.worker.remove(self.worker.drivers.len() - 1, &cause);
            return Err(cause);
        }
        Ok(())
    }

    /// Removes an interface, and fails what was in progress on it and has no other path.
    ///
    /// If it was the oldest, the node's [`id`](Self::id) changes to the next.
    pub fn remove_interface(&mut self, nid: Nid) -> Result<(), Error> {
        self.worker.check_fork();
        let Some(index) = self.worker.drivers.iter().position(|one| one.nid == nid) else {
            let text = format_args!("the node has no interface {nid} that can be removed");
            return Err(error(ErrorKind::InvalidInput, text));
        };
        let cause = error(ErrorKind::Cancelled, format_args!("{nid} was removed"));
        self.worker.remove(index, &cause);
        Ok(())
    }
}
