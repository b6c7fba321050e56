//! The server and routers of `selftest --fabric sim`.

use ulnet::{Error, Net, Nid, Node, ProcessId, Route, Routing};
use ulnet_selftest::{Failure, Server};
use ulnet_sim::Subnet;

use crate::options::Tuning;

/// The client's node, and its server. Router `k` joins network `k` to `k + 1`.
pub fn start(routers: usize, tuning: &Tuning) -> Result<(Node, ProcessId), Failure> {
    let mut subnet = Subnet::new()?;
    let nets = (0..=routers).map(|number| format!("o2ib{number}").parse());
    let nets: Vec<Net> = nets.collect::<Result<_, Error>>()?;
    // On each network, the end that is nearer to the client and the one that is farther.
    let links: Vec<[Nid; 2]> = (nets.iter())
        .map(|&net| [(); 2].map(|()| subnet.nid(net)))
        .collect();
    let id = |nid| ProcessId::user(nid, PORT);
    let builder = |place: usize| {
        let (behind, ahead) = (place.checked_sub(1).map(|at| links[at]), links.get(place));
        let mut builder = tuning.apply(Node::builder().port(PORT));
        if let Some([gateway, own]) = behind {
            let route = (place > 1).then(|| Route::new(nets[0], id(gateway)));
            builder = route
                .into_iter()
                .fold(builder.nid(own), ulnet::Builder::route);
        }
        if let Some(&[own, gateway]) = ahead {
            let route = (place < routers).then(|| Route::new(nets[routers], id(gateway)));
            builder = route
                .into_iter()
                .fold(builder.nid(own), ulnet::Builder::route);
        }
        builder.set("check_routers_before_use", 0)
    };
    for place in 1..=routers {
        subnet.add(builder(place), |node| {
            node.set_routing(Routing::On);
            Ok(|_: &mut Node, _| ())
        })?;
    }
    subnet.add(builder(routers + 1), |node| {
        let mut server = Server::open(node)?;
        Ok(move |node: &mut Node, event| _ = server.handle(node, event))
    })?;
    let client = subnet.join(builder(0))?.build()?;
    Ok((client, id(links[routers][1])))
}

/// Any but the service port, so that no node can be taken for a kernel.
const PORT: u16 = 4000;
