//! A configuration's routes, forwarding and selection policies, as they travel to a daemon.

use serde::{Deserialize, Serialize};
use ulnet::{Net, Policy, ProcessId, Route};
use ulnet_config::{Config, Diagnostic, Place, Udsp};

use crate::Text;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RoutingSetup {
    pub(crate) routes: Vec<RouteSetup>,
    /// `None` leaves it as it is.
    pub(crate) forwards: Option<bool>,
    pub(crate) policies: Vec<PolicySetup>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RouteSetup {
    net: Text<Net>,
    gateway: Text<ProcessId>,
    hops: Option<u8>,
    priority: u32,
    /// Whether a node that has no use for it skips it, rather than refusing it.
    pub(crate) is_shared: bool,
    pub(crate) place: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PolicySetup {
    pub(crate) index: Option<u32>,
    ends: [Option<String>; 3],
    priority: Option<u32>,
    pub(crate) place: String,
}

impl RoutingSetup {
    pub(crate) fn of(config: &Config) -> Self {
        let route = |route: &ulnet_config::Route| RouteSetup {
            net: Text(route.net),
            gateway: Text(route.gateway),
            hops: route.hops,
            priority: route.priority,
            is_shared: route.is_shared,
            place: route.place.to_string(),
        };
        let policy = |udsp: &Udsp| PolicySetup {
            index: udsp.index,
            ends: udsp.ends().map(|end| end.map(Into::into)),
            priority: udsp.priority,
            place: udsp.place.to_string(),
        };
        Self {
            routes: config.routes.iter().map(route).collect(),
            forwards: config.routing.as_ref().map(|routing| routing.enabled),
            policies: config.udsp.iter().map(policy).collect(),
        }
    }
}

impl RouteSetup {
    /// One that is skipped if it no longer applies.
    pub(crate) fn remembered(route: Route) -> Self {
        Self {
            net: Text(route.net),
            gateway: Text(route.gateway),
            hops: route.hops,
            priority: route.priority,
            is_shared: true,
            place: "the daemon's first routes".into(),
        }
    }

    pub(crate) fn route(&self) -> Route {
        let mut route = Route::new(self.net.0, self.gateway.0).priority(self.priority);
        route.hops = self.hops;
        route
    }
}

impl PolicySetup {
    pub(crate) fn policy(&self) -> Result<Policy, Diagnostic> {
        let [source, destination, router] = self.ends.clone();
        let written = Udsp {
            index: self.index,
            source,
            destination,
            router,
            priority: self.priority,
            place: Place::named(&self.place),
        };
        written.policy()
    }
}
