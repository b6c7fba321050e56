//! `ctl net`.

use ulnet::Net;
use ulnet_config::{Config, Error, Ni, Place, parse_cpts, parse_interfaces};
use ulnet_daemon::Text;
use ulnet_daemon::ctl::{Choice, Command, Problem, Removal, View};

use super::arguments::{NetAdd, NetDel, NetSet};
use super::{addition, unsupported, values};

pub fn add(asked: &NetAdd) -> Result<Command, Problem> {
    if asked.auth_key.is_some() || asked.traffic_class.is_some() {
        return Err(unsupported("--auth-key and --traffic-class are"));
    }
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
        Some(text) => rules(text)?,
        None => Config::default(),
    };
    for (net, ni) in interfaces(&asked.net, &asked.interfaces, &asked.nid)? {
        config.add_ni(net, ni);
    }
    let rules = config.ip2nets.iter_mut().map(|rule| &mut rule.network);
    for ni in (config.nets.iter_mut().chain(rules)).flat_map(|network| &mut network.nis) {
        ni.tunables = tunables.clone();
        if ni.cpts.is_empty() {
            ni.cpts = cpts.clone().unwrap_or_default();
        }
    }
    addition(&config, true)
}

pub fn del(asked: &NetDel) -> Result<Command, Problem> {
    let named = interfaces(&asked.net, &asked.interfaces, &asked.nid)?;
    let choices = named.into_iter().map(|(net, ni)| Choice {
        net: Some(Text(net)),
        name: ni.interface,
        nid: ni.nid.map(Text),
    });
    Ok(Command::Remove(Removal::of_interfaces(choices.collect())))
}

pub fn set(asked: &NetSet) -> Result<Command, Problem> {
    let tunables = values::tunables(&[
        ("--conns-per-peer", "conns_per_peer", &asked.conns_per_peer),
        ("--lnd-timeout", "timeout", &asked.lnd_timeout),
    ])?;
    let nid = asked.nid.as_deref().map(|text| values::nid("--nid", text));
    let choice = Choice {
        net: (asked.net.as_deref().map(values::net).transpose()?).map(Text),
        name: None,
        nid: nid.transpose()?.map(Text),
    };
    if let Some(health) = &asked.health {
        return if tunables.is_empty() {
            Ok(Command::NetHealth(choice, values::health(health)?))
        } else {
            Err(Problem::invalid(
                "set --health by itself: a change of tunables restarts the interface",
            ))
        };
    }
    let tunables = tunables.iter().map(|one| (one.name.into(), one.value));
    Ok(Command::Retune(choice, tunables.collect()))
}

pub fn show(net: Option<&str>, level: u8) -> Result<Command, Problem> {
    let net = net.map(values::net).transpose()?.map(Text);
    Ok(Command::Show(vec![View::Nets(Vec::from_iter(net), level)]))
}

/// What `--net`, `--if` and `--nid` name together. A net alone gives one nameless interface.
fn interfaces(
    net: &Option<String>,
    names: &Option<String>,
    nids: &Option<String>,
) -> Result<Vec<(Net, Ni)>, Error> {
    let net = net.as_deref().map(values::net).transpose()?;
    let named = match names {
        Some(names) => parse_interfaces(names, &Place::named("--if"))?,
        None => vec![Ni::new(Place::named("--nid"))],
    };
    let Some(text) = nids else {
        let on_net = |ni| Some((net?, ni));
        return Ok(named.into_iter().filter_map(on_net).collect());
    };
    let (nids, place) = (values::nids("--nid", text)?, Place::named("--nid"));
    let [model] = &named[..] else {
        return Err(place.says(text, "with this, --if takes one interface"));
    };
    if nids.len() > ulnet_config::limits::INTERFACES {
        return Err(place.says(text, "these are more interfaces than a node can have"));
    }
    let interface = |nid: ulnet::Nid| match net {
        Some(net) if net != nid.net() => Err(place.says(nid, format_args!("it is not on {net}"))),
        _ => {
            let mut ni = model.clone();
            ni.nid = Some(nid);
            Ok((nid.net(), ni))
        }
    };
    nids.into_iter().map(interface).collect()
}

/// They mean what the module's `ip2nets` parameter means.
fn rules(text: &str) -> Result<Config, Error> {
    let place = Place::named("--ip2net");
    let why = "expected rules like o2ib(ib0) 192.0.2.*; o2ib1(ib1) 198.51.100.*";
    if text.contains(|c: char| c == '"' || c == '\\' || c.is_control()) {
        return Err(place.says(text, why));
    }
    let config = Config::parse("--ip2net", format!("options lnet ip2nets=\"{text}\"\n"))?;
    if config.ip2nets.is_empty() {
        Err(place.says(text, why))
    } else {
        Ok(config)
    }
}
