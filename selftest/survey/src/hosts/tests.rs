use std::time::{Duration, Instant};

use super::*;

fn names(list: &str) -> Result<String, String> {
    let group: Group = list.parse()?;
    let names = group.members().iter().map(ToString::to_string);
    Ok(names.collect::<Vec<_>>().join(" "))
}

fn names_in_file(bytes: impl AsRef<[u8]>) -> Result<String, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("rack [1], left");
    std::fs::write(&path, bytes).unwrap();
    names(path.to_str().unwrap())
}

#[track_caller]
fn assert_refused(outcome: Result<String, String>, cause: &str) {
    let error = outcome.expect_err(cause);
    assert!(error.contains(cause), "{error}");
}

#[test]
fn lists_expand_in_order() {
    for (list, expected) in [
        ("c1", "c1"),
        ("b, a c,", "b a c"),
        ("c[08-11]", "c08 c09 c10 c11"),
        ("c[9-10]", "c9 c10"),
        (
            "c[3,1-2]-ib.example",
            "c3-ib.example c1-ib.example c2-ib.example",
        ),
        ("r[1-2]n[1,5]", "r1n1 r1n5 r2n1 r2n5"),
        ("c[1-6/2]", "c1 c3 c5"),
        (
            "192.0.2.[1-2],2001:db8::1",
            "192.0.2.1 192.0.2.2 2001:db8::1",
        ),
    ] {
        assert_eq!(names(list).as_deref(), Ok(expected));
    }
}

#[test]
fn a_nid_is_a_running_node_and_a_user_is_not() {
    let group: Group = "root@c1,192.0.2.1@o2ib1,U4000-192.0.2.2@tcp"
        .parse()
        .unwrap();
    let [
        Member::Host(host),
        Member::Running(first),
        Member::Running(second),
    ] = group.members()
    else {
        panic!("{group:?}");
    };
    assert_eq!((host.user(), host.name()), (Some("root"), "c1"));
    assert_eq!(*first, "192.0.2.1@o2ib1".parse().unwrap());
    assert_eq!(*second, "U4000-192.0.2.2@tcp".parse().unwrap());
    for mistyped in ["192.0.2.1@o2ob", "192.0.2@o2ib", "c1@o2ib"] {
        assert!(names(mistyped).is_err(), "{mistyped}");
    }
}

#[test]
fn bad_lists_are_refused_with_their_cause() {
    for (list, cause) in [
        ("", "empty"),
        (" , ", "empty"),
        ("c[1-4", "lacks a ']'"),
        ("c1-4]", "stray ']'"),
        ("c[[1]]", "stray '['"),
        ("c[]", "not a number or a range"),
        ("c[1-]", "not a number or a range"),
        ("c[a-c]", "not a number or a range"),
        ("c[1-4/0]", "not a number or a range"),
        ("c[4-1]", "backwards"),
        ("c[001-64]", "not padded alike"),
        ("c[1-3],c2", "c2 is named twice"),
        ("c1,root@C1", "C1 is named twice"),
        ("192.0.2.1@tcp,192.0.2.1@tcp0", "named twice"),
        (
            "^/nonexistent/hosts",
            "cannot read hosts from /nonexistent/hosts",
        ),
    ] {
        assert_refused(names(list), cause);
    }
}

#[test]
fn a_name_cannot_be_an_option_or_a_command() {
    for name in [
        "-v", "-l@c1", "a;b", "$(id)", "`id`", "a'b", "a|b", "<b>", "a\u{1b}", "@c1", "c1@",
    ] {
        assert_refused(names(name), "is not HOST or USER@HOST");
    }
}

#[test]
fn limits_are_applied_before_a_list_is_expanded() {
    let largest: Group = format!("c[1-{MAX_MEMBERS}]").parse().unwrap();
    assert_eq!(largest.members().len(), MAX_MEMBERS);
    let began = Instant::now();
    for list in [
        "c[0-16384]",
        "c[1-16384],d",
        "c[1-9999999999999]",
        "a[1-999]b[1-999]c[1-999]",
    ] {
        assert_refused(names(list), "more than 16384 hosts");
    }
    assert_refused(names(&"c[1]".repeat(100_000)), "too long");
    assert_refused(names(&"c".repeat(254)), "1 to 253");
    assert!(began.elapsed() < Duration::from_secs(30));
}

#[test]
fn a_file_is_read_however_it_was_saved() {
    for bytes in [
        &b"c1\nc[2-3]\n"[..],
        b"\xef\xbb\xbfc1\r\nc2\r\nc3",
        b"c1\rc2\rc3\r",
        b"# caf\xe9\n\n\tc1 # first\nc2, c3  \n",
        b"c[1, 2-3]\n",
    ] {
        assert_eq!(names_in_file(bytes).as_deref(), Ok("c1 c2 c3"));
    }
}

#[test]
fn the_host_files_of_launchers_and_schedulers_are_read() {
    for text in [
        "c01 slots=4\nc02 slots=4\n",
        "c01 slots = 4 max_slots=8 # Open MPI\nc02\tcpu=2\n",
        "c01:4 binding=user:0,1\nc02:4 ifhn=c02-ib\n",
        "c01:4:mlx5_0\nc02:4:mlx5_0\n",
        "c01\nc01\nc02\nC01\nc02\n",
        "c01 np=4 bigmem gpus=2\nc02 np=4\n",
        "c01*4,c02*2\nc[01-02]\n",
        "c01 4\nc02 4\n",
        &"c01\nc02\n".repeat(MAX_MEMBERS),
    ] {
        assert_eq!(names_in_file(text).as_deref(), Ok("c01 c02"), "{text}");
    }
    let addresses = "2001:db8::1 2001:0:0:0:0:0:0:1 ::1";
    let text = addresses.replace(' ', " slots=2\n");
    assert_eq!(names_in_file(text).as_deref(), Ok(addresses));

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "c01:2 user=ann\nlocalhost@tcp\n").unwrap();
    let group = Group::resolve(file.path().to_str().unwrap()).unwrap();
    let expected = ["ann@c01", "127.0.0.1@tcp"].map(|name| name.parse().unwrap());
    assert_eq!(group.members(), expected);
}

#[test]
fn a_file_can_be_one_item_of_a_list() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    std::io::Write::write_all(&mut file, b"c2\n").unwrap();
    let path = file.path().display();
    assert_eq!(names(&format!("c1,^{path},c3")).as_deref(), Ok("c1 c2 c3"));
    assert_refused(names(&format!("c2,{path}")), "c2 is named twice");
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    assert_refused(names_in_file("c1\r\nc[2\r\n"), "left:2: ");
    assert_refused(names_in_file("192.0.2.1 c1\n"), "\"c1\" is neither");
    assert_refused(names_in_file("c1 4 c2 4\n"), "commas between hosts");
    assert_refused(names_in_file("c1 slots=4 c2\n"), "commas between hosts");
    assert_refused(names_in_file("c1 port=2222\n"), "--ssh");
    assert_refused(names_in_file("a@c1\nb@c1\n"), "named twice");
    assert_refused(names_in_file("c[1-16384]\nd\n"), ":2: this makes more");
    assert_refused(names_in_file("# none\n"), "names no host");
    assert_refused(names_in_file(b"c\x001\x00"), "UTF-16");
    assert_refused(names("/dev/zero"), "larger than 8 MiB");
}

#[test]
fn random_lists_give_members_or_an_error() {
    let pieces = [
        "c", "0", "1", "99", "[", "]", "-", ",", " ", "@", "tcp", ".", "é", ":",
    ];
    let mut random = fastrand::Rng::with_seed(8);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let length = random.usize(..10);
        let list: String = (0..length)
            .map(|_| *random.choice(&pieces).unwrap())
            .collect();
        if let Ok(expanded) = names(&list) {
            assert_eq!(names(&expanded).as_ref(), Ok(&expanded), "{list}");
            accepted += 1;
        }
    }
    assert!(accepted > 500, "{accepted}");
}

#[test]
fn folded_names_expand_to_the_same_hosts() {
    for list in ["n[1-4,7]", "c[08-11],oss1", "n[9-10]", "login"] {
        let all = names(list).unwrap();
        assert_eq!(fold(all.split(' ')), list);
    }
}

fn switches(text: &str) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let (topology, hosts) = (
        Topology::read(file.path())?,
        "n1,N3.example,n9".parse::<Group>()?,
    );
    let switch = |host| topology.switch_of(host).unwrap_or("-");
    Ok(Vec::from_iter(hosts.members().iter().map(switch)).join(" "))
}

#[test]
fn a_topology_is_read_as_slurm_has_it() {
    let text = "\u{feff}# Leaves\r\nSwitchName=a Nodes=n[1-2] LinkSpeed=100\r\n\
        switchname=b \\\r\n\tnodes=\"n[3-4]\"\r\nSwitchName=core Switches=a,b";
    assert_eq!(switches(text).unwrap(), "a b -");
    assert_refused(
        switches("Nodes=n1"),
        ":1: the line has Nodes and no SwitchName",
    );
    assert_refused(switches("\nleaf n1"), ":2: \"leaf\" is not KEY=VALUE");
    assert_refused(switches("# nothing"), "has no line like");
}
