//! Tests that need a process of their own. Each runs this program again, for that test alone.

use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, iter, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use ulnet_fabric::{Fabric, FabricError};

use crate::harness::{DEADLINE, End, SPEC, eventually, pattern};
use crate::mock::{REQUEST, RING_BYTES, Socket, packet, sealed};
use crate::{open, rig, sleep};

const ROLE: &str = "ULNET_TEST_CHILD";

fn this_test_again(argument: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([
        "--exact",
        thread::current().name().unwrap(),
        "--include-ignored",
    ]);
    command.env(ROLE, argument);
    command
}

fn alone(test: impl FnOnce()) {
    if env::var_os(ROLE).is_some() {
        return test();
    }
    let output = this_test_again("").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && text.contains("1 passed"),
        "{text}"
    );
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn a_killed_peer_is_noticed_after_its_last_messages() {
    if let Ok(address) = env::var(ROLE) {
        let mut end = End::new(open);
        let qps = [(); 2].map(|()| end.connect(address.parse().unwrap(), b""));
        eventually(|| {
            end.turn();
            qps.iter().all(|&qp| end.log(qp).established.is_some())
        });
        for number in 0..10 {
            assert_eq!(end.send(qps[0], &pattern(number, 280)), None);
        }
        end.send(qps[1], b"sent");
        return thread::sleep(DEADLINE);
    }
    let mut rig = rig();
    let mut command = this_test_again(&rig.listening.to_string());
    let child = KillOnDrop(command.stdout(Stdio::null()).spawn().unwrap());
    let requests = [rig.request().0, rig.request().0];
    let qps = requests.map(|request| rig.server.accept(request, b""));
    rig.until(|rig| {
        qps.iter()
            .map(|&qp| rig.server.log(qp).messages.len())
            .sum::<usize>()
            == 11
    });
    drop(child);

    while qps.iter().any(|&qp| rig.server.log(qp).failed.is_none()) {
        assert!(sleep(&mut rig.server.fabric, DEADLINE));
        rig.server.turn();
    }
    for qp in qps {
        assert!(matches!(
            rig.server.log(qp).failed,
            Some(FabricError::Disconnected)
        ));
    }
}

#[test]
fn messages_outlive_the_process_that_sent_them() {
    if let Ok(address) = env::var(ROLE) {
        let mut end = End::new(open);
        let qp = end.connect(address.parse().unwrap(), b"");
        eventually(|| {
            end.turn();
            end.log(qp).established.is_some()
        });
        end.fill(qp);
        std::process::exit(0);
    }
    let mut rig = rig();
    let mut command = this_test_again(&rig.listening.to_string());
    let mut child = KillOnDrop(command.stdout(Stdio::null()).spawn().unwrap());
    let (request, ..) = rig.request();
    let qp = rig.server.accept(request, b"");
    assert!(child.0.wait().unwrap().success());

    // Writing to the dead peer's socket must raise no signal and lose nothing.
    rig.server.send(qp, b"too late");
    rig.until(|rig| rig.server.log(qp).failed.is_some());
    let messages = &rig.server.log(qp).messages;
    assert!(messages.len() >= SPEC.receives as usize);
    assert!(
        messages
            .iter()
            .enumerate()
            .all(|(number, message)| *message == pattern(number, 200))
    );
}

fn fds() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

fn mappings(name: &str) -> usize {
    fs::read_to_string("/proc/self/maps")
        .unwrap()
        .matches(name)
        .count()
}

#[test]
fn no_fd_or_mapping_is_left_behind() {
    alone(|| {
        let counts = || (fds(), mappings("memfd:"));
        let at_start = counts();
        let mut rig = rig();
        let when_idle = counts();

        let pairs = [(); 5].map(|()| rig.pair());
        assert_eq!(fds(), when_idle.0 + 10);
        assert_eq!((mappings("ulnet-ring"), mappings("ulnet-pool")), (20, 4));
        for pair in pairs {
            rig.exchange(pair);
            rig.client.close(pair.client);
            rig.server.close(pair.server);
        }
        let [rejected, abandoned] =
            [(); 2].map(|()| (rig.client.connect(rig.listening, b""), rig.request().0));
        rig.server.fabric.reject(rejected.1, b"");
        rig.client.close(rejected.0);
        rig.client.close(abandoned.0);
        Socket::connect(rig.listening).send(b"garbage", &[sealed(1), sealed(1), sealed(1)]);
        rig.linger();
        rig.until(|_| counts() == when_idle);

        rig.pair();
        rig.client.connect(rig.listening, b"");
        rig.request();
        drop(rig);
        assert_eq!(counts(), at_start);
    });
}

#[test]
fn running_out_of_fds_is_survived_without_spinning() {
    alone(|| {
        let mut rig = rig();
        let pair = rig.pair();
        let waiting = rig.client.connect(rig.listening, b"");
        let spare = Socket::new();
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(64),
                ..getrlimit(Resource::Nofile)
            },
        )
        .unwrap();
        let mut hoard: Vec<_> = iter::from_fn(|| spare.0.try_clone().ok()).collect();

        let error = rig
            .client
            .fabric
            .connect(rig.listening, &SPEC, b"")
            .unwrap_err();
        assert!(error.to_string().contains("Too many open files"), "{error}");
        let (start, mut wakings) = (std::time::Instant::now(), 0);
        while start.elapsed() < Duration::from_millis(200) {
            wakings += usize::from(sleep(&mut rig.server.fabric, Duration::from_millis(50)));
            rig.server.turn();
        }
        assert!(wakings < 50, "the listener spun: {wakings} wakings");
        rig.exchange(pair);

        // Enough for the socket, but not for the memory that comes through it.
        hoard.pop();
        rig.until(|rig| rig.client.log(waiting).failed.is_some());
        let error = rig.client.log(waiting).failed.as_ref().unwrap();
        assert!(error.to_string().contains("Too many open files"), "{error}");

        drop(hoard);
        let pair = rig.pair();
        rig.exchange(pair);
    });
}

#[test]
#[ignore = "needs root, to act as a second user"]
fn another_user_is_turned_away_at_both_ends() {
    fn as_nobody<T>(action: impl FnOnce() -> T) -> T {
        // SAFETY: these calls take no pointer.
        assert_eq!(unsafe { libc::seteuid(65534) }, 0);
        let result = action();
        // SAFETY: as above.
        assert_eq!(unsafe { libc::seteuid(0) }, 0);
        result
    }
    alone(|| {
        let mut rig = rig();
        let active = as_nobody(|| Socket::connect(rig.listening));
        active.send(&packet(REQUEST), &[sealed(RING_BYTES)]);
        rig.until(|_| active.is_hung_up());
        assert!(rig.server.requests.is_empty());

        let (listener, address) = as_nobody(|| Socket::listen(3));
        let qp = rig.client.connect(address, b"");
        rig.until(|rig| rig.client.log(qp).failed.is_some());
        let error = rig.client.log(qp).failed.as_ref().unwrap();
        assert!(error.to_string().contains("another user"), "{error}");
        assert!(listener.accept().is_hung_up(), "it was sent a ring");
    });
}
