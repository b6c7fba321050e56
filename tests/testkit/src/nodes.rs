//! Builds nodes on each fabric, and routers between them.

use ulnet::{Builder, Net, Nid, Node, ProcessId, Route, Routing};

/// A node on shared memory.
pub fn shm() -> Builder {
    Node::builder()
}

/// A node on TCP, over loopback.
pub fn tcp() -> Builder {
    Node::builder().nid("127.0.0.1@tcp".parse().unwrap())
}

/// A node on the verbs device of a guest.
pub fn verbs() -> Builder {
    Node::builder().nid(verbs_nid().parse().unwrap())
}

/// The NID of the address that `tests/guest/steps` exports.
pub fn verbs_nid() -> String {
    std::env::var("ULNET_VERBS_ADDRESS").expect("ULNET_VERBS_ADDRESS") + "@o2ib"
}

/// A node that forwards between these interfaces.
pub fn router(nids: impl IntoIterator<Item = Nid>) -> Node {
    let builder = nids.into_iter().fold(Node::builder(), Builder::nid);
    let mut router = builder.build().unwrap();
    router.set_routing(Routing::On);
    router
}

/// A route to `far`, through `router`'s interface `near`.
pub fn route(far: Net, router: &Node, near: Nid) -> Route {
    Route::new(far, ProcessId::new(near, router.id().pid()))
}
