//! `ulnet serve` as a daemon: its control socket, and how it starts and ends.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Signal, geteuid};
use serde_json::Value;

use crate::harness::{Process, command, command_of, scratch, serve, signal, ulnet};

const PROGRAM: &str = env!("CARGO_BIN_EXE_ulnet");

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

fn sockets() -> Vec<String> {
    let entries = fs::read_dir(scratch("run")).unwrap();
    let name = |entry: fs::DirEntry| entry.file_name().into_string().unwrap();
    let mut names: Vec<_> = entries.map(Result::unwrap).map(name).collect();
    names.sort();
    names
}

/// A connection to the daemon named `a`.
struct Client(BufReader<UnixStream>);

impl Client {
    fn greeted() -> Self {
        let stream = UnixStream::connect(scratch("run/a.sock")).unwrap();
        let patience = Duration::from_secs(120);
        stream.set_read_timeout(Some(patience)).unwrap();
        let mut client = Self(BufReader::new(stream));
        assert_eq!(client.reply()["answer"]["version"], 2);
        client
    }

    fn reply(&mut self) -> Value {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    fn ask(bytes: &[u8]) -> Value {
        let mut client = Self::greeted();
        // The daemon may hang up before it has read it all.
        let _ = client.0.get_mut().write_all(bytes);
        client.reply()
    }
}

const SAMPLE: &[u8] = b"{\"version\":2,\"request\":\"sample\"}\n";
const HOST: &[u8] = b"{\"version\":2,\"request\":\"host\"}\n";

/// A sample names the node, and any other request passes through the daemon's queue.
#[track_caller]
fn assert_answers(id: &str) {
    assert_eq!(Client::ask(SAMPLE)["answer"]["node"], id);
    assert!(Client::ask(HOST)["answer"]["Ok"].is_object());
}

#[test]
fn the_socket_is_private_and_goes_with_the_daemon() {
    for end in [Signal::TERM, Signal::INT] {
        let (mut daemon, id) = serve("--port 0");
        assert_eq!(mode(&scratch("run")), 0o700);
        assert_eq!(mode(&scratch(&format!("run/{id}.sock"))), 0o600);
        signal(daemon.pid(), end);
        daemon.finish().success();
        assert_eq!(sockets(), [""; 0]);
    }
}

#[test]
fn a_dead_daemons_socket_is_swept_and_a_live_ones_is_kept() {
    drop(["a", "b"].map(|name| serve(&format!("--port 0 --name {name}"))));
    assert_eq!(sockets(), ["a.sock", "b.sock"]);
    let (daemon, id) = serve("--port 0 --name a");
    assert_eq!(sockets(), ["a.sock"]);

    signal(daemon.pid(), Signal::STOP);
    ulnet("serve --port 0 --name a").assert_one_line(1, "the name a is taken");
    signal(daemon.pid(), Signal::CONT);
    assert_answers(&id);
}

#[test]
fn a_directory_that_others_control_is_refused() {
    let (run, elsewhere) = (scratch("run"), scratch("elsewhere"));
    fs::create_dir(&elsewhere).unwrap();
    symlink(&elsewhere, &run).unwrap();
    ulnet("serve --port 0").assert_one_line(1, "not a directory");
    fs::remove_file(&run).unwrap();
    fs::create_dir(&run).unwrap();
    fs::set_permissions(&run, Permissions::from_mode(0o777)).unwrap();
    ulnet("serve --port 0").assert_one_line(1, "other users can write to it");
    ulnet("serve --name ../a").assert_one_line(2, "a name is up to");
}

#[test]
fn each_end_checks_the_others_user_whatever_the_modes_allow() {
    if !geteuid().is_root() {
        return eprintln!("SKIPPED: only root can run the program as other users");
    }
    let open = |name| fs::set_permissions(scratch(name), Permissions::from_mode(0o777)).unwrap();
    // The build directory may be closed to them. `cp` keeps this process from holding the file
    // open for writing while another test forks, which would make it too busy to run.
    let mut copy = Command::new("cp");
    copy.arg(env!("CARGO_BIN_EXE_ulnet")).arg(scratch("ulnet"));
    assert!(copy.status().unwrap().success());
    open("");
    let start = |user, arguments: &str| {
        Process::spawn(command_of(scratch("ulnet"), arguments).uid(user).gid(user))
    };
    let (owner, stranger) = (65_534, 65_533);
    for (daemons_user, words) in [(owner, "run by another user"), (0, "own user and root")] {
        let mut daemon = start(daemons_user, "serve --port 0 --name a");
        daemon.line_after("serving");
        for user in [daemons_user, 0] {
            start(user, "ctl global show").finish().success();
        }
        open("run");
        open("run/a.sock");
        let refused = start(stranger, "ctl global show").finish();
        refused.assert_one_line(1, words);
        fs::remove_dir_all(scratch("run")).unwrap();
    }
}

#[test]
fn a_selftests_own_server_has_no_socket() {
    ulnet("selftest --test ping --seconds 0.01 --json").rows();
    assert!(!scratch("run").exists());
}

#[test]
fn bad_clients_get_an_error_and_hold_nobody_up() {
    let (_daemon, id) = serve("--port 0 --name a");
    let (mut silent, mut slow) = (Client::greeted(), Client::greeted());
    slow.0.get_mut().write_all(&HOST[..9]).unwrap();
    assert_answers(&id);
    ulnet(&format!("ping {id}")).success();

    let cases: [(&[u8], _); 5] = [
        (b"\xff\0garbage\n", "cannot read the request"),
        (b"{\"version\":2,\"request\":\"nap\"}\n", "unknown variant"),
        (b"{\"version\":99}\n", "of version 99"),
        (&[&[b'['; 100_000][..], b"\n"].concat(), "cannot read"),
        (&vec![b' '; 49 << 20], "may have 48 MiB"),
    ];
    let says = |reply: Value, words| {
        assert!(reply["error"].as_str().unwrap().contains(words), "{reply}");
    };
    for (bytes, words) in cases {
        says(Client::ask(bytes), words);
    }
    says(silent.reply(), "timed out");
    says(slow.reply(), "timed out");
    assert_answers(&id);
}

#[test]
fn a_daemon_under_load_answers_and_stops() {
    let (mut daemon, id) = serve("--port 0 --name a --set spin_us=3600000000");
    let mut load = Process::start(&format!("selftest --to {id} --test ping --seconds 600"));
    load.line_after("check");
    for _ in 0..20 {
        assert_answers(&id);
    }
    signal(daemon.pid(), Signal::TERM);
    daemon.finish().success();
}

#[test]
fn the_service_manager_hears_when_the_socket_is_there() {
    let manager = UnixDatagram::bind(scratch("notify")).unwrap();
    let patience = Duration::from_secs(120);
    manager.set_read_timeout(Some(patience)).unwrap();
    let mut serve = command("serve --port 0 --name a");
    let _daemon = Process::spawn(serve.env("NOTIFY_SOCKET", scratch("notify")));
    let mut state = [0; 64];
    let len = manager.recv(&mut state).unwrap();
    assert_eq!(&state[..len], b"READY=1");
    assert_eq!(sockets(), ["a.sock"]);
}

#[test]
fn a_hangup_ends_it_cleanly() {
    let mut env = command_of("env", "--default-signal=HUP");
    let mut daemon = Process::spawn(env.args([PROGRAM, "serve", "--port=0"]));
    daemon.line_after("serving");
    signal(daemon.pid(), Signal::HUP);
    daemon.finish().success();
    assert_eq!(sockets(), [""; 0]);
}

#[test]
fn under_nohup_a_hangup_ends_neither_it_nor_a_selftest() {
    let nohup = |arguments: &str| {
        let mut nohup = command_of("nohup", "");
        Process::spawn(nohup.arg(PROGRAM).args(arguments.split(' ')))
    };
    let mut daemon = nohup("serve --port 0");
    let id = daemon.line_after("serving").replace(" over shm", "");
    let mut client = nohup(&format!("selftest --test ping --seconds 0.5 --to {id}"));
    client.line_after("server");
    signal(daemon.pid(), Signal::HUP);
    signal(client.pid(), Signal::HUP);
    client.finish().success();
    ulnet("ctl net show").success();
}

#[test]
fn a_standard_error_that_nobody_reads_stops_nothing() {
    let (_unread, mut full) = UnixStream::pair().unwrap();
    full.set_nonblocking(true).unwrap();
    while full.write(b"\n").is_ok() {}
    full.set_nonblocking(false).unwrap();
    let mut serving = command("serve --port 0 --verbose");
    let mut daemon = Process::spawn_with_stderr(&mut serving, OwnedFd::from(full).into());
    let id = daemon.line_after("serving").replace(" over shm", "");
    for _ in 0..3 {
        ulnet(&format!("ping {id}")).success();
    }
    signal(daemon.pid(), Signal::TERM);
    daemon.finish().success();
}
