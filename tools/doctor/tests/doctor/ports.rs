//! Ports, from copies of sysfs and from pasted output.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::*;

const PORT: &str = "sys/class/infiniband/mlx5_1/ports/1";

fn write(root: &Path, path: &str, value: &str) {
    let path = root.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, format!("{value}\n")).unwrap();
}

/// A healthy host with a spare port, after `changes` to files of the port in use.
fn host(changes: &[(&str, &str)]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let healthy = [
        ("state", "4: ACTIVE"),
        ("phys_state", "5: LinkUp"),
        ("link_layer", "InfiniBand"),
        ("lid", "0x1c"),
        ("sm_lid", "0x1"),
        ("gids/0", "fe80:0000:0000:0000:0002:c900:0000:0011"),
        ("counters/link_downed", "1"),
        ("counters/port_rcv_data", "123456789"),
        ("../2/state", "1: DOWN"),
        ("../2/gids/0", "fe80:0000:0000:0000:0002:c900:0000:0012"),
        ("../../node_guid", "0002:c900:0000:0010"),
        ("../../device/net/ib0/dev_port", "0"),
        ("../../device/net/ib1/dev_port", "1"),
    ];
    for (name, value) in healthy.iter().chain(changes) {
        write(&root.path().join(PORT), name, value);
    }
    root
}

fn look(directories: &[&Path]) -> Report {
    let mut doctor = Doctor::default();
    (directories.iter()).for_each(|directory| doctor.read_sysfs(directory).unwrap());
    doctor.report()
}

#[test]
fn a_healthy_copy_is_read_from_any_level() {
    let root = host(&[]);
    for level in ["", "sys", "sys/class", "sys/class/infiniband"] {
        let report = look(&[&root.path().join(level)]);
        assert_eq!(causes(&report), [""; 0]);
        assert_eq!((report.ports.len(), report.ports[0].lid), (2, Some(28)));
        assert_eq!(report.ports[0].interfaces, ["ib0"]);
    }
}

#[test]
fn each_fault_of_a_port_is_named() {
    let ethernet = "../../../mlx5_0/ports/1/link_layer";
    let cases: [(&[_], &[_]); 4] = [
        (
            &[("state", "2: INIT"), ("sm_lid", "0x0")],
            &["No subnet manager", "sm_lid is 0"],
        ),
        (
            &[("state", "1: DOWN"), ("phys_state", "2: Polling")],
            &["no link", "DOWN, Polling"],
        ),
        (
            &[("counters/symbol_error", "65535")],
            &["symbol_error 65535", "does not decide"],
        ),
        (&[(ethernet, "Ethernet")], &["mlx5_0 port 1", "-d mlx5_1"]),
    ];
    for (changes, phrases) in cases {
        let report = look(&[host(changes).path()]);
        assert_eq!(report.findings.len(), 1, "{:#?}", causes(&report));
        says(&report.findings[0], phrases);
    }
}

#[test]
fn a_lid_is_a_duplicate_only_under_one_prefix() {
    let (one, twin) = (host(&[]), host(&[("lid", "0x1c")]));
    finding(&look(&[one.path(), twin.path()]), "Duplicate LID 28");
    let (wide, next) = (host(&[("lid_mask_count", "2")]), host(&[("lid", "0x1f")]));
    finding(&look(&[wide.path(), next.path()]), "Duplicate LID 31");
    let other_rail = host(&[("gids/0", "fe80:0:0:1:2:c900:0:21"), ("sm_lid", "0x9")]);
    assert_eq!(causes(&look(&[one.path(), other_rail.path()])), [""; 0]);
    assert_eq!(causes(&look(&[one.path(), one.path()])), [""; 0]);
}

#[test]
fn roce_addresses_come_from_the_gids() {
    let roce = host(&[
        ("link_layer", "Ethernet\n\0\0"),
        ("gids/2", "0000:0000:0000:0000:0000:ffff:c000:0201"),
        ("gid_attrs/ndevs/2", "eth0.7"),
    ]);
    let report = look(&[roce.path(), host(&[]).path()]);
    assert_eq!(format!("{:?}", report.ports[0].addresses), "[192.0.2.1]");
    assert!(report.ports[0].interfaces.contains(&"eth0.7".into()));
    finding(&report, "only Ethernet");
}

#[test]
fn opensm_must_name_a_port_of_the_host() {
    let with = |file, text| {
        let root = host(&[]);
        write(root.path(), file, text);
        look(&[root.path()])
    };
    let conf = "etc/opensm/opensm.conf";
    for fine in [
        "guid 0x0002c90000000011",
        "guid 0x0000000000000000",
        "# guid 0x99",
    ] {
        assert_eq!(causes(&with(conf, fine)), [""; 0]);
    }
    let report = with(conf, "# The port\r\nguid 0x0002c90000000099\r");
    says(
        &report.findings[0],
        &[
            "opensm.conf:2: guid 0x0002c90000000099",
            "0x0002c90000000011",
        ],
    );
    finding(
        &with(conf, "guid 0x0002c90000000010"),
        "a card's and not a port's",
    );
    finding(
        &with("etc/default/opensm", "PORTS=\"0x2c90000000012 0x99\""),
        "0x0000000000000099",
    );
}

#[test]
fn kernel_lnet_is_a_note_until_a_log_says_that_the_port_is_taken() {
    let root = host(&[]);
    write(root.path(), "sys/module/ko2iblnd/parameters/service", "987");
    let report = look(&[root.path()]);
    assert!(report.findings.is_empty() && report.notes[0].contains("holds port 987"));
    let mut doctor = read_all(&["192.0.2.1:987 is in use by another process or by kernel LNet"]);
    doctor.read_sysfs(root.path()).unwrap();
    says(&doctor.report().findings[0], &["ko2iblnd is loaded"]);
}

#[test]
fn a_copy_of_only_the_links_is_refused() {
    let root = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink("../../devices/absent", root.path().join("mlx5_0")).unwrap();
    let refusal = Doctor::default().read_sysfs(root.path()).unwrap_err();
    assert!(refusal.to_string().contains("was not copied"));
}

fn ibstat(guid: u32, lid: u32) -> String {
    format!(
        "CA 'mthca0'\n\tNode GUID: 0x0002c900000000{guid}\n\tPort 1:\n\t\tState: Active\n\
         \t\tPhysical state: LinkUp\n\t\tBase lid: {lid}\n\t\tLMC: 0\n\t\tSM lid: 1\n"
    )
}

#[test]
fn two_rails_may_use_the_same_lids() {
    let card = |name, guid, lid| ibstat(guid, lid).replace("mthca0", name);
    let hosts = |[a, b, c, d]: [u32; 4]| {
        let n1 = card("mlx5_0", 10, a) + &card("mlx5_1", 20, b);
        let n2 = card("mlx5_0", 30, c) + &card("mlx5_1", 40, d);
        read(&format!("n1:\n{n1}n2:\n{n2}"))
    };
    for healthy in [[4, 4, 5, 5], [4, 5, 5, 4]] {
        assert_eq!(causes(&hosts(healthy)), [""; 0]);
    }
    let clash = "LID 4, on mlx5_0 port 1 of n1 and mlx5_0 port 1 of n2.";
    finding(&hosts([4, 4, 4, 5]), clash);
    let (old, new) = (card("mlx4_0", 10, 4), card("mlx5_0", 20, 4));
    finding(&read(&format!("n1:\n{old}n2:\n{new}")), "Duplicate LID 4");
}

#[test]
fn hosts_are_told_apart_in_every_kind_of_paste() {
    let (a, b) = (ibstat(20, 4), ibstat(30, 4));
    let pairs = a.lines().zip(b.lines());
    let pastes = [
        String::from_iter(pairs.map(|(a, b)| format!("n1: {a}\nn2: {b}\n"))),
        format!(
            "---------------\nn1\n---------------\n{a}---------------\nn2\n---------------\n{b}"
        ),
        format!("root@n1:~# ibstat\n{a}[root at n1 ~]# ssh n2 ibstat\n{b}"),
        format!("n1:\n{a}\nand the other\n\n== n2 ==\n{b}"),
    ];
    for paste in pastes {
        finding(
            &read(&paste),
            "on mthca0 port 1 of n1 and mthca0 port 1 of n2",
        );
    }
    finding(
        &read(&format!("{a}{b}")),
        "host 1 in log and mthca0 port 1 of host 2",
    );
    finding(
        &read_all(&[&a, &b]).report(),
        "host 1 in a and mthca0 port 1 of host 1 in b",
    );
}

#[test]
fn a_port_that_is_shown_twice_is_no_duplicate() {
    let devinfo = FAILOVER.split("[root").nth(2).unwrap();
    let report = read(&format!(
        "{}[root{devinfo}> {}",
        ibstat(20, 4),
        ibstat(20, 4)
    ));
    assert_eq!(causes(&report), [""; 0]);
    assert!(matches!(&report.ports[..], [port] if port.host == "node2" && port.mtu == Some(2048)));
}

#[test]
fn ibstatus_and_excerpts_are_read() {
    let ibstatus = "Infiniband device 'mlx4_0' port 2 status:\n\tbase lid:\t 0x0\n\tsm lid:\t\t 0x0\n\
                    \tstate:\t\t 2: INIT\n\tphys state:\t 5: LinkUp\n";
    says(
        &read(ibstatus).findings[0],
        &["mlx4_0 port 2", "sm_lid is 0"],
    );
    for excerpt in [
        "state: PORT_INIT (2)\nsm_lid: 0",
        "State: Initializing\nSM lid: 0",
    ] {
        says(&read(excerpt).findings[0], &["INIT", "sm_lid is 0"]);
    }
}
