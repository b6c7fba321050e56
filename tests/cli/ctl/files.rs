//! Import, export, and starting from a configuration.

use std::fs::{File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;
use crate::harness::{command, on_a_full_disk};

fn configuration([a, b]: &[String; 2], other: &str) -> String {
    let (net, other_net) = (net_of(a), net_of(other));
    format!(
        "\
net:
    - net type: {net}
      local NI(s):
        - nid: {a}
          tunables:
              peer_credits: 32
              peer_timeout: 100
          lnd tunables:
              keepalive: 7
              timeout: 20
          CPT: \"[0,1]\"
    - net type: {other_net}
      local NI(s):
        - nid: {other}
    - net type: {net}
      local NI(s):
        - nid: {b}
peer:
    - primary nid: 127.0.9.1@o2ib
      peer ni:
        - nid: 127.0.9.[1-2]@o2ib
    - primary nid: 127.0.9.5@o2ib
      Multi-Rail: False
global:
    transaction_timeout: 9
    numa_range: 3
    spin_us: 10
"
    )
}

#[test]
fn an_export_makes_the_same_daemon_again() {
    let [other] = nids();
    let file = write("lnet.conf", &configuration(&nids(), &other));
    let first = daemon("a", &format!("--config {file}"));
    let forms = ["export --backup", "export"];
    let exports = forms.map(|form| ctl(form).success().stdout);
    drop(first);
    let backup = parse(&exports[0]);
    assert_eq!(keys(&backup), ["net", "peer", "global"]);
    let ni = &backup["net"][0]["local NI(s)"][0];
    assert_eq!(number(&ni["tunables"]["peer_timeout"]), 100);
    assert_eq!(number(&ni["lnd tunables"]["keepalive"]), 7);
    assert_eq!(number(&backup["global"]["transaction_timeout"]), 9);

    for export in &exports {
        let _daemon = empty_daemon("a");
        let file = write("export.conf", export);
        // The second time, all of it is there already.
        for _ in 0..2 {
            let mut import = command("ctl import");
            (Process::spawn(import.stdin(File::open(&file).unwrap())).finish()).success();
            assert_eq!(forms.map(|form| ctl(form).success().stdout), exports);
        }
        quietly(&format!("export -b {file}.out"));
        assert_eq!(
            fs::read_to_string(format!("{file}.out")).unwrap(),
            exports[0]
        );
        let sections = shown(&format!("import --show {file}"));
        assert_eq!(keys(&sections), ["net", "peer", "global"]);
        ctl(&format!("import --del {file}")).success();
        assert_eq!(keys(&shown("export --backup")), ["global"]);
    }
}

#[test]
fn a_failed_import_changes_nothing() {
    let [own, a, b, taken] = nids();
    let [other] = nids();
    let _daemon = daemon("a", &format!("--nid {own}"));
    let _rival = daemon("b", &format!("--nid {taken}"));
    quietly("peer add --prim 127.0.9.1@o2ib --nid 127.0.9.8@o2ib");
    let before = ctl("export").success().stdout;
    let (net, good) = (net_of(&own), configuration(&[a.clone(), b], &other));
    let ni = |nid: &str| format!("net:\n- net type: {net}\n  nid: {nid}\n");
    for (tail, errno, words) in [
        ("global:\n  discovery: maybe\n", -22, ":29: \"maybe\""),
        (
            "route:\n- {net: tcp, gateway: 127.0.0.9@tcp9}\n",
            -113,
            "cannot route",
        ),
        ("udsp:\n- src: o2ib\n", -22, "udsp"),
        ("global:\n  memory_limit: 9999999\n", -22, "restart"),
        (&ni(&taken), -100, "is in use"),
        (&(ni(&own) + "  tunables: {credits: 64}\n"), -17, "credits"),
        ("peer:\n- primary nid: 127.0.9.8@o2ib\n", -17, "belongs to"),
        (
            "peer:\n- nids: 127.0.8.[1-201]@o2ib\n",
            -22,
            "NIDs if it is",
        ),
    ] {
        let file = write("bad.conf", &format!("{good}{tail}"));
        let outcome = ctl(&format!("import {file}"));
        assert_problem(&outcome, ["add", "import"], errno, words);
        assert_eq!(ctl("export").success().stdout, before, "{tail}");
        ulnet(&format!("ping {a}")).assert_one_line(1, "nobody is listening");
    }
    let file = write("del.conf", &(ni(&own) + &ni(&a)));
    let outcome = ctl(&format!("import --del {file}"));
    assert_problem(&outcome, ["del", "import"], -2, &a);
    assert_eq!(ctl("export").success().stdout, before);
}

#[test]
fn a_failed_import_leaves_the_defaults_of_later_interfaces() {
    let [own, later, taken] = nids();
    let _daemon = daemon("a", &format!("--nid {own}"));
    let _rival = daemon("b", &format!("--nid {taken}"));
    fs::create_dir(scratch("etc")).unwrap();
    write("etc/lustre.conf", "options ko2iblnd peer_credits=16\n");
    let net = format!("net:\n- net type: {}\n  nid: {taken}\n", net_of(&own));
    write("etc/lnet.conf", &net);
    let outcome = ctl(&format!("import {}", scratch("etc").display()));
    assert_problem(&outcome, ["add", "import"], -100, "is in use");
    quietly(&format!("net add --nid {later}"));
    let nis = &shown("net show -v")["net"][1]["local NI(s)"];
    assert_eq!(column(nis, "nid"), [own, later]);
    assert_eq!(nis[1]["tunables"], nis[0]["tunables"]);
}

#[test]
fn exec_runs_the_ping_and_discover_sections() {
    let [a, b] = nids();
    let _daemons = [("a", &a), ("b", &b)].map(|(name, nid)| daemon(name, &format!("--nid {nid}")));
    let text = format!("ping:\n- primary nid: {a}\ndiscover:\n- primary nid: {b}\n");
    let answers = shown(&format!("import -e {}", write("actions", &text)));
    assert_eq!(column(&answers["ping"], "primary nid"), [&a]);
    assert_eq!(column(&answers["discover"], "primary nid"), [&b]);
}

#[test]
fn module_options_are_defaults_beneath_flags() {
    let text = "options lnet networks=o2ib3(lo) lnet_retry_cuont=1\n\
                options ko2iblnd peer_credits=32 credits=512 ntx=64\n";
    let file = write("lustre.conf", text);
    let mut daemon = daemon("a", &format!("--port 0 --config {file} --set credits=128"));
    quietly("net add --nid 127.0.0.2@o2ib3");
    let nis = &shown("net show -v")["net"][1]["local NI(s)"];
    assert_eq!(column(nis, "nid"), ["127.0.0.1@o2ib3", "127.0.0.2@o2ib3"]);
    for ni in nis.as_vec().unwrap() {
        assert_eq!(number(&ni["tunables"]["peer_credits"]), 32);
        assert_eq!(number(&ni["tunables"]["credits"]), 128);
        assert_eq!(number(&ni["lnd tunables"]["ntx"]), 64);
    }
    crate::harness::signal(daemon.pid(), rustix::process::Signal::TERM);
    let log = daemon.finish().success().stderr;
    assert!(log.contains("lustre.conf:1: \"lnet_retry_cuont"), "{log}");
    assert!(log.contains("lustre.conf:2: \"ntx\": accepted"), "{log}");
}

#[test]
fn a_selftest_takes_its_nid_and_tunables_from_a_file() {
    let text = "options lnet networks=o2ib3(lo)\noptions ko2iblnd peer_credits=300\n";
    let file = write("lustre.conf", text);
    let outcome = ulnet(&format!(
        "selftest --test ping --seconds 0.01 --config {file}"
    ));
    assert!(outcome.stdout.contains("-127.0.0.1@o2ib3 "), "{outcome:?}");
    outcome.assert_one_line(0, "peer_credits is 255, not 300");
}

#[test]
fn serve_refuses_what_it_cannot_run_before_it_starts() {
    for (options, words) in [
        ("networks=gni(lo)", ":1: \"gni\": unsupported network type"),
        ("networks=o2ib(absent0)", "\"absent0\": no such interface"),
    ] {
        let file = write("lustre.conf", &format!("options lnet {options}\n"));
        ulnet(&format!("serve --port 0 --config {file}")).assert_one_line(1, words);
        assert!(!scratch("run").exists());
    }
    ulnet("serve --port 0 --set credit=8").assert_one_line(2, "is not one of");
}

#[test]
fn an_alias_applies_only_when_serve_is_given_its_name() {
    let text = "alias opa ko2iblnd\noptions opa conns_per_peer=4\noptions lnet networks=o2ib(lo)\n";
    let file = write("alias.conf", text);
    for (option, conns) in [("", 1), ("--alias opa", 4)] {
        let _daemon = daemon("a", &format!("--port 0 --config {file} {option}"));
        let ni = &shown("net show -n o2ib -v")["net"][0]["local NI(s)"][0];
        assert_eq!(number(&ni["lnd tunables"]["conns_per_peer"]), conns);
    }
}

#[test]
fn an_export_replaces_its_file_whole_or_not_at_all() {
    let _daemon = daemon("a", "--port 0");
    fs::create_dir(scratch("etc")).unwrap();
    let (file, link) = (write("etc/lnet.conf", "old"), scratch("link"));
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    let export = format!("ctl --name a export --backup {}", link.display());

    on_a_full_disk(&export).assert_one_line(1, "cannot write");
    assert_eq!(fs::read_to_string(&file).unwrap(), "old");

    ulnet(&export).success();
    assert_eq!(
        parse(&fs::read_to_string(&file).unwrap()),
        shown("export --backup")
    );
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o640
    );
    assert!(link.is_symlink());
    assert_eq!(fs::read_dir(scratch("etc")).unwrap().count(), 1);
    assert_eq!(
        shown("export --backup /dev/stdout"),
        shown("export --backup")
    );
}

#[test]
fn clients_notice_nothing_of_a_refused_import() {
    let ([a, b, new, taken], [far]) = (nids(), nids());
    let net = net_of(&a);
    let _other = daemon("other", &format!("--nid {taken}"));
    for workers in [1, 2] {
        let _daemon = daemon("a", &format!("--nid {a} {b} --workers {workers}"));
        let _client = daemon("client", &format!("--port 0 --nid {new}"));
        ulnet(&format!("ctl --name client discover {a}")).success();
        let view = || ulnet("ctl --name client peer show -v").success().stdout;
        let mut load = Process::start(&format!(
            "selftest --to {a} --test write --seconds 3 --json"
        ));
        let settled = || {
            let earlier = view();
            std::thread::sleep(std::time::Duration::from_millis(300));
            view() == earlier
        };
        eventually("discovery has ended", settled);
        let configuration =
            || ["net show", "global show", "route show"].map(|line| ctl(line).stdout);
        let before = (configuration(), view());
        assert!(before.1.contains(&b), "{}", before.1);

        let good = format!(
            "global:\n  discovery: 0\nnet:\n  - net type: {net}\n    local NI(s):\n      - nid: {new}\n"
        );
        let routes = |count: u32, gateway: &str| {
            let route = |index| format!("  - net: tcp{index}\n    gateway: {gateway}\n");
            format!("route:\n{}", String::from_iter((1..=count).map(route)))
        };
        for (bad, words) in [
            (format!("      - nid: {taken}\n"), "in use"),
            (routes(1, &far), "on no local network"),
            (routes(1, &new), "must be another node"),
            (routes(4097, &taken), "at most 4096 routes"),
            (
                "peer:\n  - nids: 127.0.[1-2].[1-200]@o2ib\n".into(),
                "can have",
            ),
        ] {
            let refused = ctl(&format!(
                "import {}",
                write("bad.yaml", &(good.clone() + &bad))
            ));
            assert!(
                refused.code != Some(0) && refused.stderr.contains(words),
                "{refused:?}"
            );
        }
        load.finish().rows();
        // The client's counters show that it was sent nothing.
        assert_eq!((configuration(), view()), before);
    }
}

/// The clock ticks that a daemon works for to import, export and delete so many routes, and ten
/// times as many peers.
fn cost_of_a_site(routes: u32) -> u64 {
    let [own] = nids();
    let net = net_of(&own);
    let address = |index: u32| format!("127.255.{}.{}", index / 250, 1 + index % 250);
    let route = |index| {
        format!(
            "  - net: tcp{}\n    gateway: {}@{net}\n",
            1 + index % 4,
            address(index)
        )
    };
    let peer = |index| {
        let net = if index < routes { net } else { "tcp1" };
        format!("  - primary nid: {}@{net}\n", address(index))
    };
    let files = [
        write(
            "routes.yaml",
            &format!("route:\n{}", String::from_iter((0..routes).map(route))),
        ),
        write(
            "peers.yaml",
            &format!("peer:\n{}", String::from_iter((0..10 * routes).map(peer))),
        ),
    ];
    let daemon = daemon("a", &format!("--nid {own} --routing"));
    files
        .iter()
        .for_each(|file| quietly(&format!("import {file}")));
    let exported = scratch("export.yaml");
    quietly(&format!("export {}", exported.display()));
    let text = fs::read_to_string(exported).unwrap();
    assert_eq!(text.matches("primary nid").count() as u32, 10 * routes);
    assert_eq!(text.matches("gateway:").count() as u32, routes);
    quietly(&format!("import --del {}", files[1]));
    quietly("lnet unconfigure");
    crate::harness::cpu_ticks(daemon.pid())
}

#[test]
fn the_work_for_routes_and_peers_grows_linearly() {
    let [small, large] = [500, 4000].map(cost_of_a_site);
    // Eight times as many would cost 64 times as much if each were compared with each.
    assert!(large < 24 * small.max(5), "{small} and {large} ticks");
}

#[test]
fn a_daemons_own_export_imports_without_a_word() {
    let [a] = nids();
    let unusual = "--set peer_credits=32 --set peer_credits_hiw=31 --set keepalive=7";
    let first = daemon("a", &format!("--port 0 --nid {a} {unusual}"));
    ctl("net add -n tcp -i lo -t 60").assert_one_line(0, "does not act on it");
    quietly("set recovery_limit 9");
    ctl("net set --net tcp --lnd-timeout 11").success();
    ctl("set response_tracking 1").assert_one_line(0, "does not act on it");
    let backup = ctl("export --backup").success().stdout;
    let import = format!("import {}", write("own.yaml", &backup));
    quietly(&import);
    drop(first);

    let _second = daemon("a", "--port 0");
    quietly("net del --net o2ib");
    quietly(&import);
    assert_eq!(ctl("export --backup").success().stdout, backup);
    let (_, foreign) = backup.split_once('\n').unwrap();
    let warned = ctl(&format!("import {}", write("foreign.yaml", foreign))).success();
    assert!(warned.stderr.contains("does not act on it"), "{warned:?}");
}

#[test]
fn a_file_may_list_the_nids_to_ping() {
    let [a] = nids();
    let _daemon = daemon("a", &format!("--nid {a}"));
    let file = write("ping.yaml", &format!("ping:\n  nids:\n    0: {a}\n"));
    assert_eq!(
        column(&shown(&format!("import -e {file}"))["ping"], "primary nid"),
        [&a]
    );
}
