use super::cluster::Cluster;
use crate::harness::ulnet;

#[test]
fn without_a_daemon_one_line_says_to_start_one() {
    let outcome = ulnet("lst show_session");
    assert_eq!(
        (outcome.code, outcome.stderr.lines().count()),
        (Some(255), 1)
    );
    assert!(
        outcome.stderr.contains("start one with `ulnet serve`"),
        "{outcome:?}"
    );
}

#[test]
fn each_mistake_gets_one_line_and_changes_nothing() {
    let cluster = Cluster::start(1);
    cluster.fails("list_group", 255, "No session exists");
    cluster.ok("new_session s; add_group g N.1@o2ib");
    for (words, complaint) in [
        ("fly", "'fly'"),
        ("new_session t", "already exists"),
        ("new_session -f --timeout 0", "--timeout"),
        (
            "new_session -f a-name-of-more-than-thirty-one-bytes",
            "1 to 31 bytes",
        ),
        ("add_group", "<NAME>"),
        ("add_group h", "<IDS>"),
        ("add_group h 0@lo", "does not name one node"),
        ("del_group h", "Can't find group h in current session"),
        ("update_group g", "--refresh"),
        ("update_group g --clean all", "invalid"),
        ("update_group g --re", "--re"),
        ("update_group g -r N.[3-1]@o2ib", "LOW below HIGH"),
        ("ping", "--session"),
        ("ping -b b", "batch b"),
        ("ping -n ::1@tcp", "no room for an IPv6 NID"),
        ("add_batch batch", "already exists"),
        ("add_test -f g ping", "--to"),
        ("add_test -f g -t h ping", "group h"),
        ("add_test -f g -t g pong", "ping or brw"),
        ("add_test -f g -t g -l 0 ping", "--loop"),
        ("add_test -f g -t g -c 1025 ping", "1 to 1024"),
        ("add_test -f g -t g -d 1 ping", "like 1:4"),
        ("add_test -f g -t g -d 0:1 ping", "at least 1"),
        ("add_test -f g -t g -d 1:2 ping", "needs 2 servers"),
        ("add_test -f g -t g brw size=0", "multiples of 8"),
        ("add_test -f g -t g brw size=1001", "multiples of 8"),
        ("add_test -f g -t g brw size=1025k", "1 MiB"),
        ("add_test -f g -t g brw off=4", "multiple of 8"),
        ("add_test -f g -t g brw check=none", "check=simple"),
        ("run b", "batch b"),
        ("stop b", "batch b"),
        ("query -t 1", "test 1 of batch"),
        ("list_batch batch -t 1", "test 1 of batch"),
        ("stat", "<GROUP|IDS>"),
        ("stat h", "group h"),
        ("stat ::1@tcp", "no room for an IPv6 NID"),
        ("stat g --delay 0", "--delay"),
        ("stat g --count -2", "--count"),
        ("show_error 1.2.3@o2ib", "not a NID"),
    ] {
        let outcome = cluster.fails(words, 255, complaint);
        assert!(
            outcome.stdout.is_empty() && outcome.stderr.lines().count() == 1,
            "{outcome:?}"
        );
    }
    cluster.fails("add_group h N.[1@o2ib", 255, "Ignore invalid id list");
    cluster.fails("list_group h", 0, "Can't find group h");
    for (key, complaint) in [
        ("8", "Unmatched session key"),
        ("x", "LST_SESSION"),
        ("", "LST_SESSION"),
    ] {
        let outcome = cluster.finish(cluster.command("end_session").env("LST_SESSION", key));
        assert!(
            outcome.code == Some(255) && outcome.stderr.contains(complaint),
            "{outcome:?}"
        );
    }
    assert_eq!(cluster.ok("list_group"), "1) g\nTotal 1 groups\n");
    assert!(
        cluster
            .ok("list_batch batch")
            .starts_with("Batch: batch Tests: 0 ")
    );
    cluster.fails(
        "add_group h N.[1@o2ib N.1@o2ib",
        0,
        "Ignore invalid id list",
    );
}
