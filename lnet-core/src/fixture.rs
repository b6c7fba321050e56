//! What the unit tests build their cases from.

use std::time::Duration;

use ulnet_router::Reach;

use crate::clock::Clock;
use crate::header::{Header, Kind, WireHandle};
use crate::interfaces::Ni;
use crate::parameters::Parameters;
use crate::peer::Path;
use crate::ping::{self, PingInfo};
use crate::topology::Topology;
use crate::{Error, ErrorKind, NiId, Nid, ProcessId, Put, Route, error};

/// `"7@tcp"` stands for `192.0.2.7@tcp`.
pub(crate) fn nid(text: &str) -> Nid {
    format!("192.0.2.{text}").parse().unwrap()
}

pub(crate) fn id(text: &str) -> ProcessId {
    nid(text).into()
}

pub(crate) fn path(ni: u16, hop: &str) -> Path {
    Path::new(NiId(ni), id(hop))
}

/// Its interfaces are numbered from 1, and have 4 credits, and 2 for each peer.
pub(crate) fn topology(nids: &[&str]) -> Topology {
    let mut topology = Topology::new(Nid::LOOPBACK.into());
    for text in nids {
        topology.interfaces.add(Ni::new(nid(text), 4, 2), |_| false);
    }
    topology
}

pub(crate) fn add_route(topology: &mut Topology, net: &str, gateway: &str, priority: u32) {
    let route = Route::new(net.parse().unwrap(), id(gateway)).priority(priority);
    let checks = Parameters::default().gateway_checks();
    (topology.routes.add(route, &Reach::Possible, checks)).unwrap();
}

/// What a Multi-Rail peer with these NIDs answers to a ping.
pub(crate) fn ping_info(nids: &[&str]) -> PingInfo {
    let answer = ping::plain_answer(
        12345,
        &Vec::from_iter(nids.iter().map(|one| nid(one))),
        true,
    );
    ping::decode(id(nids[0]), &answer).unwrap()
}

pub(crate) fn clock() -> Clock {
    Clock::new(Duration::ZERO)
}

pub(crate) fn unreachable() -> Error {
    error(ErrorKind::Unreachable, "no answer")
}

/// To portal 9, at match bits 0.
pub(crate) fn put_header(source: &str, target: &str, payload_len: u32) -> Header {
    let (address, ack) = (Put::new(id(target), 9, 0).request.address, WireHandle::NONE);
    Header {
        target: id(target),
        source: id(source),
        payload_len,
        kind: Kind::Put {
            address,
            ack,
            header_data: 0,
        },
    }
}
