//! One PID on both types of network.

use std::net::TcpListener;

use ulnet::{ErrorKind, Interface, Nid, Node, ProcessId};
use ulnet_testkit::PATIENCE;

use crate::rig::local;

fn nid(text: &str) -> Nid {
    text.parse().unwrap()
}

#[test]
fn a_node_answers_on_tcp_and_o2ib_under_one_pid() {
    let nids = [nid("127.0.0.1@tcp"), nid("127.0.0.1@o2ib")];
    for [first, second] in [nids, [nids[1], nids[0]]] {
        let mut server = Node::builder().nid(first).nid(second).build().unwrap();
        let (pid, waker) = (server.id().pid(), server.waker());
        let serving = std::thread::spawn(move || drop(server.wait(PATIENCE)));
        for (nid, fabric) in nids.into_iter().zip(["tcp", "shm"]) {
            let mut client = Node::builder().towards(nid).build().unwrap();
            let info = client.ping(ProcessId::new(nid, pid), PATIENCE).unwrap();
            assert_eq!((client.fabric(), info.pid), (fabric, pid));
        }
        waker.wake();
        serving.join().unwrap();
    }
}

#[test]
fn pid_12345_listens_on_accept_port_and_a_taken_port_is_named() {
    // The port stays ours on this address, so no other test gets it for the next one.
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = holder.local_addr().unwrap().port();
    let on = |text| {
        Node::builder()
            .nid(nid(text))
            .set("accept_port", port.into())
    };
    let node = on("127.0.0.6@tcp").service_port().build().unwrap();
    assert_eq!(node.id().to_string(), "12345-127.0.0.6@tcp");
    for taken in [on("127.0.0.6@tcp").port(port), local().port(port)] {
        let error = taken.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains("the port is in use"), "{error}");
    }
}

#[test]
fn an_interface_has_its_own_types_tunables() {
    let mut node = Node::builder().set("peer_credits", 4).build().unwrap();
    let tcp = || Interface::new(nid("127.0.0.1@tcp"));
    for name in ["wrq_sge", "accept_port"] {
        let error = node.add_interface(tcp().set(name, 1)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
    let node = Node::builder().set("peer_credits", 4);
    let node = node.interfaces([tcp().set("sock_timeout", 10)]).build();
    let settings = node.unwrap().interfaces().remove(1).settings;
    let value = |name| Some(settings.iter().find(|one| one.name == name)?.effective);
    let values = ["peer_credits", "keepalive", "keepalive_idle", "wrq_sge"].map(value);
    assert_eq!(values, [Some(4), Some(30), Some(5), None]);
}

#[test]
fn a_shared_name_has_one_range_and_the_manual_has_its_row() {
    let page = include_str!("../../../docs/tcp.md");
    for own in ulnet_sock::tunables::ALL {
        let listed = ulnet::tunable(own.name).unwrap();
        assert_eq!(own.range, listed.range, "{}", own.name);
        let row = format!("| `{}` | {} | {} |", own.name, own.default, own.help);
        assert!(own == listed || page.contains(&row), "{row}");
    }
}

#[test]
fn both_ends_of_every_connection_have_their_type_of_service() {
    let nid: ulnet::Nid = "127.4.0.1@tcp".parse().unwrap();
    let build = || {
        ulnet::Node::builder()
            .nid(nid)
            .set("tos", 0x68)
            .build()
            .unwrap()
    };
    let (mut client, mut server) = (build(), build());
    let source = client.buffer(8).unwrap();
    client
        .put(ulnet::Put::new(server.id(), 9, 0), source)
        .unwrap();
    ulnet_testkit::eventually(|| {
        let _ = (client.poll(), server.poll());
        (server.stats().messages_dropped > 0).then_some(())
    });
    let mut ss = std::process::Command::new("ss");
    let listing = ss
        .args(["-tnH", "--tos", "state", "established", "src", "127.4.0.1"])
        .output();
    let listing = String::from_utf8(listing.unwrap().stdout).unwrap();
    assert!(listing.lines().count() >= 2, "{listing}");
    assert!(
        listing.lines().all(|line| line.contains("tos:0x68")),
        "{listing}"
    );
}
