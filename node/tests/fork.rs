//! The rule for `fork`: a child gets errors, harms nobody, and can build nodes of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use ulnet::{Buffer, Builder, Entry, Error, ErrorKind, Event, Get, Interface, Node, Put};
use ulnet_testkit::{eventually, nodes};

const PORTAL: u32 = 9;
const LEN: usize = 70_000;

/// A child has only the thread that forked, so no other test may be holding a lock.
static ALONE: Mutex<()> = Mutex::new(());

struct Child(libc::pid_t);

impl Child {
    /// Runs `body` in a child, on its copy of `inherited`.
    fn fork<T>(inherited: &mut Option<T>, body: impl FnOnce(T)) -> Self {
        // SAFETY: the child runs only `body`, and leaves without unwinding into the test harness.
        unsafe {
            let pid = libc::fork();
            if pid == 0 {
                libc::alarm(120);
                let run = AssertUnwindSafe(|| body(inherited.take().unwrap()));
                libc::_exit(catch_unwind(run).is_err().into());
            }
            assert!(pid > 0);
            Self(pid)
        }
    }

    fn status(&self) -> i32 {
        let mut status = 0;
        // SAFETY: the child is ours, and `status` is writable.
        assert_eq!(unsafe { libc::waitpid(self.0, &mut status, 0) }, self.0);
        status
    }

    fn kill(self) {
        // SAFETY: the child is ours, and has not been waited for.
        unsafe { libc::kill(self.0, libc::SIGKILL) };
        self.status();
    }
}

/// A client, and the workers of a server.
struct Nodes {
    client: Node,
    workers: Vec<Node>,
}

impl Nodes {
    fn new(builder: &Builder, workers: usize) -> Self {
        let mut nodes = Self {
            client: builder.clone().build().unwrap(),
            workers: builder.clone().build_workers(workers).unwrap(),
        };
        nodes.transfer();
        nodes
    }

    /// Returns the bytes as they arrived.
    fn transfer(&mut self) -> Buffer {
        self.start();
        self.finish()
    }

    fn start(&mut self) {
        let server = &mut self.workers[0];
        let (sink, mut source) = (
            server.buffer(LEN).unwrap(),
            self.client.buffer(LEN).unwrap(),
        );
        source.fill(7);
        server.attach(Entry::for_put(PORTAL, 0), sink).unwrap();
        (self.client.put(Put::new(server.id(), PORTAL, 0), source)).unwrap();
    }

    fn finish(&mut self) -> Buffer {
        let (mut sent, mut arrived) = (None, None);
        eventually(|| {
            sent = self.client.poll().or(sent.take());
            arrived = self.workers[0].poll().or(arrived.take());
            (sent.is_some() && arrived.is_some()).then_some(())
        });
        let [_, buffer] = [sent, arrived].map(|event| {
            let Event { status, memory, .. } = event.unwrap();
            status.unwrap();
            memory.unwrap().into_buffer().unwrap()
        });
        assert_eq!(*buffer, [7; LEN]);
        buffer
    }

    #[track_caller]
    fn assert_unharmed(&mut self) {
        self.transfer();
        assert_eq!(self.client.stats().connections_closed, 0);
        assert_eq!(self.workers[0].stats().connections_closed, 0);
    }
}

#[track_caller]
fn assert_inherited(cause: impl Into<Error>) {
    let cause = cause.into();
    assert_eq!(cause.kind(), ErrorKind::Unavailable);
    assert!(cause.to_string().contains("forked from"), "{cause}");
}

fn use_everything((mut nodes, mut kept): (Nodes, Buffer)) {
    assert_eq!(*kept, [0; LEN]);
    kept.fill(9);
    let (node, id) = (&mut nodes.client, nodes.workers[0].id());
    let [a, b] = [64, 32].map(|at| kept.split_off(at));
    assert_inherited(node.put(Put::new(id, PORTAL, 0), b).unwrap_err());
    assert_inherited(node.get(Get::new(id, PORTAL, 0), a).unwrap_err());
    assert_inherited(node.attach(Entry::for_put(PORTAL, 0), kept).unwrap_err());
    assert_inherited(node.buffer(1).unwrap_err());
    assert_inherited(node.adopt(vec![0; 1]).unwrap_err());
    assert_inherited(node.ping(id, Duration::MAX).unwrap_err());
    let more = Interface::new("127.0.0.9@o2ib9".parse().unwrap());
    assert_inherited(node.add_interface(more).unwrap_err());
    for node in [node, &mut nodes.workers[0]] {
        let ended = node.wait(Duration::MAX).unwrap();
        assert_inherited(ended.status.unwrap_err());
        assert_eq!(ended.memory.unwrap().len(), LEN);
        assert!(node.wait(Duration::from_millis(1)).is_none());
        assert_eq!((node.stats().handles, node.connections().len()), (0, 0));
    }
}

fn follows_the_rule(builder: Builder) {
    let _alone = ALONE.lock();
    for workers in [1, 2] {
        let mut nodes = Nodes::new(&builder, workers);
        let mut kept = nodes.transfer();
        let bodies: [&dyn Fn((Nodes, Buffer)); 3] = [&drop, &use_everything, &|inherited| {
            let mut own = Nodes::new(&builder, workers);
            drop(inherited);
            own.assert_unharmed();
        }];
        for body in bodies {
            nodes.start();
            let mut all = Some((nodes, kept));
            assert_eq!(Child::fork(&mut all, body).status(), 0);
            (nodes, kept) = all.unwrap();
            assert_eq!(*kept, [7; LEN]);
            nodes.finish();
            nodes.assert_unharmed();
        }
        assert!(Command::new("true").status().unwrap().success());
        nodes.assert_unharmed();

        // A child that lingers has copies of the descriptors.
        let child = Child::fork(&mut Some(()), |()| std::thread::sleep(Duration::MAX));
        let port = nodes.workers[0].id().user_port().unwrap();
        nodes.workers.clear();
        let client = &mut nodes.client;
        eventually(|| (client.poll().is_none() && client.connections().is_empty()).then_some(()));
        child.kill();
        builder.clone().port(port).build().unwrap();
    }
}

#[test]
fn shm() {
    follows_the_rule(Node::builder());
}

#[test]
fn what_one_worker_does_for_another_ends_in_the_child_and_goes_on_in_the_parent() {
    let _alone = ALONE.lock();
    let mut nodes = Nodes::new(&Node::builder(), 2);
    let sink = nodes.workers[1].buffer(LEN).unwrap();
    let entry = Entry::for_put(PORTAL, 1).source(nodes.client.id());
    let entry = nodes.workers[1].attach(entry, sink).unwrap();
    assert!(nodes.workers[0].poll().is_none() && nodes.workers[0].stats().handles == 1);

    let mut all = Some(nodes);
    let child = Child::fork(&mut all, |mut nodes| {
        assert_inherited(nodes.workers[1].finish(entry).unwrap().status.unwrap_err());
        assert!(nodes.workers[0].poll().is_none());
        assert!(nodes.workers.iter().all(|one| one.stats().handles == 0));
    });
    assert_eq!(child.status(), 0);

    let Nodes { client, workers } = &mut all.unwrap();
    let source = client.buffer(LEN).unwrap();
    (client.put(Put::new(workers[0].id(), PORTAL, 1), source)).unwrap();
    let arrived = eventually(|| {
        drop((client.poll(), workers[0].poll()));
        workers[1].poll()
    });
    assert_eq!((arrived.handle, arrived.length), (entry, LEN));
}

#[test]
fn tcp() {
    follows_the_rule(nodes::tcp());
}

#[test]
#[ignore = "needs a verbs device: run tests/guest/run"]
fn verbs() {
    follows_the_rule(nodes::verbs());
}
