//! One round, as far as running nodes take part in it.
//!
//! Each round has a session of its own, since a node keeps a test's buffers until its session ends.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use ulnet_selftest::Failure;
use ulnet_selftest::console::{Brw, Finding, Id, NodeReply, Request, Target, TestPlan};
use ulnet_selftest::generator::Offer;

use super::Link;
use super::counters::Meter;
use crate::console::ledger::Readings;
use crate::console::patience;
use crate::console::roster::Roster;
use crate::plan::Round;

const SESSION: &str = "ulnet-survey";
/// Longer than any wait for agents.
const SESSION_TIMEOUT: Duration = Duration::from_secs(1 << 20);
/// Lengths of bulk data in bytes, and not in pages.
const FEATURES: u32 = 1;
/// The batch that every session has, and one that is never run.
const LOAD: &str = "batch";
const STANDBY: &str = "standby";
const BETWEEN_QUERIES: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(in crate::console) struct Batch {
    offer: Offer,
    /// For each host in the session.
    meters: BTreeMap<u32, Meter>,
    hosts: HashMap<Id, u32>,
    groups: usize,
}

impl Batch {
    /// Gives the running nodes their tests, and takes the lost out of the round. `None` if it
    /// has no running node.
    pub fn prepare(
        link: &Link,
        roster: &mut Roster,
        round: &mut Round,
        offer: Offer,
    ) -> Result<Option<Self>, Failure> {
        roster.drop_lost(round);
        let mut meters = BTreeMap::new();
        for (client, servers) in &*round {
            let hosts = servers.iter().chain([client]);
            let needed =
                hosts.filter(|&&host| !roster.has_agent(*client) || !roster.has_agent(host));
            meters.extend(needed.map(|&host| (host, Meter::default())));
        }
        if meters.is_empty() {
            return Ok(None);
        }
        let mut batch = Self {
            offer,
            hosts: meters
                .keys()
                .map(|&host| (Id(roster.id(host)), host))
                .collect(),
            meters,
            groups: 0,
        };
        // A session that was left by a failure is ended first. Other consoles' nodes are not taken.
        let _ = link.ask(roster, Request::EndSession);
        let session = Request::NewSession {
            name: SESSION.into(),
            timeout: SESSION_TIMEOUT,
            force: false,
            features: FEATURES,
        };
        link.ask(roster, session)?;
        batch.group(link, roster, &batch.members(roster))?;
        batch.make_kernels_serve(link, roster, round)?;
        let members = batch.members(roster).len();
        batch.add_clients(link, roster, round)?;
        // A test that one server refuses is given to no client. Each new try has fewer hosts.
        if batch.members(roster).len() < members {
            return Self::prepare(link, roster, round, offer);
        }
        Ok(Some(batch))
    }

    fn members(&self, roster: &Roster) -> Vec<u32> {
        let hosts = self.meters.keys().copied();
        hosts.filter(|&host| roster.is_left(host)).collect()
    }

    /// A kernel has buffers for requests only while it is the server of some test. Agents are in no
    /// test, so the kernels that they load get one among themselves.
    fn make_kernels_serve(
        &mut self,
        link: &Link,
        roster: &mut Roster,
        round: &Round,
    ) -> Result<(), Failure> {
        let mut kernels = self.members(roster);
        let of_agents = round.iter().filter(|(client, _)| roster.has_agent(*client));
        let loaded = HashSet::<&u32>::from_iter(of_agents.flat_map(|(_, servers)| servers));
        kernels.retain(|host| link.kernels.contains(host) && loaded.contains(host));
        if kernels.is_empty() {
            return Ok(());
        }
        let group = self.group(link, roster, &kernels)?;
        let batch = STANDBY.into();
        link.ask(roster, Request::AddBatch { batch })?;
        let test = self.test(STANDBY, [group.clone(), group], 1);
        self.ask(link, roster, test).map(drop)
    }

    /// Clients that have the same servers share a test.
    fn add_clients(
        &mut self,
        link: &Link,
        roster: &mut Roster,
        round: &mut Round,
    ) -> Result<(), Failure> {
        roster.drop_lost(round);
        let mut tests: BTreeMap<&[u32], Vec<u32>> = BTreeMap::new();
        for (client, servers) in round
            .iter()
            .filter(|(client, _)| !roster.has_agent(*client))
        {
            tests.entry(servers).or_default().push(*client);
        }
        for (servers, clients) in tests {
            let groups = [
                self.group(link, roster, &clients)?,
                self.group(link, roster, servers)?,
            ];
            self.ask(link, roster, self.test(LOAD, groups, servers.len()))?;
            for client in clients {
                self.meters.entry(client).or_default().servers = servers.len();
            }
            for &server in servers.iter().filter(|_| servers.len() > 1) {
                self.meters.entry(server).or_default().counts_service = true;
            }
        }
        Ok(())
    }

    fn group(
        &mut self,
        link: &Link,
        roster: &mut Roster,
        hosts: &[u32],
    ) -> Result<String, Failure> {
        self.groups += 1;
        let request = Request::AddNodes {
            group: self.groups.to_string(),
            ids: hosts.iter().map(|&host| Id(roster.id(host))).collect(),
        };
        self.ask(link, roster, request)?;
        Ok(self.groups.to_string())
    }

    fn test(&self, batch: &str, [from, to]: [String; 2], servers: usize) -> Request {
        let Offer { size, check, .. } = self.offer;
        Request::AddTest(TestPlan {
            batch: batch.into(),
            from,
            to,
            loops: -1,
            concurrency: self.offer.concurrency,
            distribute: (1, servers as u32),
            brw: (size > 0).then_some(Brw {
                writes: self.offer.reads == 0,
                size,
                offset: 0,
                check,
            }),
        })
    }

    /// A node that refuses, or does not answer, is lost.
    fn ask(
        &self,
        link: &Link,
        roster: &mut Roster,
        request: Request,
    ) -> Result<Vec<(u32, Finding)>, Failure> {
        let mut findings = Vec::new();
        for NodeReply { id, result, .. } in link.ask(roster, request)? {
            match (self.hosts.get(&id), result) {
                (Some(&host), Ok(finding)) => findings.push((host, finding)),
                (Some(&host), Err(fault)) => roster.lose(host, fault.to_string()),
                (None, _) => {}
            }
        }
        Ok(findings)
    }

    fn has_clients(&self) -> bool {
        self.meters.values().any(|meter| meter.servers > 0)
    }

    pub fn start(&self, link: &Link, roster: &mut Roster) -> Result<(), Failure> {
        if self.has_clients() {
            (self.ask(link, roster, Request::Run { batch: LOAD.into() })).map(drop)
        } else {
            Ok(())
        }
    }

    pub fn read(
        &mut self,
        link: &Link,
        roster: &mut Roster,
        in_detail: bool,
    ) -> Result<Readings, Failure> {
        let members = self.members(roster).into_iter();
        let request = Request::Stat {
            target: Target::Ids(members.map(|host| Id(roster.id(host))).collect()),
            timeout: patience(self.offer.timeout),
            latencies: in_detail,
        };
        let mut readings = Readings::new();
        for (host, finding) in self.ask(link, roster, request)? {
            if let Finding::Counters(counters, latencies) = finding {
                let meter = self.meters.entry(host).or_default();
                readings.insert(
                    host,
                    meter.read(&self.offer, &counters, latencies, in_detail),
                );
            }
        }
        Ok(readings)
    }

    /// Blocks until the clients' RPCs have ended, and gives a last reading. The session lasts until
    /// the next one, since agents may still have RPCs with its kernels.
    pub fn stop(&mut self, link: &Link, roster: &mut Roster) -> Result<Readings, Failure> {
        let timeout = patience(self.offer.timeout);
        let stop = |force| Request::Stop {
            batch: LOAD.into(),
            force,
        };
        let query = Request::Query {
            batch: LOAD.into(),
            test: 0,
            timeout,
        };
        let deadline = roster.now() + timeout;
        let mut is_active = self.has_clients();
        if is_active {
            self.ask(link, roster, stop(false))?;
        }
        while is_active && roster.now() < deadline {
            roster.listen(BETWEEN_QUERIES);
            let findings = self.ask(link, roster, query.clone())?;
            is_active = (findings.iter()).any(|(_, own)| matches!(own, Finding::Active(1..)));
        }
        let mut readings = self.read(link, roster, true)?;
        if is_active {
            for (host, finding) in self.ask(link, roster, query)? {
                let detail = readings.get_mut(&host).and_then(|own| own.detail.as_mut());
                if let (Finding::Active(1..), Some(detail)) = (finding, detail) {
                    detail.traffic.errors += 1;
                    detail.failure = Some(format!("had RPCs in flight {timeout:?} after the end"));
                }
            }
            self.ask(link, roster, stop(true))?;
        }
        Ok(readings)
    }
}
