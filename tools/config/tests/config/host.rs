use ulnet_config::{LocalInterface, Module, local_interfaces};

use crate::{ROUTER, SERVER, read};

fn host() -> Vec<LocalInterface> {
    let all = [
        ("lo", [127, 0, 0, 1], true),
        ("eth0", [198, 51, 100, 4], true),
        ("ib0", [192, 0, 2, 1], true),
        ("ib1", [192, 0, 2, 2], true),
        ("ib2", [192, 0, 2, 3], false),
    ];
    let interface = |(name, address, up): (&str, [u8; 4], bool)| LocalInterface {
        name: name.into(),
        addresses: vec![address.into()],
        up,
    };
    all.map(interface).into()
}

#[test]
fn an_ipv6_address_is_taken_if_it_is_named_or_there_is_no_other() {
    let mut host = host();
    host[1].addresses.push("2001:db8::4".parse().unwrap());
    host[3].addresses = vec!["2001:db8:1::2".parse().unwrap()];
    let rule = "ip2nets:\n  - net-spec: tcp6\n    interfaces:\n        0: eth0\n    ip-range:\n        0: ";
    for (text, nid) in [
        (format!("{rule}2001:db8::/64\n"), Some("2001:db8::4@tcp6")),
        (format!("{rule}2001:db8:9::/64\n"), None),
        (
            "options lnet networks=tcp(eth0)".into(),
            Some("198.51.100.4@tcp"),
        ),
        (
            "options lnet networks=tcp(ib1)".into(),
            Some("2001:db8:1::2@tcp"),
        ),
        ("options lnet networks=o2ib(ib1)".into(), None),
    ] {
        let resolved = read(&text).resolve(&host).ok();
        let found = resolved.map(|own| own.nis[0].nid.to_string());
        assert_eq!(found.as_deref(), nid, "{text}");
    }
}

#[test]
fn one_interface_is_on_a_net_with_each_address_that_is_named() {
    let mut host = host();
    host[1].addresses.push("2001:db8::4".parse().unwrap());
    let nids = ["198.51.100.4@tcp", "2001:db8::4@tcp"];
    let entry = |nid| format!("  - nid: {nid}\n    interfaces:\n      0: eth0\n");
    let entries = [nids[0], nids[1], nids[0]].map(entry).concat();
    let config = read(&format!("net:\n- net type: tcp\n  local NI(s):\n{entries}"));
    assert_eq!(config.warnings.len(), 1, "{:?}", config.warnings);
    let nis = config.resolve(&host).unwrap().nis;
    assert_eq!(
        Vec::from_iter(nis.iter().map(|ni| ni.nid.to_string())),
        nids
    );
}

#[test]
fn a_routable_address_on_lo_stays_that_address() {
    let mut host = host();
    for address in ["203.0.113.9", "2001:db8::9"] {
        host[0].addresses.push(address.parse().unwrap());
        let text = format!("net:\n- net type: tcp\n  local NI(s):\n  - nid: {address}@tcp\n");
        let resolved = read(&text).resolve(&host).unwrap();
        assert_eq!(resolved.nis[0].nid.to_string(), format!("{address}@tcp"));
    }
}

#[test]
fn interfaces_and_rules_become_nids() {
    for (text, outcome) in [
        (
            SERVER,
            "[192.0.2.1@o2ib1, 127.0.0.7@o2ib7, 198.51.100.4@tcp1]",
        ),
        (
            "options lnet networks=o2ib(lo),o2ib1,tcp",
            "[127.0.0.1@o2ib, 192.0.2.1@o2ib1, 198.51.100.4@tcp]",
        ),
        (
            "options lnet networks=o2ib\noptions ko2iblnd ipif_name=ib1",
            "[192.0.2.2@o2ib]",
        ),
        (
            "options lnet ip2nets=\"o2ib(ib1) 198.51.100.[2-8/2]; o2ib *.*.*.*; tcp 10.*.*.*\"",
            "[192.0.2.2@o2ib]",
        ),
        (
            "ip2nets: [{net-spec: o2ib, ip-range: 192.0.2.*}]",
            "[192.0.2.1@o2ib, 192.0.2.2@o2ib]",
        ),
        (
            "ip2nets: [{net-spec: o2ib, interfaces: [ib1, eth0], ip-range: 192.0.2.*}]",
            "[192.0.2.2@o2ib]",
        ),
        (
            "net: [{net: o2ib, nid: 192.0.2.9@o2ib, interfaces: ib1}]",
            "[192.0.2.2@o2ib]",
        ),
        (
            "net: [{net: o2ib, nid: 192.0.2.2@o2ib}]",
            "[192.0.2.2@o2ib]",
        ),
        (
            "net: [{net: o2ib, nid: 192.0.2.9@o2ib}]",
            "no such interface",
        ),
        (
            "options lnet networks=o2ib(ib9)",
            "f:1: \"ib9\": no such interface",
        ),
        ("options lnet networks=o2ib(ib2)", "is down"),
        ("options lnet networks=gni", "unsupported network type"),
        ("options lnet ip2nets=\"tcp 10.*.*.*\"", "no rule matches"),
    ] {
        let said = match read(text).resolve(&host()) {
            Ok(resolved) => format!(
                "{:?}",
                resolved.nis.iter().map(|ni| ni.nid).collect::<Vec<_>>()
            ),
            Err(error) => error.to_string(),
        };
        assert!(said.contains(outcome), "{text}: {said}");
    }
}

#[test]
fn only_the_first_matching_yaml_rule_of_a_net_counts() {
    let rules = "ip2nets:
        - {net-spec: tcp, interfaces: ib1, ip-range: 10.*.*.*}
        - {net-spec: tcp, interfaces: ib0, ip-range: 192.0.2.1}
        - {net-spec: tcp, interfaces: ib1, ip-range: 192.0.2.*}
        - {net-spec: tcp, interfaces: [ib0, eth0]}
        - {net-spec: tcp, ip-range: 10.*.*.*}
        - {net-spec: o2ib, interfaces: ib1}";
    let resolved = read(rules).resolve(&host()).unwrap();
    let nids = Vec::from_iter(resolved.nis.iter().map(|ni| ni.nid.to_string()));
    assert_eq!(nids, ["192.0.2.1@tcp", "192.0.2.2@o2ib"]);
    let lines = Vec::from_iter(resolved.warnings.iter().map(|one| one.place.line));
    assert_eq!(lines, [4, 5]);

    let module = read("options lnet ip2nets=\"tcp(ib0) *.*.*.*; tcp(ib1) *.*.*.*\"");
    assert_eq!(module.resolve(&host()).unwrap().nis.len(), 2);
}

#[test]
fn a_node_starts_from_what_is_resolved() {
    let text = "options lnet networks=o2ib3(lo) spin_us=7\noptions ko2iblnd peer_credits=300 ntx=9 timeout=0";
    let config = read(text);
    let resolved = config.resolve(&local_interfaces().unwrap()).unwrap();
    let ni = &resolved.nis[0];
    let mut settings = config.node_tunables().acted_on(Module::Lnet);
    settings.extend(ni.tunables.acted_on(Module::O2ib));
    assert_eq!(
        settings,
        [("spin_us", 7), ("peer_credits", 300), ("timeout", 0)]
    );
    let builder = ulnet::Node::builder().nid(ni.nid);
    let builder = settings
        .iter()
        .fold(builder, |builder, &(name, value)| builder.set(name, value));
    assert_eq!(
        builder.build().unwrap().id().nid().to_string(),
        "127.0.0.1@o2ib3"
    );
}

#[test]
fn what_cannot_run_is_named() {
    let tokens =
        |errors: Vec<ulnet_config::Error>| errors.into_iter().map(|e| e.token).collect::<Vec<_>>();
    assert!(read(ROUTER).unsupported().is_empty());
    assert_eq!(tokens(read("udsp:\n- src: o2ib\n").unsupported()), ["udsp"]);
    let nets = "options lnet networks=o2ib(eth0),tcp(eth0),gni,tcp1(eth0)";
    assert_eq!(tokens(read(nets).unsupported()), ["gni"]);
}
