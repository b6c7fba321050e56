use ulnet_config::{Config, limits};

use crate::{SERVER, read};

#[track_caller]
fn assert_refused(text: &str, line: usize, token: &str, words: &str) {
    let error = Config::parse("f", text).unwrap_err();
    let said = error.to_string();
    assert!(
        error.place.line == line && error.token.starts_with(token) && said.contains(words),
        "{said}"
    );
    assert!(!said.contains('\n') && said.len() < 400, "{said}");
}

#[test]
fn modprobe_errors_give_line_and_token() {
    for (options, token, words) in [
        (
            "lnet \\\n networks=elan0",
            "elan0",
            "unsupported network type elan",
        ),
        ("lnet \\\n networks=02ib", "02ib", "did you mean o2ib"),
        ("lnet \\\n networks=o2ib(ib0", "o2ib(ib0", ") is missing"),
        ("lnet \\\n networks=\"o2ib(ib0)", "networks", "not closed"),
        ("lnet \\\n networks=o2ib(ib0,ib0)", "ib0", "already on o2ib"),
        (
            "lnet \\\n networks=tcp, o2ib",
            "tcp,",
            "needs double quotes",
        ),
        ("lnet \\\n networks = tcp", "networks", "no blank"),
        (
            "lnet networks=tcp \\\n ip2nets=\"tcp *.*.*.*\"",
            "ip2nets",
            "only one",
        ),
        (
            "lnet ip2nets=\"tcp *.*.*.* \\\n o2ib *.*.*.*\"",
            "o2ib",
            "semicolon",
        ),
        (
            "lnet \\\n routes=\"tcp 256 192.0.2.1@o2ib\"",
            "256",
            "1 to 255",
        ),
        (
            "lnet \\\n routes=\"tcp 192.0.2.[1-4/2]@o2ib\"",
            "192",
            "must land",
        ),
        (
            "lnet \\\n routes=\"tcp 10.[0-255].[0-255].[0-255]@o2ib\"",
            "10.",
            "more than 65536",
        ),
        ("lnet \\\n forwarding=yes", "yes", "enabled or disabled"),
        ("ko2iblnd \\\n credits=12k", "12k", "whole number"),
        ("ko2iblnd \\\n ntx=4294967304", "4294967304", "ntx must be"),
        ("ko2iblnd \\\n service=65536", "65536", "1 to 65535"),
        ("ko2iblnd \\\n ntx=99999999999999999999", "9", "too large"),
    ] {
        assert_refused(&format!("options {options}"), 2, token, words);
    }
}

#[test]
fn yaml_errors_give_line_and_token() {
    for (right, wrong, line, token, words) in [
        (
            "type: o2ib1",
            "type: mx1",
            2,
            "mx1",
            "unsupported network type",
        ),
        (
            "net type: o2ib1",
            "net typ: o2ib1",
            2,
            "net typ",
            "needs the key \"net type\"",
        ),
        ("credits: 16", "credits: 1.5", 8, "1.5", "whole number"),
        ("credits: 16", "credits:", 8, "peer_credits", "no value"),
        ("credits: 16", "credits: foo", 8, "foo", "invalid value"),
        ("credits: 16", "credits: 65544", 8, "65544", "must be"),
        (
            "credits: 16",
            "credits: a: b",
            8,
            "peer_credits",
            "not valid YAML",
        ),
        (
            "              0: ib0",
            "\t0: ib0",
            5,
            "0: ib0",
            "with a tab",
        ),
        ("[0,1]", "[1-0]", 13, "[1-0]", "CPT list"),
        ("7@o2ib7", "7@o2ib8", 16, "127.0.0.7@o2ib8", "not on o2ib7"),
        ("2.9@", "2.999@", 23, "192.0.2.999", "up to 255"),
        ("hop: -1", "hop: 257", 24, "257", "1 to 255"),
        ("True", "false", 31, "192.0.2.2", "needs Multi-Rail"),
    ] {
        assert_refused(&SERVER.replace(right, wrong), line, token, words);
    }
    let shared = "peer:\n- primary nid: 1@gni\n- primary nid: 2@gni\n  nids: 1@gni";
    assert_refused(shared, 3, "1@gni", "already a NID of the peer");
}

#[test]
fn a_setting_with_no_effect_has_its_range_all_the_same() {
    for (key, value, words) in [
        ("response_tracking", "-10", "0 to 3"),
        ("response_tracking", "10", "0 to 3"),
        ("router_sensitivity", "101", "0 to 100"),
        ("recovery_limit", "-1", "must be 0 to"),
    ] {
        assert_refused(&format!("global:\n  {key}: {value}"), 2, value, words);
    }
}

#[test]
fn other_files_are_refused() {
    assert_refused("hello there", 1, "hello", "expected a modprobe line");
    assert_refused("services:\n  web: 1", 1, "services", "no LNet section");
    assert_refused("foobar:\n", 1, "foobar", "invalid key");
    assert_refused("tcp1:\n  gateway: 1@gni", 1, "tcp1", "lnet_routes.conf");
    assert_refused("tcp1: { gateway: 1@gni", 1, "tcp1", "lnet_routes.conf");
    assert_refused("#\ntpc1: { gateway: 1@gni }", 2, "tpc1", "did you mean tcp");
    assert_refused(
        "#!/bin/sh\nlnetctl net add --net tcp",
        2,
        "lnetctl",
        "only shell commands",
    );
    assert_refused(
        "net:\n- net: tcp\n  nid: me@tcp",
        3,
        "me@tcp",
        "name the interface",
    );
    assert_refused("\x7fELF\0", 1, "\0", "not a text file");
    assert!(read("# only a comment\n").nets.is_empty());
}

#[test]
fn limits_are_enforced() {
    assert_refused(&" ".repeat(limits::FILE_BYTES + 1), 0, "", "32 MiB");
    assert_refused(
        &format!("net: {}{}", "[".repeat(99), "]".repeat(99)),
        1,
        "net",
        "nested",
    );
    assert_refused(&"- ".repeat(100_000), 1, "-", "nested");
    assert_refused("net: &a [1]\npeer: [*a, *a]", 2, "peer", "aliases");
    assert_refused(
        &format!("options lnet {}", "a ".repeat(40_000)),
        1,
        "options",
        "bytes long",
    );
    assert_refused(
        "ping:\n- primary nid: \"[0-4000000000]@gni\"",
        2,
        "[0",
        "more than 65536",
    );
    let many = "- primary nid: 10.0.[0-255].[0-255]@tcp\n".repeat(5);
    assert_refused(&format!("ping:\n{many}"), 6, "10.", "more than 262144");
    let noisy = read(&format!(
        "options lnet {}",
        "a ".repeat(limits::WARNINGS + 5)
    ));
    assert_eq!(
        noisy.warnings.last().unwrap().to_string(),
        "f: 5 more warnings are not shown"
    );
}
