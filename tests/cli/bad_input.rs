//! Each mistake gets one line, and the right exit status.

use crate::harness::ulnet;

#[test]
fn bad_usage_exits_with_2() {
    for (line, words) in [
        ("ping 127.0.0.300@o2ib", "127.0.0.300"),
        ("ping 127.0.0.1", "127.0.0.1"),
        ("ping 7@gni", "only o2ib and tcp networks"),
        ("ping", "<NID>"),
        ("selftest --to U0-127.0.0.1@o2ib", "U0"),
        ("selftest --size 4Q", "not a size like 4096"),
        ("selftest --size -1", "not a size like 4096"),
        ("selftest --size 8-4", "smaller end"),
        ("selftest --size 99999999999999999999", "too large"),
        ("selftest --test write --size 0", "multiples of 8"),
        ("selftest --test read --size 4097", "multiples of 8"),
        ("selftest --test write --size 2M", "to 1 MiB"),
        ("selftest --test stream --size 1G", "at most 256 MiB"),
        (
            "selftest --test stream --size 64M --concurrency 64",
            "1 GiB",
        ),
        ("selftest --test fly", "pingpong"),
        ("selftest --check most", "simple"),
        ("selftest --concurrency 0", "1024"),
        ("selftest --concurrency 1025", "1024"),
        ("selftest --seconds 0", "0.001 to 86400 seconds"),
        ("selftest --seconds nan", "0.001 to 86400 seconds"),
        ("selftest --timeout 1e99", "0.001 to 86400 seconds"),
        ("selftest --fabric udp", "verbs"),
        ("selftest --fabric tcp --to 127.0.0.1@o2ib", "not on that"),
        ("selftest --fabric verbs --to 127.0.0.1@o2ib", "use shm"),
        ("selftest --cpus 0,1,2", "two CPUs"),
        ("selftest --cpus 0,1 --to 127.0.0.1@o2ib", "serve --cpu"),
        ("selftest --set peer_credits", "NAME=VALUE"),
        ("selftest --set credit=8", "is not one of"),
        ("selftest --set retry_count=8", "must be 0 to 7"),
        ("selftest --sizes 8", "--size"),
        (
            "serve --nid 127.0.0.1@o2ib 127.0.0.1@o2ib --port 0",
            "already has",
        ),
        ("serve --allow 127.0.0.[9@o2ib", "127.0.0.[9"),
        ("serve --port 65536", "65535"),
        ("fly", "fly"),
    ] {
        let outcome = ulnet(line);
        outcome.assert_one_line(2, words);
        assert_eq!(outcome.stdout, "", "{line}");
    }
}

#[test]
fn what_this_host_lacks_exits_with_1() {
    for (line, words) in [
        // Either the library or the device is missing. This only tries to bind.
        ("serve --nid 192.0.2.1@o2ib", "rdma"),
        ("serve --port 0 --cpu 99999", "cannot run on CPU 99999"),
        ("selftest --cpus 99999", "cannot run on CPU 99999"),
        ("selftest --cpus 0,99999", "server: cannot run on CPU 99999"),
        ("selftest --test read --set memory_limit=2M", "memory_limit"),
        // Only the server runs out, since it rounds its buffers up to a power of two.
        (
            "selftest --test read --size 520K --concurrency 1 --set memory_limit=1M",
            "; it is refusing requests from",
        ),
    ] {
        ulnet(line).assert_one_line(1, words);
    }
}

#[test]
fn verbs_without_a_device_does_not_fall_back() {
    if std::fs::read_dir("/sys/class/infiniband").is_ok_and(|devices| devices.count() > 0) {
        return eprintln!("SKIPPED: this host has an RDMA device");
    }
    let outcome = ulnet("selftest --fabric verbs");
    outcome.assert_one_line(1, "found no address of this host on an RDMA device");
    assert_eq!(outcome.stdout, "");
}
