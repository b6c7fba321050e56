//! Which process a client must be. A kernel pings PID 12345 at a client's NID before its first reply.

use ulnet::{Builder, Error, Node, ProcessId};

/// Whether that ping of `server`'s would miss this node. Between neighbours on o2ib, a kernel knows no PIDs.
pub fn may_be_unreachable(node: &Node, server: ProcessId) -> bool {
    let (own, net) = (node.id(), node.id().nid().net());
    let has_pids = net.is_tcp() || net != server.nid().net();
    has_pids
        && own.user_port().is_some()
        && server.user_port().is_none()
        && !own.nid().is_host_local()
}

/// Builds a node that is PID 12345, if `server` may need that and the service port can be had.
pub fn client_node(builder: &Builder, server: ProcessId) -> Result<Node, Error> {
    let node = builder.clone().build()?;
    // At the server's own NID, it would take the place of a server that is down, and answer its own pings.
    let has_its_nid = node.interfaces().iter().any(|own| own.nid == server.nid());
    if has_its_nid || !may_be_unreachable(&node, server) {
        return Ok(node);
    }
    Ok(builder.clone().service_port().build().unwrap_or(node))
}

/// What to do about a node that [`may_be_unreachable`].
pub const NEEDS_SERVICE_PORT: &str = "a Lustre server answers only a client that has LNet's port, so run this as root on an address where that is free";
