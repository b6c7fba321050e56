use ulnet_config::{Reader, expand_nids};

use crate::{PASTED, ROUTER, SERVER, assert_warns, interfaces, read};

#[test]
fn a_backup_is_read_whole() {
    let config = read(SERVER);
    assert_eq!(interfaces(&config), ["o2ib1:ib0[0, 1]", "o2ib7:[]"]);
    let tunables = &config.nets[0].nis[0].tunables;
    assert_eq!(tunables.value("peer_credits_hiw"), Some(8));
    assert_eq!(tunables.get("credits").unwrap().place.line, 9);
    assert_eq!(
        config.peers[0].nids,
        expand_nids("192.0.2.[2-3]@o2ib1").unwrap()
    );
    assert_eq!(config.global.value("lnet_peer_discovery_disabled"), Some(1));
    assert_eq!((config.routes[0].hops, config.buffers().tiny), (None, 4096));
    assert_eq!(config.warnings, []);
}

#[test]
fn pasted_output_of_several_releases_is_read() {
    let config = read(PASTED);
    assert_eq!(interfaces(&config), ["o2ib:ib0[0, 2, 3]", "tcp2:eth0[1]"]);
    assert_eq!(
        config.nets[0].nis[0].tunables.value("concurrent_sends"),
        Some(64)
    );
    assert!(config.is_router());
    let policy = &config.udsp[0];
    assert_eq!(
        (policy.source.as_deref(), policy.destination.as_deref()),
        (None, Some("*@o2ib"))
    );
    assert_eq!(config.actions.len(), 2);
    let tokens: Vec<_> = config
        .warnings
        .iter()
        .map(|warning| &warning.token)
        .collect();
    assert_eq!(
        tokens,
        ["[root@oss1 ~]# lnetctl export", "*@o2ib", "show", "manage"]
    );
}

#[test]
fn module_parameters_lie_beneath_yaml_in_either_order() {
    for [first, second] in [[ROUTER, SERVER], [SERVER, ROUTER]] {
        let reader = Reader::new().text("1", first).unwrap();
        let config = reader.text("2", second).unwrap().finish().unwrap();
        assert_eq!(interfaces(&config), interfaces(&read(SERVER)));
        assert_warns(&config, "\"networks\": not used");
        let asked = config.ni_tunables(config.nets[0].net, &config.nets[0].nis[0].tunables);
        assert_eq!(
            [asked.value("peer_credits"), asked.value("ntx")],
            [Some(16), Some(1024)]
        );
        assert!(!config.is_router());
    }
}

#[test]
fn an_unknown_key_names_the_nearest() {
    for (right, wrong) in [
        ("peer_credits", "peer_credit"),
        ("global", "globals"),
        ("hop", "hops"),
        ("discovery", "discovry"),
    ] {
        let config = read(&SERVER.replace(&format!("{right}:"), &format!("{wrong}:")));
        assert_warns(&config, &format!("{wrong:?}: "));
        assert_eq!(
            config.warnings[0].message.starts_with("invalid key"),
            right == "global"
        );
        assert_warns(&config, &format!("nearest known one is {right:?}"));
    }
}

#[test]
fn interfaces_of_one_entry_share_tunables() {
    let config = read(
        "net: [{net type: o2ib, local NI(s): [{interfaces: ib0}, {interfaces: ib1, tunables: {credits: 64}}]}]",
    );
    assert_eq!(config.nets[0].nis[0].tunables.value("credits"), Some(64));
    assert_warns(&config, "takes the tunables");
}

#[test]
fn nid_lists_expand_in_order() {
    let nids = expand_nids("10.0.[2,1].[1-5/4]@o2ib,[7-8]@gni").unwrap();
    let expected = "[10.0.2.1@o2ib, 10.0.2.5@o2ib, 10.0.1.1@o2ib, 10.0.1.5@o2ib, 7@gni, 8@gni]";
    assert_eq!(format!("{nids:?}"), expected);
    for bad in [
        "",
        "10.0.0.*@tcp",
        "10.0.0.1",
        "10.0.0.1-2@tcp",
        "10.0.0.256@tcp",
        "1@lo",
    ] {
        assert!(expand_nids(bad).is_err(), "{bad}");
    }
}
