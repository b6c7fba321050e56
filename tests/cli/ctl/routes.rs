//! Routes and routing as configuration: commands, files, export and import.

use super::*;

fn routes() -> Vec<String> {
    let text = ctl("route show").success().stdout;
    let values = text
        .lines()
        .filter_map(|line| Some(line.split_once(": ")?.1));
    let values: Vec<_> = values.collect();
    values.chunks(2).map(|pair| pair.join(" ")).collect()
}

fn is_routing() -> bool {
    ctl("routing show").success().stdout.contains("enable: 1")
}

#[test]
fn routes_are_added_filtered_and_deleted() {
    let [own, first, second] = nids();
    let _daemon = daemon("a", &format!("--nid {own}"));
    quietly(&format!(
        "route add --net tcp1 --gateway {first},{second} --hop 2 --prio 3"
    ));
    quietly(&format!("route add -n tcp2 -g U4000-{first}"));
    let all = [
        format!("tcp1 {first}"),
        format!("tcp1 {second}"),
        format!("tcp2 U4000-{first}"),
    ];
    assert_eq!(routes(), all);
    for (filter, count) in [
        ("--hop 2", 2),
        ("-p 0", 1),
        ("-n tcp2", 1),
        (&format!("-g {second}"), 1),
    ] {
        assert_eq!(
            column(&shown(&format!("route show {filter}"))["route"], "net").len(),
            count
        );
    }
    let verbose = || shown("route show -v")["route"][0].clone();
    eventually("nobody is found there", || {
        verbose()["state"].as_str() == Some("down")
    });
    let route = verbose();
    assert_eq!([number(&route["hop"]), number(&route["priority"])], [2, 3]);
    assert_eq!(route["type"].as_str(), Some("multi-hop"));
    assert!(route["reason"].as_str().unwrap().contains(&first));

    let net = net_of(&own);
    for (line, errno, words) in [
        (
            format!("add -n tcp1 -g {first} -c 2 -p 3"),
            -17,
            "already has",
        ),
        (format!("add -n tcp1 -g {first}"), -17, "delete it first"),
        (
            format!("add -n {net} -g {first}"),
            -22,
            "on that network itself",
        ),
        (
            format!("add -n tcp3 -g {first},127.0.0.9@tcp9"),
            -113,
            "on no local network",
        ),
        (format!("add -n tcp3 -g {own}"), -22, "another node"),
        (format!("add -n tcp3 -g {first} -c 256"), -22, "1 to 255"),
        (format!("del -n tcp1 -g {first},{own}"), -2, "has no route"),
    ] {
        assert_problem(
            &ctl(&format!("route {line}")),
            [&line[..3], "route"],
            errno,
            words,
        );
        assert_eq!(routes(), all);
    }
    quietly(&format!("route del -n tcp1 -g {first}"));
    assert_eq!(routes(), all[1..]);
    ctl(&format!("net del --net {net}")).assert_one_line(0, "removed 2 route(s)");
    assert!(routes().is_empty());
}

#[test]
fn a_router_survives_export_and_import() {
    let ([own, gateway], [far]) = (nids(), nids());
    let first = daemon(
        "a",
        &format!("--nid {own} --routing --route tcp:U9-{gateway}"),
    );
    for line in [
        &format!("net add --nid {far} --peer-buffer-credits 5"),
        &format!("route add -n tcp1 -g {gateway} -c 3 -p 1"),
        "set large_buffers 7",
        "set retry_count 4",
        "set drop_asym_route 1",
        "set alive_router_check_interval 9",
        "udsp add --src o2ib* --priority 2",
        "udsp add --dst tcp1 --rte *@o2ib[1-99]",
    ] {
        quietly(line);
    }
    let backup = ctl("export --backup").success().stdout;
    for words in [
        "enable: 1",
        "large: 7",
        "hop: 3",
        "retry_count: 4",
        "interval: 9",
        "credits: 5",
        "rte:",
    ] {
        assert!(backup.contains(words), "{words}: {backup}");
    }
    let full = write("full.yaml", &ctl("export").success().stdout);
    drop(first);

    let second = daemon("a", &format!("--config {}", write("backup.yaml", &backup)));
    assert_eq!(ctl("export --backup").stdout, backup);
    drop(second);

    let _third = empty_daemon("a");
    for _ in 0..2 {
        quietly(&format!("import {full}"));
        assert_eq!(ctl("export --backup").stdout, backup);
    }
    quietly(&format!(
        "import {}",
        write("shown.yaml", &ctl("routing show").stdout)
    ));
    quietly(&format!("import --del {full}"));
    assert_eq!(keys(&shown("export --backup")), ["buffers", "global"]);
}

#[test]
fn a_bad_route_undoes_the_whole_import() {
    let [own, gateway] = nids();
    let _daemon = daemon("a", &format!("--nid {own}"));
    let before = ctl("export --backup").stdout;
    let text = format!(
        "routing: {{enable: 1}}\nbuffers: {{tiny: 5}}\nudsp:\n- {{src: tcp, action: {{priority: 1}}}}\n\
         route:\n- {{net: tcp, gateway: {gateway}}}\n- {{net: tcp, gateway: 127.0.0.9@tcp9}}\n"
    );
    let outcome = ctl(&format!("import {}", write("bad.yaml", &text)));
    assert_problem(
        &outcome,
        ["add", "import"],
        -113,
        "bad.yaml:7: cannot route",
    );
    assert!(routes().is_empty() && !is_routing());
    assert_eq!(ctl("export --backup").stdout, before);
}

#[test]
fn a_host_takes_its_own_part_of_a_sites_routes() {
    let ([client, near], [far]) = (nids(), nids());
    let (near_net, far_net) = (net_of(&near), net_of(&far));
    let rules = format!("{far_net} {near}; {near_net} {far}; tcp 127.0.0.9@tcp9");
    let site = write(
        "site.conf",
        &format!("options lnet routes=\"{rules}\" small_router_buffers=99\n"),
    );

    let router = daemon("a", &format!("--nid {near} {far} --config {site}"));
    assert!(routes().is_empty() && is_routing());
    assert_eq!(number(&shown("routing show")["buffers"]["small"]), 99);
    drop(router);

    let _client = daemon("a", &format!("--nid {client} --config {site}"));
    assert!(routes() == [format!("{far_net} {near}")] && !is_routing());
    quietly("lnet unconfigure");
    assert!(routes().is_empty());
    quietly("lnet configure --all");
    assert_eq!(routes().len(), 1);
}

#[test]
fn a_yaml_route_that_cannot_work_is_warned_of_and_refused() {
    for (net, gateway, warning, refusal) in [
        (
            "o2ib",
            "127.0.0.9@o2ib",
            "that net is local",
            "on that network itself",
        ),
        (
            "tcp",
            "127.0.0.9@o2ib1",
            "on no local net",
            "on no local network",
        ),
    ] {
        let text = format!(
            "net:\n- {{net type: o2ib, nid: 127.0.0.1@o2ib}}\nroute:\n- {{net: {net}, gateway: {gateway}}}\n"
        );
        let file = write("lnet.conf", &text);
        ulnet(&format!("config check {file}")).assert_one_line(0, warning);
        let outcome = ulnet(&format!("serve --port 0 --config {file}"));
        assert!(
            outcome.code == Some(1) && outcome.stderr.contains(refusal),
            "{outcome:?}"
        );
    }
}

#[test]
fn four_thousand_dead_gateways_leave_the_node_answering() {
    let [own] = nids();
    let net = net_of(&own);
    let route = |index: u32| {
        let (far, port) = (1 + index % 8, 20_000 + index);
        format!("  - net: tcp{far}\n    gateway: U{port}-127.255.0.1@{net}\n")
    };
    let routes: String = (0..4000).map(route).collect();
    let _daemon = daemon("a", &format!("--nid {own}"));
    quietly(&format!(
        "import {}",
        write("routes.yaml", &format!("route:\n{routes}"))
    ));
    eventually("every route is down", || {
        ulnet(&format!("ping {own}")).success();
        // It is too long for a pipe that is read only at the end.
        let shown = crate::harness::command("ctl --name a route show -v").output();
        let shown = String::from_utf8(shown.unwrap().stdout).unwrap();
        shown.matches("state: down").count() == 4000
    });
}
