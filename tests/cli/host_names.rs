//! Host names in place of addresses, from a private /etc/hosts and with no network to ask.

use std::fs;
use std::process::Command;

use crate::harness::{Outcome, Process, command_of, scratch};

const HOSTS: &str = "127.0.0.1 oss-01\n127.0.0.2 oss-02\n127.0.0.3 twice\n127.0.0.4 twice\n";

/// A daemon in namespaces of its own, which the commands enter.
struct Site(Process);

impl Site {
    /// `None` if the system allows no namespaces.
    fn start() -> Option<Self> {
        let isolated = |script: &str| {
            let mut command = command_of("unshare", "--map-root-user --mount --net sh -ec");
            command.args([script, env!("CARGO_BIN_EXE_ulnet")]);
            command.current_dir(scratch(""));
            command
        };
        fs::write(scratch("hosts"), HOSTS).unwrap();
        fs::write(scratch("host.conf"), "multi on\n").unwrap();
        // Resolver daemons outside would answer through their sockets.
        let private = "mount --bind hosts /etc/hosts; \
            if [ -d /run/nscd ]; then mount -t tmpfs none /run/nscd; fi; \
            if [ -d /run/systemd/resolve ]; then mount -t tmpfs none /run/systemd/resolve; fi";
        isolated(private)
            .status()
            .ok()
            .filter(|end| end.success())?;
        let serve = "exec \"$0\" serve --port 4000 --nid oss-01@o2ib oss-02@o2ib1";
        let mut daemon = Process::spawn(&mut isolated(&format!("{private}; {serve}")));
        daemon.line_after("serving");
        Some(Self(daemon))
    }

    fn command(&self, arguments: &str) -> Command {
        let (pid, program) = (self.0.pid(), env!("CARGO_BIN_EXE_ulnet"));
        let entry = format!("-t {pid} --user --mount --net --preserve-credentials --wd");
        let mut command = command_of("nsenter", &format!("{entry} {program} {arguments}"));
        command.env("RESOLV_HOST_CONF", scratch("host.conf"));
        command.env("LST_SESSION", "7");
        command
    }

    fn run(&self, arguments: &str) -> Outcome {
        Process::spawn(&mut self.command(arguments)).finish()
    }
}

#[test]
fn commands_and_files_take_host_names() {
    let Some(site) = Site::start() else {
        return eprintln!("skipped: this system allows no user namespaces");
    };
    let peers = "peer:\n- primary nid: oss-01@tcp7\n  nids: oss-[01-02]@tcp8\n";
    fs::write(scratch("peers.yaml"), peers).unwrap();
    for (arguments, expected) in [
        ("ping U4000-oss-01@o2ib", "127.0.0.2@o2ib1"),
        ("ctl ping U4000-oss-01@o2ib", "127.0.0.2@o2ib1"),
        ("config check peers.yaml", "127.0.0.2@tcp8"),
        ("ctl import peers.yaml", ""),
        (
            "ctl peer show --nid oss-02@tcp8",
            "primary nid: 127.0.0.1@tcp7",
        ),
        ("ctl route add --net tcp9 --gateway U5-oss-02@o2ib", ""),
        ("ctl route show", "gateway: U5-127.0.0.2@o2ib"),
        ("ctl udsp add --dst oss-02@o2ib --priority 1", ""),
        ("ctl udsp show", "dst: 127.0.0.2@o2ib"),
        (
            "ctl fault drop add -s oss-02@tcp -d * -o oss-02@tcp -r 2",
            "",
        ),
        ("ctl fault drop show", "127.0.0.2@tcp"),
        ("ctl fault drop del -s oss-02@tcp", ""),
        ("lst new_session s", ""),
        ("lst add_group g U4000-oss-[01]@o2ib", ""),
        ("lst list_group g --all", "U4000-127.0.0.1@o2ib"),
    ] {
        let said = site.run(arguments).success().stdout;
        assert!(said.contains(expected), "{arguments}: {said}");
    }
    for option in [
        "ping ",
        "selftest --to ",
        "tune --to ",
        "doctor --to ",
        "survey --hosts a,",
        "serve --allow ",
        "serve --route tcp1:",
    ] {
        let outcome = site.run(&format!("{option}twice@o2ib"));
        outcome.assert_one_line(2, "several addresses, 127.0.0.3 and 127.0.0.4");
    }
    (site.run("ping absent@o2ib")).assert_one_line(2, "cannot look up the host \"absent\": ");
    (site.run("ping 127.1@o2ib")).assert_one_line(2, "\"127.1\" is not an IPv4 address");
}
