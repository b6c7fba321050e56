use ulnet_config::{Module, Reader};

use crate::{ROUTER, assert_warns, interfaces, read};

#[test]
fn a_router_is_read_whole() {
    let config = read(ROUTER);
    assert_eq!(
        interfaces(&config),
        ["o2ib1:ib0[0]", "o2ib1:ib1[1, 2]", "tcp:eth0[]"]
    );
    let routes = config.routes.iter();
    let routes: Vec<_> = routes
        .map(|r| format!("{} {} {:?} {}", r.net, r.gateway.nid(), r.hops, r.priority))
        .collect();
    let expected = [
        "o2ib2 192.0.2.8@o2ib1 Some(2) 1",
        "o2ib2 192.0.2.9@o2ib1 Some(2) 1",
        "o2ib3 192.0.2.8@o2ib1 Some(2) 1",
        "o2ib3 192.0.2.9@o2ib1 Some(2) 1",
        "tcp1 198.51.100.9@tcp None 0",
    ];
    assert_eq!(routes, expected);
    assert_eq!(config.routes[0].place.line, 3);
    assert!(config.is_router());
    assert_eq!(config.buffers().large, 2048);
    assert_eq!(
        config.node_tunables().value("lnet_peer_discovery_disabled"),
        Some(1)
    );
    assert_eq!(config.warnings, []);
}

#[test]
fn effective_values_have_reasons() {
    let table = read(ROUTER).parameters.o2ib.effective(Module::O2ib, false);
    let rows = Vec::from_iter(table.into_values());
    for (name, asked, effective, reason) in [
        ("peer_credits", Some(32), 32, None),
        ("peer_credits_hiw", Some(100), 31, Some("below it")),
        ("concurrent_sends", None, 32, Some("0 means peer_credits")),
        ("timeout", Some(0), 50, Some("0 means the default")),
        ("ntx", Some(1024), 1024, Some("does not act on it")),
    ] {
        let row = rows.iter().find(|row| row.name == name).unwrap();
        assert_eq!((row.asked, row.effective), (asked, effective), "{name}");
        assert_eq!(row.reason.is_some(), reason.is_some(), "{name}");
        assert!(
            row.reason
                .as_deref()
                .unwrap_or("")
                .contains(reason.unwrap_or("")),
            "{row:?}"
        );
    }
}

#[test]
fn an_alias_applies_only_when_loaded_by_its_name() {
    let text = "options ko2iblnd-fast peer_credits=64\nalias ko2iblnd_fast ko2iblnd\ninstall ko2iblnd /bin/false";
    let config = read(text);
    assert!(config.parameters.o2ib.is_empty());
    assert_eq!(config.aliases[0].tunables.value("peer_credits"), Some(64));
    assert_warns(&config, "f:1: \"ko2iblnd-fast\": not applied");
    let loaded_as = |alias| {
        Reader::new()
            .load_as(alias)
            .text("f", text)
            .unwrap()
            .finish()
    };
    let config = loaded_as("ko2iblnd-fast").unwrap();
    assert_eq!(config.parameters.o2ib.value("peer_credits"), Some(64));
    assert_eq!(loaded_as("other").unwrap_err().token, "other");
}

#[test]
fn surprising_lines_are_followed_with_a_warning() {
    for (text, credits, warning) in [
        (
            "options ko2iblnd credits=64 # it's credits=32",
            Some(32),
            "this takes effect",
        ),
        (
            "# old \\\noptions ko2iblnd credits=64",
            None,
            "part of the comment",
        ),
        ("options ko2iblnd credits=0100", Some(64), "octal"),
        (
            "options ko2iblnd \\ \n credits=64",
            Some(64),
            "continuation",
        ),
        (
            "options ko2iblnd 'credits=\"64\"'",
            Some(64),
            "single quotes",
        ),
        (
            "options ko2iblnd credits=9\noptions ko2iblnd \"credits=64\"",
            Some(64),
            "replaces 9 from f:1",
        ),
        (
            "options ko2iblnd credist=64",
            None,
            "nearest known one is \"credits\"",
        ),
        (
            "options ko2ibnld credits=64",
            None,
            "nearest known one is \"ko2iblnd\"",
        ),
        (
            "option ko2iblnd credits=64",
            None,
            "nearest known one is \"options\"",
        ),
    ] {
        let config = read(text);
        assert_eq!(config.parameters.o2ib.value("credits"), credits, "{text}");
        assert_warns(&config, warning);
    }
}

#[test]
fn the_last_priority_holds_for_a_rule() {
    let config = read("options lnet routes=\"o2ib 192.0.2.1@tcp:1 192.0.2.2:5\"");
    assert_eq!(
        [config.routes[0].priority, config.routes[1].priority],
        [5, 5]
    );
    assert_warns(&config, "holds for the whole rule");
    assert_warns(&config, "so it is on tcp");
}

#[test]
fn a_comment_ends_with_its_rule() {
    let config =
        read("options lnet ip2nets=\"tcp 10.*.*.* # a; o2ib 10.*.*.* # b \\\n tcp1 *.*.*.*\"");
    assert_eq!(config.ip2nets.len(), 2);
    assert_warns(&config, "runs on over the next line");
}

#[test]
fn an_ipv6_gateway_needs_no_priority() {
    let config = read("options lnet routes=\"tcp1 2001:db8::2@tcp; tcp2 2 2001:db8::3@tcp:4\"");
    let routes = config.routes.iter();
    let routes =
        Vec::from_iter(routes.map(|one| format!("{} {}", one.gateway.nid(), one.priority)));
    assert_eq!(routes, ["2001:db8::2@tcp 0", "2001:db8::3@tcp 4"]);
}
