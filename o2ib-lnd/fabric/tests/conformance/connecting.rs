use std::net::SocketAddrV4;

use ulnet_fabric::{ACCEPT_DATA_BYTES, CONNECT_DATA_BYTES, Fabric, FabricError, REJECT_DATA_BYTES};

use crate::harness::{Pair, Rig, SPEC, eventually, pattern};

#[track_caller]
fn assert_padded(received: &[u8], sent: &[u8]) {
    let padding = received.strip_prefix(sent).expect("other private data");
    assert!(padding.iter().all(|&byte| byte == 0), "{padding:?}");
}

pub fn private_data_travels_with_connect_and_accept(mut rig: Rig<impl Fabric>) {
    for (asked, answered) in [(CONNECT_DATA_BYTES, ACCEPT_DATA_BYTES), (1, 1), (0, 0)] {
        let (asked, answered) = (pattern(1, asked), pattern(2, answered));
        let client = rig.client.connect(rig.listening, &asked);
        let (request, from, private_data) = rig.request();
        assert_eq!(from, *rig.listening.ip());
        assert_padded(&private_data, &asked);

        let server = rig.server.accept(request, &answered);
        let pair = rig.establish(Pair { client, server });
        assert_padded(
            rig.client.log(client).established.as_ref().unwrap(),
            &answered,
        );
        assert_eq!(rig.server.log(server).established, Some(Vec::new()));
        rig.exchange(pair);
    }
}

pub fn a_rejection_carries_private_data(mut rig: Rig<impl Fabric>) {
    let reason = pattern(3, REJECT_DATA_BYTES);
    let qp = rig.client.connect(rig.listening, b"hello");
    let (request, ..) = rig.request();
    rig.server.fabric.reject(request, &reason);
    rig.server.fabric.reject(request, b"it is gone already");
    rig.until(|rig| rig.client.log(qp).rejected.is_some());
    assert_padded(rig.client.log(qp).rejected.as_ref().unwrap(), &reason);
    rig.linger();
    rig.client.close(qp);

    let pair = rig.pair();
    rig.exchange(pair);
}

pub fn a_port_without_a_listener_is_named(mut rig: Rig<impl Fabric>) {
    // Below the ports that are picked for other tests.
    let nobody = SocketAddrV4::new(*rig.listening.ip(), 1029);
    let qp = rig.client.connect(nobody, b"");
    rig.until(|rig| rig.client.log(qp).failed.is_some());
    let error = rig.client.log(qp).failed.as_ref().unwrap();
    assert!(
        matches!(error, FabricError::NoListener(at) if *at == nobody),
        "{error}"
    );
    rig.client.close(qp);
}

pub fn a_port_in_use_is_named(mut rig: Rig<impl Fabric>) {
    let error = rig.client.fabric.listen(rig.listening.port()).unwrap_err();
    assert!(
        matches!(error, FabricError::PortInUse(at) if at == rig.listening),
        "{error}"
    );
}

pub fn a_connection_can_be_closed_before_it_is_answered(mut rig: Rig<impl Fabric>) {
    let qp = rig.client.connect(rig.listening, b"");
    let (request, ..) = rig.request();
    rig.client.close(qp);
    match rig.server.fabric.accept(request, &SPEC, b"") {
        Err(_) => rig.server.fabric.reject(request, b""),
        Ok(qp) => {
            rig.server.logs.insert(qp, Default::default());
            rig.until(|rig| rig.server.log(qp).failed.is_some());
            rig.server.close(qp);
        }
    }
    let pair = rig.pair();
    rig.exchange(pair);
}

pub fn the_acceptor_may_speak_first(mut rig: Rig<impl Fabric>) {
    let client = rig.client.connect(rig.listening, b"");
    let (request, ..) = rig.request();
    let server = rig.server.accept(request, b"");
    // The client runs only if it must, so that the message can race with its `Established`.
    eventually(|| {
        rig.server.turn();
        rig.server.log(server).established.is_some() || {
            rig.client.turn();
            false
        }
    });
    rig.server.send(server, b"first");
    rig.until(|rig| !rig.client.log(client).messages.is_empty());
    assert_eq!(rig.client.log(client).messages, [b"first"]);
}
