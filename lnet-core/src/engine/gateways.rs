//! Routes, and the pings that tell whether their gateways are fit (Lustre: `lnet_check_routers`,
//! `lnet_is_route_alive`).

use std::ops::Range;

use super::Core;
use super::health::Condition;
use crate::invalid;
use crate::ping::PingInfo;
use crate::{
    Error, ErrorKind, Level, Net, Nid, ProcessId, Route, RouteInfo, Stage, Time, Topic, error,
};

const MAX_ROUTES: usize = 4096;

#[derive(Debug)]
pub(super) struct Gateway {
    /// What it last said of itself.
    info: Option<PingInfo>,
    checked_at: Option<Time>,
    /// The share of the interval that is to pass after that.
    drift: f64,
}

impl Core {
    /// Adds a route, and pings its gateway.
    pub fn add_route(&mut self, route: Route) -> Result<(), Error> {
        let Route { net, gateway, .. } = route;
        let is_twin = |index: usize| self.routes[index].route.gateway == gateway;
        let why = if net == Nid::LOOPBACK.net() || self.is_local_net(net) {
            "the node is on that network itself".into()
        } else if !gateway.is_exact() || self.is_own(gateway) {
            "the gateway must be another node".into()
        } else if self.interfaces_to(gateway.nid()).next().is_none() {
            let own: Vec<_> = self.nids().map(|nid| nid.to_string()).collect();
            let own = own.join(", ");
            format!("the gateway is on no local network; the node's NIDs are [{own}]")
        } else if route.hops == Some(0) {
            "the hop count is 1 to 255".into()
        } else if self.routes_to(net).any(is_twin) {
            "the node has that route already".into()
        } else if self.routes.len() >= MAX_ROUTES {
            format!("a node has at most {MAX_ROUTES} routes")
        } else {
            self.insert_route(route);
            return Ok(());
        };
        Err(invalid(format_args!(
            "cannot route to {net} through {gateway}: {why}"
        )))
    }

    fn insert_route(&mut self, route: Route) {
        self.gateways.entry(route.gateway).or_insert(Gateway {
            info: None,
            checked_at: None,
            drift: 1.0,
        });
        let known = RouteInfo {
            route,
            status: self.route_status(&route),
            multi_hop: self.is_multi_hop(&route),
            outages: 0,
        };
        self.routes.insert(self.routes_to(route.net).end, known);
        self.topology_changed();
        self.unite(route.gateway);
        self.wake_at(self.now);
    }

    /// Removes a route. Messages that are on their way through it go on.
    pub fn remove_route(&mut self, net: Net, gateway: ProcessId) -> Result<(), Error> {
        let is_it = |&index: &usize| self.routes[index].route.gateway == gateway;
        let Some(index) = self.routes_to(net).find(is_it) else {
            return Err(invalid(format_args!(
                "the node has no route to {net} through {gateway}"
            )));
        };
        self.routes.remove(index);
        if self.routes.iter().all(|one| one.route.gateway != gateway) {
            self.gateways.remove(&gateway);
        }
        self.topology_changed();
        Ok(())
    }

    /// The routes, by network.
    pub fn routes(&self) -> &[RouteInfo] {
        &self.routes
    }

    /// Indexes into `routes`.
    pub(super) fn routes_to(&self, net: Net) -> Range<usize> {
        let start = self.routes.partition_point(|one| one.route.net < net);
        start..self.routes.partition_point(|one| one.route.net <= net)
    }

    /// What the routes call the gateway that has this NID.
    pub(super) fn gateway_named(&self, id: ProcessId) -> Option<ProcessId> {
        (self.directory.names(id)).find(|name| self.gateways.contains_key(name))
    }

    pub(super) fn is_gateway_to(&self, id: ProcessId, net: Net) -> bool {
        self.routes_to(net).any(|index| {
            let gateway = self.routes[index].route.gateway;
            self.directory.names(gateway).any(|name| name == id)
        })
    }

    fn gateway_info(&self, gateway: ProcessId) -> Option<&PingInfo> {
        self.gateways.get(&gateway)?.info.as_ref()
    }

    /// Whether `id` is the gateway itself, under any of its NIDs.
    pub(super) fn gateway_lists(&self, gateway: ProcessId, id: ProcessId) -> bool {
        let lists = |info: &PingInfo| info.interfaces.iter().any(|one| one.nid == id.nid());
        gateway.pid() == id.pid() && self.gateway_info(gateway).is_some_and(lists)
    }

    /// Whether `id` is a gateway that has said that it no longer routes, as a draining one does.
    pub(super) fn has_withdrawn(&self, id: ProcessId) -> bool {
        let info = (self.gateway_named(id)).and_then(|gateway| self.gateway_info(gateway));
        info.is_some_and(|info| !info.is_router())
    }

    pub(super) fn counts_hops(&self, hop: ProcessId) -> bool {
        let info = (self.gateway_named(hop)).and_then(|gateway| self.gateway_info(gateway));
        info.is_some_and(PingInfo::counts_hops)
    }

    /// Takes what a peer said of itself, in case it is a gateway.
    pub(super) fn gateway_spoke(&mut self, id: ProcessId, info: &PingInfo) {
        let mut is_gateway = false;
        for name in self.directory.names(id) {
            if let Some(gateway) = self.gateways.get_mut(&name) {
                gateway.info = Some(info.clone());
                is_gateway = true;
            }
        }
        if is_gateway {
            self.review_routes();
            // A route that has gone down is looked at sooner.
            self.wake_at(self.now);
        }
    }

    fn is_multi_hop(&self, route: &Route) -> bool {
        let is_elsewhere =
            |info: &PingInfo| (info.interfaces.iter()).all(|one| one.nid.net() != route.net);
        self.gateway_info(route.gateway).is_some_and(is_elsewhere)
    }

    fn route_status(&self, route: &Route) -> Result<(), Error> {
        let Route { net, gateway, .. } = *route;
        let down_at = |stage, why: &dyn std::fmt::Display| {
            let text = format_args!("the route to {net} through {gateway} is down: {why}");
            Err(error(ErrorKind::Unreachable, text).at(stage, gateway))
        };
        let down = |why: &dyn std::fmt::Display| down_at(Stage::Selection, why);
        let failures = self.paths_to(gateway).map(|(ni, hop)| {
            let ailment = self.ailments.get(&(ni, hop));
            let dead = ailment.filter(|ailment| ailment.condition == Condition::Down);
            (self.nis[ni.0 as usize].link.as_ref().err())
                .or(dead.and_then(|one| one.cause.as_ref()))
        });
        match failures.reduce(|first, next| next.and(first)) {
            None => return down(&"no local interface is on the gateway's network"),
            Some(Some(cause)) => return down_at(cause.stage().unwrap_or(Stage::Selection), cause),
            Some(None) => {}
        }
        let Some(info) = self.gateway_info(gateway) else {
            return if self.parameters.check_before_use {
                down(&"the gateway has not answered a ping yet")
            } else {
                Ok(())
            };
        };
        if !info.is_router() {
            return down(&"the gateway has routing off, or is draining");
        }
        let far_side = info.interfaces.iter().filter(|one| one.nid.net() == net);
        match far_side.map(|one| one.up).max() {
            _ if !self.parameters.check_far_side => Ok(()),
            Some(false) => down(&format_args!("the gateway reports {net} down")),
            None if route.hops == Some(1) => down(&format_args!(
                "the hop count is 1, and the gateway is not on {net}"
            )),
            _ => Ok(()),
        }
    }

    /// Works out each route's status again.
    pub(super) fn review_routes(&mut self) {
        for index in 0..self.routes.len() {
            let route = self.routes[index].route;
            let (status, multi_hop) = (self.route_status(&route), self.is_multi_hop(&route));
            let known = &mut self.routes[index];
            match (&known.status, &status) {
                (Ok(()), Err(cause)) => {
                    known.outages += 1;
                    self.log_failure(Level::Warn, Topic::Route, cause);
                }
                (Err(_), Ok(())) => {
                    let Route { net, gateway, .. } = route;
                    let text = format_args!("the route to {net} through {gateway} is up");
                    self.log(Level::Info, Topic::Route, Some(gateway), text);
                }
                _ => {}
            }
            let known = &mut self.routes[index];
            (known.status, known.multi_hop) = (status, multi_hop);
            self.sole_way = None;
        }
    }

    /// Pings each gateway whose turn it is, on every path. That also tells a kernel router that
    /// this network is alive.
    pub(super) fn check_gateways(&mut self) {
        for index in 0..self.routes.len() {
            let RouteInfo { route, status, .. } = &self.routes[index];
            let (name, usual) = (route.gateway, self.parameters.check_interval);
            let interval = match status {
                Ok(()) => usual,
                Err(_) => usual.min(self.parameters.max_recovery_interval),
            };
            let gateway = &self.gateways[&name];
            if let Some(due) = (gateway
                .checked_at
                .map(|at| at + interval.mul_f64(gateway.drift)))
            .filter(|&due| due > self.now)
            {
                self.wake_at(due);
                continue;
            }
            let (now, drift) = (self.now, self.drift());
            let gateway = self.gateways.get_mut(&name).expect("a route has one");
            (gateway.checked_at, gateway.drift) = (Some(now), drift);
            self.wake_at(now + interval.mul_f64(drift));
            for (ni, hop) in self.paths_to(name).collect::<Vec<_>>() {
                self.try_path(ni, hop);
            }
        }
    }

    /// A message to `net` has been refused.
    #[cold]
    pub(super) fn hurry_gateways(&mut self, net: Net) {
        for index in self.routes_to(net) {
            let paths = self.paths_to(self.routes[index].route.gateway);
            for (ni, hop) in paths.collect::<Vec<_>>() {
                self.hurry_path(ni, hop);
            }
        }
    }
}
