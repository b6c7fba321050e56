//! The program on tcp: on loopback, and on links between network namespaces.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use crate::harness::{Outcome, Process, command_of, eventually, scratch, ulnet};

const PROGRAM: &str = env!("CARGO_BIN_EXE_ulnet");

fn id_of(server: &mut Process) -> String {
    let line = server.line_after("serving");
    line.strip_suffix(" over tcp").unwrap().into()
}

#[test]
fn every_selftest_passes_a_full_check() {
    let rows = ulnet("selftest --fabric tcp --check full --seconds 0.05 --size 160,1M --json");
    let rows = rows.rows();
    assert!(rows.len() >= 8 && rows.iter().all(|row| row["fabric"] == "tcp"));
}

#[test]
fn each_lnd_takes_its_own_modules_options() {
    let text = "options lnet networks=tcp(lo),o2ib(lo)\n\
        options ko2iblnd peer_credits=32 credits=512\n\
        options ksocklnd peer_credits=16 sock_timeout=100\n";
    fs::write(scratch("both.conf"), text).unwrap();
    let file = scratch("both.conf").display().to_string();
    let mut server = Process::start(&format!("serve --port 0 --config {file}"));
    let id = id_of(&mut server);
    assert!((ulnet(&format!("ping {id}")).success().stdout).contains("127.0.0.1@o2ib up"));
    let shows = |net: &str, expected: &str| {
        let shown = ulnet(&format!("ctl net show -v 1 --net {net}")).success();
        let words: Vec<_> = shown.stdout.split_whitespace().collect();
        assert!(words.join(" ").contains(expected), "{shown:?}");
    };
    shows(
        "o2ib",
        "peer_credits: 32 peer_buffer_credits: 0 credits: 512",
    );
    let tcp = "peer_credits: 16 peer_buffer_credits: 0 credits: 256 \
        lnd tunables: conns_per_peer: 1 timeout: 100";
    shows("tcp", tcp);
    ulnet("ctl net add --nid 127.0.0.2@tcp1").success();
    shows("tcp1", tcp);
    ulnet("ctl net set --nid 127.0.0.2@tcp1 --lnd-timeout 70").success();

    let backup = ulnet("ctl export --backup").success().stdout;
    fs::write(scratch("backup.yaml"), &backup).unwrap();
    drop(server);
    let file = scratch("backup.yaml").display().to_string();
    let mut server = Process::start(&format!("serve --port 0 --config {file}"));
    id_of(&mut server);
    shows("tcp1", "timeout: 70");
    assert_eq!(ulnet("ctl export --backup").success().stdout, backup);
}

#[test]
fn a_daemon_on_ipv6_is_managed_and_loaded() {
    if !ulnet_testkit::has_ipv6() {
        return;
    }
    let mut server = Process::start("serve --port 0 --nid ::1@tcp");
    let id = id_of(&mut server);
    ulnet(&format!(
        "selftest --to {id} --check full --seconds 0.05 --size 1M"
    ))
    .success();
    ulnet(&format!("doctor --to {id} --fail-on warning")).success();
    assert!(
        ulnet("ctl net show")
            .success()
            .stdout
            .contains("nid: ::1@tcp\n")
    );
    ulnet(&format!("survey --clients {id} --servers {id}")).assert_one_line(2, "no room");
    let backup = ulnet("ctl export --backup").success().stdout;
    fs::write(scratch("backup.yaml"), backup).unwrap();
    drop(server);
    let file = scratch("backup.yaml").display().to_string();
    let mut server = Process::start(&format!("serve --port 0 --config {file}"));
    assert!(id_of(&mut server).ends_with("-::1@tcp"));
}

#[test]
fn a_backup_keeps_an_ipv4_nid_when_ipv6_comes_first() {
    let mut server = Process::start("serve --port 0 --nid 127.0.0.1@tcp");
    id_of(&mut server);
    let backup = || ulnet("ctl export --backup").success().stdout;
    assert!(!backup().contains("nid: 127.0.0.1@tcp\n"));
    ulnet("ctl lnet configure --large").success();
    assert!(backup().contains("nid: 127.0.0.1@tcp\n"));
}

#[test]
fn bulk_connections_have_a_port_of_their_own() {
    let to = "127.0.9.89@tcp --set accept_port=19880 --set accept_port_bulk";
    let mut server = Process::start(&format!("serve --nid {to}=19881"));
    id_of(&mut server);
    ulnet(&format!("doctor --fail-on warning --to {to}=19881")).success();
    let wrong = ulnet(&format!("doctor --to {to}=19882")).success().stdout;
    assert!(
        wrong.contains("no bulk connection on port 19882"),
        "{wrong}"
    );
}

#[test]
fn a_server_with_few_descriptors_outlasts_a_crowd() {
    let arguments = format!("--nofile=40 {PROGRAM} serve --nid 127.0.0.1@tcp --port 0");
    let mut server = Process::spawn(&mut command_of("prlimit", &arguments));
    let id = id_of(&mut server);
    let port = id.parse::<ulnet::ProcessId>().unwrap().user_port().unwrap();
    let connect = |_| TcpStream::connect(("127.0.0.1", port)).unwrap();
    let _silent: Vec<_> = (0..200).map(connect).collect();
    ulnet(&format!("ping {id}")).success();

    // Real peers take every descriptor, and then leave.
    let id: ulnet::ProcessId = id.parse().unwrap();
    let mut peers = Vec::new();
    let wait = std::time::Duration::from_secs(2);
    while peers.len() < 40 {
        let mut peer = ulnet::Node::builder().towards(id.nid()).build().unwrap();
        if peer.ping(id, wait).is_err() {
            break;
        }
        peers.push(peer);
    }
    assert!(peers.len() < 40);
    drop(peers);
    ulnet(&format!("ping {id}")).success();
}

/// With no NOOPs, only TCP's probes can find an idle link dead.
const OPTIONS: &str = "options ksocklnd sock_timeout=2 keepalive=0\n";

/// A daemon with no interface, in a network namespace of its own.
struct Host {
    daemon: Process,
    name: &'static str,
}

impl Host {
    /// `None` if the system allows no namespaces. The second of a pair names the first.
    fn start(name: &'static str, first: Option<&Self>) -> Option<Self> {
        let isolation = match first {
            Some(first) => format!("{} unshare --net", first.entry()),
            None => "unshare --map-root-user --net".into(),
        };
        let run = |rest: &str| command_of("env", &format!("{isolation} {rest}"));
        run("true").status().ok().filter(|end| end.success())?;
        fs::write(scratch("empty.conf"), OPTIONS).unwrap();
        let file = scratch("empty.conf").display().to_string();
        let serve = format!("{PROGRAM} serve --name {name} --config {file}");
        let mut daemon = Process::spawn(&mut run(&serve));
        daemon.line_after("serving");
        Some(Self { daemon, name })
    }

    fn entry(&self) -> String {
        let pid = self.daemon.pid();
        format!("nsenter -t {pid} --user --net --preserve-credentials")
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let script = format!("PATH=$PATH:/usr/sbin; {script}");
        let mut command = Command::new("env");
        command
            .args(self.entry().split(' '))
            .args(["sh", "-ec", &script]);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn ctl(&self, arguments: &str) -> Outcome {
        let line = format!("{} {PROGRAM} ctl --name {}", self.entry(), self.name);
        Process::spawn(&mut command_of("env", &format!("{line} {arguments}"))).finish()
    }

    fn connections(&self) -> usize {
        self.shell("ss -Htn state established").lines().count()
    }
}

/// Links `rail1` and `rail2` on one subnet, from 192.0.2.1 and .2 to 192.0.2.11 and .12. Only the
/// second has LNet, and the routing table prefers the first.
fn two_hosts() -> Option<[Host; 2]> {
    let Some(a) = Host::start("a", None) else {
        eprintln!("skipped: this user may not make network namespaces");
        return None;
    };
    let b = Host::start("b", Some(&a)).unwrap();
    for rail in [1, 2] {
        let far_end = format!("peer name rail{rail} netns {}", b.daemon.pid());
        a.shell(&format!("ip link add rail{rail} type veth {far_end}"));
        for (host, number) in [(&a, rail), (&b, rail + 10)] {
            host.shell(&format!(
                "echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter
                 ip address add 192.0.2.{number}/24 dev rail{rail}; ip link set rail{rail} up"
            ));
        }
    }
    for host in [&a, &b] {
        let is_added = || host.ctl("net add --net tcp --if rail2").code == Some(0);
        eventually("the link is up", is_added);
    }
    a.ctl("ping 192.0.2.12@tcp").success();
    Some([a, b])
}

fn wait_for_recovery(host: &Host) {
    let answers = || host.ctl("ping 192.0.2.12@tcp").code == Some(0);
    eventually("the peer answers again", answers);
}

/// Sends each host's frames to a hardware address that nobody has.
fn drop_everything([a, b]: [&Host; 2], rail: &str) {
    for (host, peer) in [(a, "192.0.2.12"), (b, "192.0.2.2")] {
        let nobody = "lladdr 02:00:00:00:00:99 nud permanent";
        host.shell(&format!("ip neighbour replace {peer} dev {rail} {nobody}"));
    }
}

#[test]
fn an_interface_keeps_to_its_link_and_follows_its_state() {
    let Some([a, b]) = two_hosts() else { return };
    drop_everything([&a, &b], "rail1");
    a.ctl("ping 192.0.2.12@tcp").success();

    for (cut, mend) in [
        ("link set rail2 down", "link set rail2 up"),
        (
            "address flush dev rail2",
            "address add 192.0.2.2/24 dev rail2",
        ),
    ] {
        a.shell(&format!("ip {cut}"));
        eventually("its connections close", || a.connections() == 0);
        let failed = a.ctl("ping 192.0.2.12@tcp");
        assert!(failed.stderr.contains("errno: -113"), "{failed:?}");
        a.shell(&format!("ip {mend}"));
        wait_for_recovery(&a);
    }
}

#[test]
fn a_link_that_drops_in_silence_loses_its_connections_and_comes_back() {
    let Some([a, b]) = two_hosts() else { return };
    drop_everything([&a, &b], "rail2");
    eventually("both notice", || a.connections() + b.connections() == 0);
    let failed = a.ctl("ping --timeout 60 192.0.2.12@tcp");
    assert!(failed.stderr.contains("TCP got no answer"), "{failed:?}");
    for host in [&a, &b] {
        host.shell("ip neighbour flush dev rail2 nud permanent");
    }
    wait_for_recovery(&a);
}
