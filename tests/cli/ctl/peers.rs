//! Locked peers, gateways, and the node as its own peer.

use super::*;

fn first_peer() -> Yaml {
    shown("peer show -v 3")["peer"][0].clone()
}

#[test]
fn a_locked_primary_nid_outlasts_discovery_and_all_but_a_forced_deletion() {
    let [a, b, c] = nids();
    let _daemons = [
        daemon("a", &format!("--nid {a}")),
        daemon("b", &format!("--nid {b} {c}")),
    ];
    quietly(&format!("peer add --prim_nid {c} --lock_prim"));
    assert_eq!(number(&first_peer()["peer state"]), 1 << 20 | 9);
    let refused = ctl(&format!("peer set --nid {c} --state 2"));
    assert_problem(&refused, ["set", "peer"], -22, "only the bits");
    quietly(&format!("peer set --nid {c} --state {}", 1 << 20 | 1));
    ctl(&format!("discover {b}")).success();
    let peer = first_peer();
    assert_eq!(peer["primary nid"].as_str(), Some(&*c));
    assert_eq!(column(&peer["peer ni"], "nid"), [&b, &c]);
    assert_eq!(number(&peer["peer state"]), 1 << 20 | 273);

    quietly("lnet unconfigure");
    quietly(&format!("peer add --prim_nid {c} --nid {b} --lock_prim"));
    ctl(&format!("peer del --prim_nid {c}")).assert_one_line(0, "is locked");
    assert_eq!(column(&first_peer()["peer ni"], "nid"), [&c]);
    quietly(&format!("peer del --prim_nid {c} --force"));
    quietly("peer show");
}

#[test]
fn an_export_keeps_a_lock() {
    let [a, b, c] = nids();
    let first = daemon("a", &format!("--nid {a}"));
    quietly(&format!("peer add --prim_nid {b} --lock_prim"));
    quietly(&format!("peer add --prim_nid {c}"));
    let states = || {
        let peers = shown("peer show -v 3")["peer"].clone().into_iter();
        Vec::from_iter(peers.map(|peer| number(&peer["peer state"])))
    };
    let file = write("locked.conf", &ctl("export --backup").success().stdout);
    quietly(&format!("import --del {file}"));
    quietly("peer show");
    quietly(&format!("import {file}"));
    assert_eq!(states(), [1 << 20 | 9, 9]);
    drop(first);
    let _second = daemon("a", &format!("--config {file}"));
    assert_eq!(states(), [1 << 20 | 9, 9]);
}

#[test]
fn a_peers_nids_are_grouped_by_net() {
    let _daemon = daemon("a", "--port 0");
    let added = ctl("peer add --force --prim_nid 1@gni --nid 127.0.9.1@tcp,2@gni");
    added.assert_one_line(0, "--force matters only");
    assert_eq!(
        column(&first_peer()["peer ni"], "nid"),
        ["1@gni", "2@gni", "127.0.9.1@tcp"]
    );
}

#[test]
fn a_gateway_is_a_peer_that_cannot_be_added_or_deleted() {
    let [a, b] = nids();
    let _daemons = [
        daemon("a", &format!("--nid {a}")),
        daemon("b", &format!("--nid {b}")),
    ];
    quietly(&format!("route add --net tcp --gateway {b}"));
    ctl(&format!("discover {b}")).success();
    let [add, del] = ["add", "del"].map(|verb| format!("peer {verb} --prim_nid {b}"));
    assert_problem(&ctl(&add), ["add", "peer"], -17, "already has");
    assert_problem(&ctl(&del), ["del", "peer"], -16, "is a gateway");
    quietly(&format!("route del --net tcp --gateway {b}"));
    quietly(&del);
}

#[test]
fn a_node_that_discovers_itself_is_its_own_peer_while_it_has_those_nids() {
    let [a, b] = nids();
    let _daemon = daemon("a", &format!("--nid {a} {b}"));
    ctl(&format!("discover {b}")).success();
    assert_eq!(column(&first_peer()["peer ni"], "nid"), [&a, &b]);
    quietly(&format!("net del --nid {b}"));
    quietly("peer show");
}

#[test]
fn a_router_counts_what_it_could_not_deliver_to_a_peer() {
    let ([near, client], [far, gone]) = (nids(), nids());
    let _router = daemon("a", &format!("--nid {near} {far} --routing"));
    quietly(&format!("peer add --prim_nid {gone}"));
    let route = format!(
        "--route {}:{near} --set avoid_asym_router_failure=0",
        net_of(&far)
    );
    let _client = daemon("b", &format!("--nid {client} {route}"));
    eventually("a GET is dropped", || {
        ulnet(&format!("ctl --name b ping {gone} -t 0.1"));
        let peer = shown(&format!("peer show -v 2 --nid {gone}"));
        number(&peer["peer"][0]["peer ni"][0]["dropped_stats"]["get"]) > 0
    });
}
