//! Making and configuring a node.

use std::ffi::{c_char, c_int};
use std::time::Duration;

use ulnet::{Builder, Nid, NidPattern, Node, ProcessId, Route, Routing, Tunable};

use crate::error::{Result, ULNET_OK, guard, invalid};
use crate::handle::ulnet_node_t;
use crate::id::ulnet_id_t;
use crate::pointer::{Growing, In, Out, flags, given, millis};
use crate::registry::{self, with};
use crate::state::State;

pub const ULNET_NODE_SERVICE_PORT: u32 = 1;
pub const ULNET_NODE_ROUTING: u32 = 2;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_node_options_t {
    size: usize,
    nids: In<c_char>,
    towards: In<c_char>,
    allow: In<c_char>,
    tunables: In<c_char>,
    port: u32,
    flags: u32,
}

// SAFETY: it has only numbers and pointers, and the header's test finds padding.
unsafe impl Growing for ulnet_node_options_t {}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_route_t {
    size: usize,
    net: In<c_char>,
    gateway: ulnet_id_t,
    hops: u32,
    priority: u32,
}

// SAFETY: as above.
unsafe impl Growing for ulnet_route_t {}

impl ulnet_node_options_t {
    fn build(&self) -> Result<Node> {
        let has = flags(self.flags, ULNET_NODE_SERVICE_PORT | ULNET_NODE_ROUTING)?;
        let builder = self.lists()?;
        let builder = match (has(ULNET_NODE_SERVICE_PORT), u16::try_from(self.port)) {
            (true, Ok(0)) => builder.service_port(),
            (true, _) => return Err(invalid("give port or ULNET_NODE_SERVICE_PORT, not both")),
            (false, Ok(port)) => builder.port(port),
            (false, Err(_)) => {
                let text = format_args!("port is {}, and must be 0 to 65535", self.port);
                return Err(invalid(text));
            }
        };
        let mut node = builder.build()?;
        if has(ULNET_NODE_ROUTING) {
            node.set_routing(Routing::On);
        }
        Ok(node)
    }

    fn lists(&self) -> Result<Builder> {
        let mut builder = Node::builder();
        for nid in self.nids.words("nids")? {
            builder = builder.nid(Nid::resolve(nid)?);
        }
        for peer in self.towards.words("towards")? {
            builder = builder.towards(ProcessId::resolve(peer)?.nid());
        }
        for pattern in self.allow.words("allow")? {
            builder = builder.allow(NidPattern::resolve(pattern)?);
        }
        for word in self.tunables.words("tunables")? {
            let (name, value) = (word.split_once('='))
                .ok_or_else(|| invalid(format_args!("{word:?} in tunables is not NAME=VALUE")))?;
            builder = builder.set(name, tunable(name)?.parse(value)?);
        }
        Ok(builder)
    }
}

fn tunable(name: &str) -> Result<&'static Tunable> {
    ulnet::tunable(name).ok_or_else(|| invalid(format_args!("no tunable is named {name:?}")))
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_node_new(
    options: In<ulnet_node_options_t>,
    node: Out<ulnet_node_t>,
) -> c_int {
    guard(|| {
        let place = node.required("node")?;
        let built = options.fields_or_defaults("options")?.build()?;
        Ok(place.set(registry::insert(State::new(built))?))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_node_shutdown(node: ulnet_node_t, timeout_ms: u32) -> c_int {
    with(node, |state| {
        (state.node).shutdown(Duration::from_millis(timeout_ms.into()));
        state.has_shut_down = true;
        Ok(ULNET_OK)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_node_id(node: ulnet_node_t, id: Out<ulnet_id_t>) -> c_int {
    with(node, |state| {
        Ok(id.required("id")?.set(state.node.id().into()))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_node_set(node: ulnet_node_t, name: In<c_char>, value: In<c_char>) -> c_int {
    with(node, |state| {
        let tunable = tunable(name.text("name")?)?;
        let value = tunable.parse(value.text("value")?)?;
        state.node.set(tunable.name, value)?;
        Ok(ULNET_OK)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_node_get(node: ulnet_node_t, name: In<c_char>, value: Out<i64>) -> c_int {
    with(node, |state| {
        let name = tunable(name.text("name")?)?.name;
        let setting = state.node.settings().iter().find(|one| one.name == name);
        let effective = setting.expect("a node has every tunable").effective;
        Ok(value.required("value")?.set(effective))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_ping(node: ulnet_node_t, peer: In<ulnet_id_t>, timeout_ms: u32) -> c_int {
    with(node, |state| {
        let peer = peer.read("peer")?.exact("peer")?;
        let timeout = millis(timeout_ms);
        let timeout = timeout.ok_or_else(|| invalid("timeout_ms must be above zero"))?;
        state.node.ping(peer, timeout)?;
        Ok(ULNET_OK)
    })
}

fn parse_route(route: In<ulnet_route_t>) -> Result<Route> {
    let fields = route.fields("route")?;
    let net = fields.net.text("net")?.parse()?;
    let mut route = Route::new(net, fields.gateway.exact("gateway")?).priority(fields.priority);
    route.hops = (given(fields.hops).map(u8::try_from).transpose())
        .map_err(|_| invalid(format_args!("hops is {}, and at most 255", fields.hops)))?;
    Ok(route)
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_route_add(node: ulnet_node_t, route: In<ulnet_route_t>) -> c_int {
    with(node, |state| {
        state.node.add_route(parse_route(route)?)?;
        Ok(ULNET_OK)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_route_remove(node: ulnet_node_t, route: In<ulnet_route_t>) -> c_int {
    with(node, |state| {
        let route = parse_route(route)?;
        state.node.remove_route(route.net, route.gateway)?;
        Ok(ULNET_OK)
    })
}
