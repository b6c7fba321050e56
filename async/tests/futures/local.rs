//! A node on the caller's executor: its rest, its share of the thread, and its end.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures_util::future::{join, select};
use pollster::block_on;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use ulnet::{Entry, ErrorKind, Memory, Node, Put};
use ulnet_async::{AsyncNode, Call, Client, Local, LocalNode, Request, Server};
use ulnet_testkit::{allocations, nodes, tasks};

use crate::rig::{PORTAL, Rig, SERVICE, SOON, hold_up, in_local_set, shm, started};

fn node() -> Node {
    Node::builder().build().unwrap()
}

/// A threaded server, whose code is the length of the body.
fn far_server() -> (AsyncNode, Call<'static>) {
    let far = shm();
    let server = block_on(Server::open(&far, SERVICE)).unwrap();
    std::thread::spawn(|| {
        block_on(server.serve(async |request: Request| {
            let len = request.body.len() as u32;
            request.reply(len, &[])
        }));
    });
    let call = Call::new(far.id(), SERVICE);
    (far, call)
}

/// Has a request, a timeout and another thread each end a sleep, and checks that it is one.
async fn sleep_and_wake(node: LocalNode, polls: &Cell<u64>) {
    let mut server = Server::open(&node, SERVICE).await.unwrap();
    let id = node.id();
    let caller = std::thread::spawn(move || {
        let client = block_on(Client::new(&shm())).unwrap();
        std::thread::sleep(3 * SOON);
        block_on(client.call(Call::new(id, SERVICE))).unwrap().code
    });
    server.accept().await.unwrap().reply(8, &[]).unwrap();

    let entry = Entry::for_put(PORTAL, 1).timeout(3 * SOON);
    let mut brief = node.attach(entry, Memory::default()).await.unwrap();
    let cause = brief.next_event().await.unwrap().unwrap_err();
    assert_eq!(cause.kind(), ErrorKind::TimedOut);

    for attempt in 0.. {
        let (before, (sender, receiver)) = (polls.get(), tokio::sync::oneshot::channel());
        std::thread::spawn(|| {
            std::thread::sleep(5 * SOON);
            sender.send(())
        });
        receiver.await.unwrap();
        // A node that spins is polled thousands of times.
        if polls.get() - before < 5 && caller.is_finished() {
            break;
        }
        assert!(attempt < 100, "it never slept");
    }
    assert_eq!(caller.join().unwrap(), 8);
}

async fn counting_polls<T>(polls: &Cell<u64>, future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    let counting = std::future::poll_fn(|context| {
        polls.set(polls.get() + 1);
        future.as_mut().poll(context)
    });
    counting.await
}

#[test]
fn an_idle_node_sleeps_on_an_executor_that_has_no_reactor() {
    let polls = &Cell::new(0);
    let running = LocalNode::run(node(), |node| sleep_and_wake(node, polls));
    block_on(counting_polls(polls, running)).unwrap();
}

#[tokio::test]
async fn an_idle_node_sleeps_on_the_executors_reactor() {
    let (mut node, polls) = (node(), &Cell::new(0));
    let descriptor = node.descriptor().unwrap().try_clone_to_owned().unwrap();
    // SAFETY: an `OwnedFd` stays open, and the same.
    let descriptor = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) };
    let descriptor = descriptor.unwrap();
    let sleep = async |time| {
        if let Ok(ready) = tokio::time::timeout(time, descriptor.readable()).await {
            ready?.clear_ready();
        }
        Ok(())
    };
    let running = LocalNode::run_with(node, sleep, |node| sleep_and_wake(node, polls));
    counting_polls(polls, running).await.unwrap();
}

#[test]
fn a_node_that_cannot_sleep_says_why() {
    let sleep = async |_| Err(std::io::Error::other("as the test asked"));
    let cause = block_on(LocalNode::run_with(node(), sleep, |_| pending::<()>())).unwrap_err();
    assert!(
        cause
            .to_string()
            .contains("cannot sleep: as the test asked")
    );
}

#[tokio::test]
async fn another_task_ends_the_sleep_with_a_call_or_a_job() {
    let (_far, call) = far_server();
    let test = async {
        let (node, is_asleep) = (node(), Rc::new(Cell::new(false)));
        let (sender, receiver) = tokio::sync::oneshot::channel();
        // Only a handle can end this sleep. Each new one shows that the one before was ended.
        let flag = is_asleep.clone();
        let sleep = async move |_| {
            flag.set(true);
            pending().await
        };
        tokio::task::spawn_local(LocalNode::run_with(node, sleep, async |node| {
            sender.send(Client::new(&node).await.unwrap()).unwrap();
            pending::<()>().await;
        }));
        let client = receiver.await.unwrap();
        tasks::until(async || is_asleep.take()).await;
        client.node().buffer(1).await.unwrap();
        tasks::until(async || is_asleep.take()).await;
        let _calling = started(client.call(call));
        tasks::until(async || is_asleep.take()).await;
    };
    in_local_set(test).await;
}

#[tokio::test]
async fn a_node_that_always_has_work_lets_other_tasks_run() {
    let node = Node::builder().set("spin_us", 60_000_000).build().unwrap();
    let calls = &Cell::new(0);
    let busy = LocalNode::run(node, async |node| {
        let (server, client) = (Server::open(&node, SERVICE).await, Client::new(&node).await);
        let (client, call) = (client.unwrap(), Call::new(ulnet::Nid::LOOPBACK, SERVICE));
        let serving = server.unwrap().serve(async |request| request.reply(0, &[]));
        let calling = async {
            while client.call(call).await.is_ok() {
                calls.set(calls.get() + 1);
                assert!(calls.get() < 100_000, "the other task was starved");
            }
        };
        join(serving, calling).await;
    });
    let other = async {
        while calls.get() < 5000 {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        _ = busy => unreachable!(),
        () = other => {}
    }
}

#[test]
fn small_calls_and_their_replies_allocate_nothing() {
    const CALLS: u64 = 20_000;
    let running = LocalNode::run(node(), async |node| {
        let (server, client) = (Server::open(&node, SERVICE).await, Client::new(&node).await);
        let (client, call) = (client.unwrap(), Call::new(node.id(), SERVICE));
        let serving = server
            .unwrap()
            .serve(async |request| request.reply(0, b"pong"));
        let calling = async {
            for _ in 0..CALLS {
                assert_eq!(client.call(call.body(&[7; 128])).await.unwrap().code, 0);
            }
        };
        select(pin!(serving), pin!(calling)).await;
    });
    let (mut running, mut has_ended, mut count) = (pin!(running), false, 0);
    while !has_ended {
        let context = &mut Context::from_waker(Waker::noop());
        count += allocations::during(|| has_ended = running.as_mut().poll(context).is_ready());
    }
    // The start, the first connection and the shutdown have some.
    assert!(count < CALLS / 20, "{count}");
}

#[test]
fn the_end_of_main_lets_the_last_reply_leave_and_frees_the_port() {
    let builder = nodes::tcp();
    let far = builder.clone().build().unwrap();
    let id = far.id();
    let serving = LocalNode::run(far, async |node| {
        let mut server = Server::open(&node, SERVICE).await.unwrap();
        server.accept().await.unwrap().reply(6, &[]).unwrap();
    });
    // On the same thread, so a shutdown that blocked would hold it up.
    let calling = LocalNode::run(builder.clone().build().unwrap(), async |node| {
        let client = Client::new(&node).await.unwrap();
        client.call(Call::new(id, SERVICE)).await.unwrap().code
    });
    let (served, code) = block_on(join(serving, calling));
    assert_eq!((served.unwrap(), code.unwrap()), ((), 6));
    builder.port(id.user_port().unwrap()).build().unwrap();
}

#[test]
fn shutdown_ends_every_future_and_main_goes_on() {
    let far = shm();
    let _stopped = hold_up(&far);
    let running = LocalNode::run(node(), async |node| {
        let (client, call) = (
            Client::new(&node).await.unwrap(),
            Call::new(far.id(), SERVICE),
        );
        let mut server = Server::open(&node, SERVICE).await.unwrap();
        let writing = started(client.write(call, node.buffer(8).await.unwrap()));
        let (request, ()) = join(server.accept(), node.shutdown(SOON)).await;
        let failed = writing.await.unwrap_err();
        assert_eq!(
            (failed.error.kind(), failed.memory.len()),
            (ErrorKind::Cancelled, 8)
        );
        assert!(request.is_none() && client.call(call).await.unwrap_err().did_not_run());
    });
    block_on(running).unwrap();
}

#[tokio::test]
async fn a_dropped_or_dead_task_ends_the_futures_of_other_tasks() {
    let far = shm();
    let _stopped = hold_up(&far);
    for (panics, kind) in [
        (false, ErrorKind::Cancelled),
        (true, ErrorKind::Unavailable),
    ] {
        let test = async {
            let (sender, receiver) = tokio::sync::oneshot::channel();
            let (fuse, lit) = tokio::sync::oneshot::channel::<()>();
            let task = tokio::task::spawn_local(LocalNode::run(node(), async |node| {
                sender.send(node).unwrap();
                lit.await.expect("as the test asked");
            }));
            let node = receiver.await.unwrap();
            let client = Client::new(&node).await.unwrap();
            let mut server = Server::open(&node, SERVICE).await.unwrap();
            let ending = async {
                tokio::time::sleep(SOON).await;
                if panics {
                    drop(fuse);
                } else {
                    task.abort();
                }
            };
            let (call, put, request, ()) = tokio::join!(
                client.call(Call::new(far.id(), SERVICE)),
                node.put(Put::new(far.id(), PORTAL, 1).ack(), Memory::default()),
                server.accept(),
                ending
            );
            assert_eq!(
                (call.unwrap_err().kind(), put.unwrap_err().error.kind()),
                (kind, kind)
            );
            assert!(request.is_none());
            assert_eq!(node.buffer(1).await.unwrap_err().kind(), kind);
            node.shutdown(Duration::MAX).await;
        };
        in_local_set(test).await;
    }
}

thread_local! {
    static ON_WAKE: RefCell<Option<Box<dyn FnOnce()>>> = const { RefCell::new(None) };
}

/// Runs a task within its wake, as some executors do.
struct Inline;

impl Wake for Inline {
    fn wake(self: Arc<Self>) {
        ON_WAKE.take().into_iter().for_each(|task| task());
    }
}

#[tokio::test]
async fn a_waker_may_use_the_node_that_wakes_it() {
    let test = async {
        let node = Local::node(Node::builder()).await;
        let client = &*Box::leak(Box::new(Client::new(&node).await.unwrap()));
        let mut server = Server::open(&node, SERVICE).await.unwrap();
        let call = Call::new(node.id(), SERVICE);
        let [mut first, answered, dropped] = [(); 3].map(|()| started(client.call(call)));
        let mut accept = async || server.accept().await.unwrap();
        let (to_first, to_answer, to_drop) = (accept().await, accept().await, accept().await);
        ON_WAKE.set(Some(Box::new(move || {
            to_answer.reply(2, &[]).unwrap();
            drop(dropped);
            std::mem::forget(started(client.call(call.body(b"inner"))));
        })));
        let waker = Waker::from(Arc::new(Inline));
        assert!(
            first
                .as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
        );
        to_first.reply(1, &[]).unwrap();

        assert_eq!(answered.await.unwrap().code, 2);
        to_drop.abandoned().await;
        assert_eq!(*accept().await.body, *b"inner");
        assert_eq!(first.await.unwrap().code, 1);
    };
    in_local_set(test).await;
}

#[test]
fn each_worker_serves_its_own_clients_and_calls_any_server() {
    let (_far, onward) = far_server();
    let workers = Node::builder().build_workers(2).unwrap();
    let call = Call::new(workers[0].id(), SERVICE);
    let (opened, is_open) = std::sync::mpsc::channel();
    let threads = workers.into_iter().map(|worker| {
        let opened = opened.clone();
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let serve = async move |node: LocalNode| {
            let (server, client) = (Server::open(&node, SERVICE).await, Client::new(&node).await);
            let (server, client) = (server.unwrap(), client.unwrap());
            let handle = server.handle();
            opened.send(()).unwrap();
            let serving = server.serve(async |request| {
                let reply = client
                    .call(onward.on_behalf_of(&request).body(&request.body))
                    .await?;
                request.reply(reply.code, &[])
            });
            select(pin!(serving), stopped).await;
            handle.stats().await.unwrap().requests
        };
        (
            stop,
            std::thread::spawn(|| block_on(LocalNode::run(worker, serve)).unwrap()),
        )
    });
    let (stops, threads): (Vec<_>, Vec<_>) = threads.unzip();
    assert_eq!(is_open.iter().take(2).count(), 2);
    let clients = [(); 4].map(|()| block_on(Client::new(&shm())).unwrap());
    for client in &clients {
        assert_eq!(block_on(client.call(call.body(b"abc"))).unwrap().code, 3);
    }
    drop(stops);
    let served = Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()));
    assert!(
        served.iter().sum::<u64>() == 4 && !served.contains(&0),
        "{served:?}"
    );
}
