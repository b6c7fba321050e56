//! Files as sites save them.

use ulnet_config::{Config, Reader};

use crate::exporter::export;
use crate::{ROUTER, SERVER, assert_warns, interfaces, read};

fn routes(config: &Config) -> Vec<String> {
    let routes = config.routes.iter();
    Vec::from_iter(routes.map(|route| {
        let gateway = ulnet_config::short_id(route.gateway);
        format!(
            "{} {gateway} {:?} {}",
            route.net, route.hops, route.priority
        )
    }))
}

#[test]
fn settings_are_found_where_lustre_2_9_nests_them() {
    let config = read(
        "net:
    - net: o2ib2
      interfaces:
          0: ib1
          lnd tunables:
              concurrent_sends: 24
              fmr_pool_size: 1024
      tunables:
          peer_credits: 16
          CPT: \"[0,1]\"
",
    );
    assert_eq!(interfaces(&config), ["o2ib2:ib1[0, 1]"]);
    let names = ["concurrent_sends", "fmr_pool_size", "peer_credits"];
    let values = names.map(|name| config.nets[0].nis[0].tunables.value(name));
    assert_eq!(values, [24, 1024, 16].map(Some));
    assert_eq!(config.warnings, []);
}

#[test]
fn prompts_and_commands_change_nothing() {
    for line in [
        "[root@c01 ~]# lnetctl net show",
        "[root@c01 ~]# ",
        "[root@c01 ~]#lnetctl export",
        "  [ann@c01 etc]$ view lnet.conf",
        "root@c01:/etc/modprobe.d# ls -l",
        "(admin) ann@c01:~$",
        "c01:~ # ",
        "ann@c01 ~ % bat lnet.conf",
        "bash-5.1# ",
        "mds1# /usr/sbin/lnetctl export | grep 'nid: '",
        "$",
        "➜  ~ sudo lnetctl export",
        "lnetctl > net show",
        "lnetctl export \\\n  --backup",
        "ssh c01 cat /etc/lnet.conf",
        "```yaml",
        "{noformat}",
    ] {
        for text in [SERVER, ROUTER] {
            let config = read(&format!("{line}\n{text}{line}\n"));
            assert_eq!(export(&config), export(&read(text)), "{line}");
            assert_eq!(config.warnings.len(), read(text).warnings.len() + 2);
            assert_warns(&config, "shell prompt");
        }
    }
    let written = read(&format!("cat > /etc/lnet.conf <<'EOF'\n{SERVER}EOF\n"));
    assert_eq!(export(&written), export(&read(SERVER)));
}

#[test]
fn a_comment_does_not_make_its_line_a_prompt() {
    for text in [
        "net:\n- net type: tcp # see lnetctl\n  local NI(s): # cat\n  - interfaces:\n      eth0 # lnetctl\n",
        "install lnet /sbin/modprobe -i lnet\noptions lnet \\\n networks=tcp(eth0) # a/b\n",
    ] {
        let config = read(text);
        assert_eq!(interfaces(&config), ["tcp:eth0[]"]);
        assert_eq!(config.warnings, []);
    }
}

#[test]
fn a_folded_error_is_not_a_command() {
    let config = read("show:\n- net:\n  descr: ! \"it failed; see\n    lnetctl for more\"\n");
    assert_eq!(config.warnings.len(), 1);
    assert_warns(&config, "an error report");
}

#[test]
fn an_empty_ip_range_gets_a_warning() {
    let config = read("ip2nets:\n- net-spec: tcp\n  ip-range:\n");
    assert_warns(&config, "f:3: \"ip-range\": it has no pattern");
}

#[test]
fn an_interface_stands_for_a_placeholder_nid() {
    for nid in [
        "my_address@tcp3",
        "localhost@tcp3",
        "<ip>@tcp3",
        "192.0.2.x@tcp3",
        "${IP}@tcp3",
        "{{ ansible_eth0.ipv4.address }}@tcp3",
        "CHANGEME",
        "",
    ] {
        let text = format!(
            "net:\n- net type: tcp3\n  local NI(s):\n  - nid: {nid}\n    interfaces:\n      0: eth0"
        );
        let config = read(&text);
        assert_eq!(interfaces(&config), ["tcp3:eth0[]"]);
        assert_eq!(config.nets[0].nis[0].nid, None);
        assert_warns(&config, "eth0 decides the address");
    }
    let text = "net: [{net: tcp, nid: localhost@tcp, interfaces: eth0}]";
    let reader = Reader::new().look_up_names().text("f", text).unwrap();
    assert_eq!(reader.finish().unwrap().nets[0].nis[0].nid, None);
}

#[test]
fn other_modules_are_passed_over_unless_lnet_was_meant() {
    let with = |line| read(&format!("options lnet networks=tcp(eth0)\noptions {line}"));
    for other in [
        "ptlrpc ptlrpcd_per_cpt_max=16",
        "lnet_selftest a=1",
        "kgnilnd credits=8",
    ] {
        assert_eq!(with(other).warnings, []);
    }
    assert_warns(&with("ko2ibld credits=8"), "one is \"ko2iblnd\"");
    assert_warns(&with("ko2iblnd-mlx5 credits=8"), "one is \"ko2iblnd\"");
    assert_warns(&with("lustre networks=o2ib"), "under options lnet");
}

#[test]
fn lnet_routes_conf_gives_routes() {
    let config = read(
        "# routes\no2ib2: { gateway: 192.0.2.[1,3-4]@tcp, priority: 1 }\n\n\
         tcp4: { gateway: 192.0.2.5@tcp0 } # spare\n\
         \ttcp6:{priority:5 hop: 2 gateway: \"192.0.2.6@tcp\"}\n",
    );
    let expected = [
        "o2ib2 192.0.2.1@tcp Some(1) 1",
        "o2ib2 192.0.2.3@tcp Some(1) 1",
        "o2ib2 192.0.2.4@tcp Some(1) 1",
        "tcp4 192.0.2.5@tcp None 0",
        "tcp6 192.0.2.6@tcp Some(2) 5",
    ];
    assert_eq!(routes(&config), expected);
    assert_eq!(
        (config.routes[4].place.line, &config.warnings[..]),
        (5, &[][..])
    );
    assert_eq!(
        routes(&read("route: {gateway: 1@gni, net: tcp}")),
        ["tcp 1@gni None 0"]
    );
}

#[test]
fn a_gateway_is_looked_up_only_on_request() {
    for text in [
        "route:\n- net: tcp1\n  gateway: localhost@tcp",
        "tcp1: { gateway: localhost@tcp }",
        "options lnet routes=\"tcp1 localhost@tcp\"",
    ] {
        let reader = Reader::new().look_up_names().text("f", text).unwrap();
        assert_eq!(
            routes(&reader.finish().unwrap()),
            ["tcp1 127.0.0.1@tcp None 0"]
        );
        let refusal = Config::parse("f", text).unwrap_err();
        assert!(refusal.message.contains("look_up_names"), "{refusal}");
    }
}
