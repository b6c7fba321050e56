//! Selection policies, between their written form and the node's.

use ulnet::{NetPattern, Policy};

use crate::{Error, Place, Udsp};

impl Udsp {
    /// What it means to a node. As in a kernel, a policy with two ends has no use for a priority.
    pub fn policy(&self) -> Result<Policy, Error> {
        let pattern = |end: &Option<String>| {
            let parse = |text: &String| {
                (text.parse::<NetPattern>()).map_err(|why| self.place.says("udsp", why))
            };
            end.as_ref().map(parse).transpose()
        };
        let refuse = |why| Err(self.place.says("udsp", why));
        let (source, destination) = (pattern(&self.source)?, pattern(&self.destination)?);
        match (source, destination, pattern(&self.router)?, self.priority) {
            (Some(_), _, Some(_), _) => refuse("rte goes with dst, not with src"),
            (None, None, ..) => refuse("a policy needs src or dst"),
            (Some(source), Some(destination), None, _) => Ok(Policy::Pair {
                source,
                destination,
            }),
            (None, Some(destination), Some(gateway), _) => Ok(Policy::Gateway {
                destination,
                gateway,
            }),
            (.., None) => refuse("a policy with only src or only dst needs a priority"),
            (Some(source), None, None, Some(priority)) => Ok(Policy::Source { source, priority }),
            (None, Some(destination), None, Some(priority)) => Ok(Policy::Destination {
                destination,
                priority,
            }),
        }
    }

    /// The written form of a node's policy, with no index.
    pub fn of(policy: &Policy) -> Self {
        let (ends, priority) = match policy {
            Policy::Source { source, priority } => ([Some(source), None, None], Some(*priority)),
            Policy::Destination {
                destination,
                priority,
            } => ([None, Some(destination), None], Some(*priority)),
            Policy::Pair {
                source,
                destination,
            } => ([Some(source), Some(destination), None], None),
            Policy::Gateway {
                destination,
                gateway,
            } => ([None, Some(destination), Some(gateway)], None),
            _ => ([None; 3], None),
        };
        let [source, destination, router] = ends.map(|end| end.map(ToString::to_string));
        Self {
            index: None,
            source,
            destination,
            router,
            priority,
            place: Place::named("udsp"),
        }
    }

    /// `src`, `dst` and `rte`, which tell one policy from another.
    pub fn ends(&self) -> [Option<&str>; 3] {
        [&self.source, &self.destination, &self.router].map(Option::as_deref)
    }
}
