use ulnet_config::diff::Release::{Lustre2_12, Lustre2_17, Ulnet};
use ulnet_config::diff::Report;

use crate::read;

const PLAIN: &str = "options lnet networks=o2ib(ib0)";

fn kernels(a: &str, b: &str) -> Report {
    Report::new((&read(a), Lustre2_17), (&read(b), Lustre2_17))
}

#[test]
fn the_lower_depth_and_fragment_limit_win() {
    let deep = read("options ko2iblnd peer_credits=32");
    let report = Report::new((&deep, Ulnet), (&read(PLAIN), Lustre2_12));
    assert!(report.connects);
    for (path, rejects) in [(&report.a_to_b[0], 2), (&report.b_to_a[0], 0)] {
        assert_eq!(
            (path.depth, path.max_frags, path.notes.len()),
            (Some(8), Some(256), rejects)
        );
    }
    let path = &Report::new((&deep, Ulnet), (&deep, Lustre2_17)).a_to_b[0];
    assert_eq!((path.depth, path.max_frags), (Some(32), Some(257)));
}

#[test]
fn addresses_and_bulk_ports_must_agree_on_tcp() {
    let on = |nid| {
        read(&format!(
            "net:\n  - net type: tcp\n    local NI(s):\n      - nid: {nid}@tcp\n"
        ))
    };
    let with = |options| read(&format!("options lnet networks=tcp {options}"));
    for (a, b, release, connects) in [
        (on("2001:db8::1"), on("2001:db8::2"), Lustre2_17, true),
        (on("2001:db8::1"), on("2001:db8::2"), Lustre2_12, false),
        (on("2001:db8::1"), on("192.0.2.2"), Lustre2_17, false),
        (on("2001:db8::1"), with(""), Lustre2_17, true),
        (
            with("accept_port_bulk=989"),
            with("accept_port_bulk=989"),
            Lustre2_17,
            true,
        ),
        (
            with("accept_port_bulk=989"),
            with("accept_port_bulk=990"),
            Ulnet,
            false,
        ),
        (
            with("accept_port=1988"),
            with("accept_port=1988"),
            Lustre2_12,
            true,
        ),
        (
            with("accept_port=1988"),
            with("accept_port=1988"),
            Lustre2_17,
            false,
        ),
    ] {
        let report = Report::new((&a, Ulnet), (&b, release));
        assert_eq!(report.connects, connects, "{report:?}");
    }
}

#[test]
fn mismatches_are_named() {
    let tcp = "options lnet networks=tcp";
    for (a, b, words) in [
        (PLAIN, "options ko2iblnd service=988", "same service"),
        (
            PLAIN,
            "options lnet networks=o2ib1",
            "on none of B's nets (o2ib1)",
        ),
        (PLAIN, "options lnet networks=o2ib(lo)", "shared memory"),
        (
            "options ko2iblnd use_privileged_port=0",
            "options ko2iblnd require_privileged_port=1",
            "B has require_privileged_port",
        ),
        (tcp, "options lnet accept_port=7988", "same accept_port"),
        (tcp, "options lnet accept=none", "accept=none"),
    ] {
        let report = kernels(a, b);
        assert!(
            !report.connects && format!("{report:?}").contains(words),
            "{report:?}"
        );
    }
}

#[test]
fn a_route_needs_a_way_back() {
    let client = "options lnet networks=tcp routes=\"o2ib 198.51.100.9@tcp\"";
    let server = "options lnet networks=o2ib routes=\"tcp 192.0.2.9@o2ib\"";
    let report = kernels(client, server);
    assert!(report.connects);
    assert_eq!(report.a_to_b[0].via, ["198.51.100.9@tcp"]);
    assert_eq!(
        kernels(client, PLAIN).a_to_b[0].notes,
        ["B has no route back to A"]
    );
    assert!(Report::new((&read(client), Lustre2_17), (&read(server), Ulnet)).connects);
}

#[test]
fn shared_memory_is_deeper_unless_a_depth_is_asked_for() {
    let local = read("options lnet networks=o2ib(lo)");
    let shallow = read("options lnet networks=o2ib(lo)\noptions ko2iblnd peer_credits=16");
    let depth = |other| Report::new((&local, Ulnet), (other, Ulnet)).a_to_b[0].depth;
    assert_eq!([depth(&local), depth(&shallow)], [Some(255), Some(16)]);
}
