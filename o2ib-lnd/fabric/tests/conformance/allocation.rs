use ulnet_fabric::{Event, Fabric, KeyKind, Qp, SendSeq};
use ulnet_memory::Span;
use ulnet_testkit::allocations::{self, Counting};

use crate::harness::{Pair, Rig, eventually, pattern};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Like the harness's end, but keeps no messages.
struct Counter<'a, F> {
    fabric: &'a mut F,
    qp: Qp,
    received: usize,
    retired: Option<SendSeq>,
}

impl<'a, F: Fabric> Counter<'a, F> {
    fn new(fabric: &'a mut F, qp: Qp) -> Self {
        Self {
            fabric,
            qp,
            received: 0,
            retired: None,
        }
    }

    fn turn(&mut self) {
        self.fabric.check();
        while let Some(event) = self.fabric.poll() {
            match event {
                Event::Received(_) => {
                    assert_eq!(self.fabric.message().len(), 280);
                    self.fabric.repost();
                    self.received += 1;
                }
                Event::Completed(_, seq) => self.retired = Some(seq),
                Event::Room(_) => {}
                Event::Link(link) => panic!("{link:?}"),
            }
        }
        self.fabric.flush();
    }

    fn send(&mut self) -> Option<SendSeq> {
        self.fabric
            .send(self.qp, &[1; 120], [2; 160][..].into(), true)
            .unwrap()
    }

    fn until(&mut self, other: &mut Self, done: impl Fn(&mut Self) -> bool) {
        eventually(|| {
            self.turn();
            other.turn();
            done(self)
        });
    }
}

/// One rendezvous: expose, tell, write, tell, revoke.
fn round<'a, F: Fabric>(
    client: &mut Counter<'a, F>,
    server: &mut Counter<'a, F>,
    source: Span,
    sink: Span,
) {
    let next = client.received + 1;
    server.until(client, |server| server.fabric.room(server.qp, 3));
    let exposure = server
        .fabric
        .expose(server.qp, sink, KeyKind::Window)
        .unwrap();
    server.send();
    client.until(server, |client| {
        client.received == next && client.fabric.room(client.qp, 2)
    });
    client
        .fabric
        .write(client.qp, &[source], exposure.remote)
        .unwrap();
    let seq = client.send();
    client.until(server, |client| client.retired >= seq);
    server.until(client, |server| server.received == next);
    let seq = server.fabric.revoke(server.qp, exposure).unwrap();
    server.until(client, |server| server.retired >= seq);
}

pub fn steady_traffic_does_not_allocate(mut rig: Rig<impl Fabric>) {
    let Pair { client, server } = rig.pair();
    let (source, sink) = (
        rig.client.block(&pattern(1, 5000)),
        rig.server.poisoned(5000),
    );
    let mut client = Counter::new(&mut rig.client.fabric, client);
    let mut server = Counter::new(&mut rig.server.fabric, server);
    let mut run = |rounds| {
        (0..rounds).for_each(|_| round(&mut client, &mut server, source.whole(), sink.whole()));
    };
    run(40);
    assert_eq!(allocations::during(|| run(100)), 0);
    assert_eq!(sink.bytes(), source.bytes());
}
