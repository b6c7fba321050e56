//! What is refused before any host is logged in to.

use super::*;

fn refused(arguments: &str, code: i32, words: &str) {
    let mark = scratch("logged-in");
    let ssh = through_mock_ssh(&format!("touch {}; exit 1", mark.display()));
    let ssh = ssh.replace("--fabric tcp --interface lo", "");
    let outcome = Process::spawn(&mut survey(&format!("{ssh} {arguments}"))).finish();
    outcome.assert_one_line(code, words);
    assert!(!mark.exists(), "{arguments}");
}

#[test]
fn bad_hosts_are_refused() {
    for (arguments, words) in [
        ("", "--launcher local"),
        ("--clients a", "give --clients and --servers"),
        ("--hosts a", "at least two hosts"),
        ("--hosts ,", "the group is empty"),
        ("--hosts c[9-1]", "runs backwards"),
        ("--hosts c[1-99999999999]", "more than 16384 hosts"),
        ("--hosts a,b,A", "A is named twice"),
        (
            "--clients a,b --servers b",
            "b is named twice; for hosts that are both",
        ),
        ("--hosts a,b;reboot", "is not HOST or USER@HOST"),
        ("--hosts a,-oProxyCommand=x", "is not HOST or USER@HOST"),
        (
            "--hosts ^/no/such/file",
            "cannot read hosts from /no/such/file",
        ),
        (
            "--hosts a,b --reference c",
            "c is not one of the survey's hosts",
        ),
    ] {
        refused(arguments, 2, words);
    }
}

#[test]
fn bad_loads_and_networks_are_refused() {
    for (arguments, words) in [
        ("--test read --size 4097", "read cannot move 4097 B"),
        ("--size 2M", "write cannot move 2 MiB"),
        ("--test stream", "possible values: write, read, mixed, ping"),
        ("--scale 3", "must be 2 to 2"),
        ("--rate 0", "RPCs a second"),
        ("--rate nan", "RPCs a second"),
        ("--reads 101", "0..=100"),
        ("--warm-up -1", "or 0"),
        ("--partners 0", "or all"),
        ("--test ping --min-bandwidth 5", "a test that moves data"),
        ("--set peer_credit=8", "peer_credit"),
        ("--set retry_count=99", "retry_count"),
        ("--workers 0", "1..=64"),
        ("--workers 2 --fabric sim", "no --workers"),
        ("--workers 2 --cpus 0,1,0", "a CPU for each of a client's"),
        ("--workers 64 --concurrency 32 --size 1M", "1 GiB"),
        ("--slow a", "goes with --fabric sim"),
        ("--interface lo,lo", "named twice"),
        ("--fabric tcp --interface lo@o2ib", "not of that --fabric"),
        ("--nid 127.0.0.1@tcp", "--interface"),
    ] {
        refused(&format!("--hosts a,b {arguments}"), 2, words);
    }
    refused(
        "--hosts a,U1-127.0.0.1@o2ib --rate 5",
        2,
        "which have no --rate",
    );
    refused(
        "--hosts a,U1-127.0.0.1@o2ib --fabric tcp",
        2,
        "not on that --fabric",
    );
}

#[test]
fn a_result_is_never_overwritten_unasked() {
    let (old, new) = (scratch("old"), scratch("new"));
    fs::write(&old, "precious").unwrap();
    for (first, second) in [("output", "csv"), ("csv", "report"), ("report", "output")] {
        let files = format!("--{first} {} --{second} {}", old.display(), new.display());
        refused(
            &format!("--hosts a,b {files}"),
            1,
            "exists; give another name, or --force",
        );
    }
    refused(
        &format!("--hosts a,b -o {0} --csv {0}", new.display()),
        2,
        "two outputs",
    );
    refused(
        "--hosts a,b --report /no/such/page.html",
        1,
        "cannot write /no/such/page.html",
    );
    assert_eq!(fs::read_to_string(old).unwrap(), "precious");
    assert!(!new.exists());
}

#[test]
fn a_host_whose_configuration_has_an_ipv6_nid_says_so() {
    if !ulnet_testkit::has_ipv6() {
        return;
    }
    let file = scratch("lnet.yaml");
    let text = "net:\n  - net type: tcp\n    local NI(s):\n      - nid: ::1@tcp\n";
    fs::write(&file, text).unwrap();
    let outcome = run(&format!(
        "--hosts a,b --launcher local --test ping --config {}",
        file.display()
    ));
    assert_eq!(outcome.code, Some(1), "{outcome:?}");
    assert!(outcome.stdout.contains("only over IPv4"), "{outcome:?}");
    assert_eq!(lost(&stored()), ["a", "b"]);
}
