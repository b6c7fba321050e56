//! Reconnecting without a storm, and waiting for a full socket.

use std::io::Read;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use ulnet::{Builder, Error, ErrorKind, Node, ProcessId, Put, Stage, Stall};
use ulnet_testkit::eventually;

fn on_tcp() -> Builder {
    Node::builder().nid("127.0.0.1@tcp".parse().unwrap())
}

fn start_put(node: &mut Node, target: ProcessId, len: usize, timeout: Duration) {
    let source = node.buffer(len).unwrap();
    node.put(Put::new(target, 9, 1).timeout(timeout), source)
        .unwrap();
}

fn next_status(node: &mut Node) -> Result<(), Error> {
    node.wait(Duration::from_secs(60)).unwrap().status
}

#[test]
fn a_tight_loop_makes_few_connects_and_a_call_from_the_peer_ends_the_pause() {
    // An address of its own, so that no other test takes the port meanwhile.
    let on_own_address = || Node::builder().nid("127.0.77.1@tcp".parse().unwrap());
    let (mut client, gone) = (
        on_tcp().build().unwrap(),
        on_own_address().build().unwrap().id(),
    );
    let began = Instant::now();
    for _ in 0..10 {
        start_put(&mut client, gone, 8, Duration::MAX);
        let cause = next_status(&mut client).unwrap_err();
        assert_eq!(
            (cause.stage(), cause.peer()),
            (Some(Stage::NoListener), Some(gone))
        );
    }
    assert!(began.elapsed() >= Duration::from_millis(500));
    assert_eq!(client.stats().connect_failures, 10);

    let mut server = on_own_address()
        .port(gone.user_port().unwrap())
        .build()
        .unwrap();
    start_put(&mut client, gone, 8, Duration::MAX);
    start_put(&mut server, client.id(), 8, Duration::MAX);
    let sent = eventually(|| {
        server.poll();
        client.poll()
    });
    sent.status.unwrap();
    assert!(client.stats().stalls[Stall::Backoff] > 0);
}

#[test]
fn a_stopped_peer_fills_the_socket_and_is_named() {
    let (mut client, mut server) = (on_tcp().build().unwrap(), on_tcp().build().unwrap());
    start_put(&mut client, server.id(), 8, Duration::MAX);
    eventually(|| {
        server.poll();
        client.poll()
    });
    let cause = loop {
        start_put(
            &mut client,
            server.id(),
            1 << 20,
            Duration::from_millis(200),
        );
        if let Err(cause) = next_status(&mut client) {
            break cause;
        }
    };
    assert_eq!(
        (cause.kind(), cause.peer()),
        (ErrorKind::TimedOut, Some(server.id()))
    );
    assert!(
        matches!(cause.stage(), Some(Stage::Transfer | Stage::Waiting)),
        "{cause}"
    );
    assert!(client.stats().stalls[Stall::SocketFull] > 0);
}

#[test]
fn a_server_that_restarts_during_the_hello_is_unreachable_and_then_reached() {
    // An address of its own, so that no other test takes the port meanwhile.
    let listener = TcpListener::bind("127.0.77.2:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let target = format!("U{port}-127.0.77.2@tcp").parse().unwrap();
    let mut client = on_tcp().build().unwrap();
    // With the hello unread, closing is a reset. Otherwise it is the end of the stream.
    for reads_hello in [false, true] {
        start_put(&mut client, target, 8, Duration::MAX);
        let (mut socket, _) = eventually(|| {
            assert!(client.poll().is_none());
            listener.accept().ok()
        });
        socket.set_nonblocking(true).unwrap();
        let mut hello = [0; 72];
        eventually(|| {
            assert!(client.poll().is_none());
            socket.peek(&mut hello).ok().filter(|&len| len == 72)
        });
        if reads_hello {
            socket.read_exact(&mut hello).unwrap();
        }
        drop(socket);
        let cause = next_status(&mut client).unwrap_err();
        assert_eq!(cause.kind(), ErrorKind::Unreachable, "{cause}");
    }
    assert_eq!(client.stats().connect_failures, 2);

    drop(listener);
    let builder = Node::builder().nid(target.nid()).port(port);
    let mut server = builder.build().unwrap();
    start_put(&mut client, target, 8, Duration::MAX);
    let sent = eventually(|| {
        server.poll();
        client.poll()
    });
    sent.status.unwrap();
}
