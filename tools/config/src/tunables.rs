//! Numbers as they were asked for, and the order in which they override each other.

use ulnet::Net;

use crate::{Config, Error, Module, Parameter, Place};

/// In these an interface's 0 leaves the module's value in force (Lustre: `kiblnd_tunables_setup`).
const ZERO_IS_UNSET: [&str; 6] = [
    "peer_credits_hiw",
    "fmr_pool_size",
    "fmr_flush_trigger",
    "fmr_cache",
    "ntx",
    "conns_per_peer",
];

/// One value that was asked for.
#[derive(Clone, Debug)]
pub struct Asked {
    /// The module parameter's name.
    pub name: &'static str,
    /// Within the parameter's range.
    pub value: i64,
    /// Where it was asked for.
    pub place: Place,
}

/// Values of one module's parameters, each at most once.
#[derive(Clone, Debug, Default)]
pub struct Tunables(Vec<Asked>);

impl Tunables {
    /// Asks for a value, in place of any earlier one, if it is in range.
    pub fn set(&mut self, parameter: &Parameter, value: i64, place: Place) -> Result<(), Error> {
        let name = parameter.name;
        (parameter.check(value)).map_err(|why| place.says(value, why))?;
        self.put(Asked { name, value, place });
        Ok(())
    }

    /// What was asked of a parameter.
    pub fn get(&self, name: &str) -> Option<&Asked> {
        self.iter().find(|asked| asked.name == name)
    }

    /// The number alone.
    pub fn value(&self, name: &str) -> Option<i64> {
        self.get(name).map(|asked| asked.value)
    }

    /// Everything asked for.
    pub fn iter(&self) -> impl Iterator<Item = &Asked> {
        self.0.iter()
    }

    /// Whether nothing was asked for.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Name and value, for `ulnet::Builder::set`, of those that ulnet acts on.
    pub fn acted_on(&self, module: Module) -> Vec<(&'static str, i64)> {
        let asked = self.iter().filter(|asked| module.acts_on(asked.name));
        asked.map(|asked| (asked.name, asked.value)).collect()
    }

    /// These values, and `defaults` for the rest.
    pub(crate) fn over(&self, defaults: &Self) -> Self {
        let mut merged = defaults.clone();
        for asked in self.iter() {
            let unset = asked.value == 0 && ZERO_IS_UNSET.contains(&asked.name);
            if !unset || merged.get(asked.name).is_none() {
                merged.put(asked.clone());
            }
        }
        merged
    }

    pub(crate) fn same_values(&self, other: &Self) -> bool {
        let agrees = |asked: &Asked| other.value(asked.name) == Some(asked.value);
        self.0.len() == other.0.len() && self.iter().all(agrees)
    }

    fn put(&mut self, asked: Asked) {
        self.0.retain(|earlier| earlier.name != asked.name);
        self.0.push(asked);
    }
}

impl Config {
    /// What is asked of the node as a whole: `global` over the `lnet` module's parameters.
    pub fn node_tunables(&self) -> Tunables {
        self.global.over(&self.parameters.lnet)
    }

    /// What is asked of an interface on `net`: its `own` tunables over its LND's parameters.
    pub fn ni_tunables(&self, net: Net, own: &Tunables) -> Tunables {
        match Module::of(net) {
            Some(module) => own.over(self.parameters.of(module)),
            None => own.clone(),
        }
    }
}
