//! What comes of the values that were asked for.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde::Serialize;
use ulnet::{Net, Nid, Setting};

use crate::{Module, Parameter, Place, Tunables};

/// Parameters by name.
pub type Table = BTreeMap<&'static str, Effective>;

/// One parameter, as asked for and as it turns out.
#[derive(Clone, Debug, Serialize)]
pub struct Effective {
    /// The module parameter's name.
    #[serde(skip)]
    pub name: &'static str,
    /// What was asked for, if anything.
    pub asked: Option<i64>,
    /// Where.
    #[serde(rename = "from")]
    pub place: Option<Place>,
    /// What is in force; for one that ulnet does not act on, what a kernel would hold.
    pub effective: i64,
    /// Why that differs, or has no effect.
    pub reason: Option<String>,
    /// Whether ulnet acts on it.
    pub acted_on: bool,
}

impl Tunables {
    /// Every parameter of `module`, given these values and a device without limits. An interface
    /// that is `host_local` has the deeper defaults of shared memory.
    pub fn effective(&self, module: Module, host_local: bool) -> Table {
        let settings = self.settings(module, host_local);
        let one = |parameter: &Parameter| {
            let own = settings.iter().find(|s| s.name == parameter.name);
            let (effective, reason) = match own.filter(|_| parameter.tunable.is_some()) {
                Some(setting) => (setting.effective, setting.reason.clone()),
                None => self.in_a_kernel(parameter),
            };
            let asked = self.get(parameter.name);
            Effective {
                name: parameter.name,
                asked: asked.map(|asked| asked.value),
                place: asked.map(|asked| asked.place.clone()),
                effective,
                reason,
                acted_on: parameter.tunable.is_some(),
            }
        };
        let rows = module.parameters().iter().map(one);
        rows.map(|row| (row.name, row)).collect()
    }

    fn settings(&self, module: Module, host_local: bool) -> Vec<Setting> {
        // Only values that were set for another module can be out of range.
        let in_range = |&(name, value): &(&str, i64)| {
            (module.parameter(name)).is_some_and(|parameter| parameter.check(value).is_ok())
        };
        let asked = self.acted_on(module).into_iter().filter(in_range);
        let asked: Vec<_> = asked.map(|(name, value)| (name.into(), value)).collect();
        let net = match module {
            Module::Tcp => Net::TCP,
            _ => Net::O2IB,
        };
        let address = if host_local {
            Ipv4Addr::LOCALHOST
        } else {
            Ipv4Addr::UNSPECIFIED
        };
        ulnet::effective_settings(Nid::new(address, net), &asked)
            .expect("names and ranges are checked")
    }

    fn in_a_kernel(&self, parameter: &Parameter) -> (i64, Option<String>) {
        let Some(asked) = self.value(parameter.name) else {
            return (parameter.default, None);
        };
        let rule = match parameter.name {
            "fmr_flush_trigger" | "fmr_cache" => {
                "; a key is revoked after each transfer, never cached"
            }
            "pmr_pool_size" => "; fmr_pool_size bounds every kind of key",
            "ntx" => "; send buffers grow with demand",
            "use_fastreg_gaps" => "; a sink with gaps follows sink_mapping",
            _ => "",
        };
        let reason = format!("accepted, but ulnet does not act on it{rule}");
        (asked, Some(reason))
    }
}
