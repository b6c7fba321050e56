//! `ctl net`.

use ulnet_config::{Config, Place, parse_cpts, values};
use ulnet_daemon::ctl::{Command, InterfaceFilter, Problem, Removal, View};

use super::arguments::{NetAdd, NetDel, NetSet};
use crate::output;

/// What `net add` asks for.
pub fn config(asked: &NetAdd) -> Result<Config, Problem> {
    if asked.auth_key.is_some() || asked.traffic_class.is_some() {
        return Err(Problem::unsupported(
            "--auth-key and --traffic-class are for kfi nets, which ulnet does not have; on o2ib and \
             tcp, --tos selects the traffic class",
        ));
    }
    // Files may have any number in these, so their tunables take any.
    check_conns(&asked.conns_per_peer)?;
    values::optional("--tos", &asked.tos, 0..=u8::MAX)?;
    values::optional("--peer-timeout", &asked.peer_timeout, 0..=i32::MAX)?;
    let tunables = values::tunables(&[
        ("--peer-timeout", "peer_timeout", &asked.peer_timeout),
        ("--peer-credits", "peer_credits", &asked.peer_credits),
        ("--credits", "credits", &asked.credits),
        ("--conns-per-peer", "conns_per_peer", &asked.conns_per_peer),
        ("--tos", "tos", &asked.tos),
        (
            "--peer-buffer-credits",
            "peer_buffer_credits",
            &asked.peer_buffer_credits,
        ),
    ])?;
    let cpts = |text| parse_cpts(text).map_err(|why| Place::named("--cpt").says(text, why));
    let cpts = asked.cpt.as_deref().map(cpts).transpose()?;
    let mut config = match &asked.ip2net {
        Some(text) => values::ip2nets(text)?,
        None => Config::default(),
    };
    for (net, ni) in values::interfaces(&asked.net, &asked.interfaces, &asked.nid)? {
        config.add_ni(net, ni);
    }
    let rules = config.ip2nets.iter_mut().map(|rule| &mut rule.network);
    for ni in (config.nets.iter_mut().chain(rules)).flat_map(|network| &mut network.nis) {
        ni.tunables = tunables.clone();
        if ni.cpts.is_empty() {
            ni.cpts = cpts.clone().unwrap_or_default();
        }
    }
    if cpts.is_some_and(|cpts| cpts != [0]) {
        output::warning("--cpt is kept and shown, but has no effect; use `ulnet serve --cpu`");
    }
    Ok(config)
}

pub fn del(asked: &NetDel) -> Result<Command, Problem> {
    let named = values::interfaces(&asked.net, &asked.interfaces, &asked.nid)?;
    let filters = named.into_iter().map(|(net, ni)| InterfaceFilter {
        net: Some(net),
        name: ni.interface,
        nid: ni.nid,
    });
    Ok(Command::Remove(Removal::of_interfaces(filters.collect())))
}

pub fn set(asked: &NetSet) -> Result<Command, Problem> {
    check_conns(&asked.conns_per_peer)?;
    let tunables = values::tunables(&[
        ("--conns-per-peer", "conns_per_peer", &asked.conns_per_peer),
        ("--lnd-timeout", "timeout", &asked.lnd_timeout),
    ])?;
    let filter = InterfaceFilter {
        net: asked.net.as_deref().map(values::net).transpose()?,
        name: None,
        nid: values::nid("--nid", &asked.nid)?,
    };
    if let Some(health) = &asked.health {
        return if tunables.is_empty() {
            Ok(Command::NetHealth(filter, values::health(health)?))
        } else {
            Err(Problem::invalid(
                "set --health by itself: a change of tunables restarts the interface",
            ))
        };
    }
    let tunables = tunables.iter().map(|one| (one.name.into(), one.value));
    Ok(Command::Retune(filter, tunables.collect()))
}

pub fn show(net: Option<&str>, level: u8) -> Result<Command, Problem> {
    let net = net.map(values::net).transpose()?;
    Ok(Command::Show(vec![View::Nets(Vec::from_iter(net), level)]))
}

/// `lnetctl`'s range.
fn check_conns(text: &Option<String>) -> Result<(), Problem> {
    values::optional("--conns-per-peer", text, 0..=127)?;
    Ok(())
}
