//! Messages as the releases word them, and messages that are no fault.

use ulnet_doctor::printable;

use crate::*;

/// A message about `%`, and its event.
#[rustfmt::skip]
const MESSAGES: &[(&str, &str)] = &[
    ("RDMA has too many fragments for peer_ni % (256), src idx/frags: 255/256 dst idx/frags: 256/257: rc = -90", "RDMA has too many fragments"),
    ("Can't setup rdma for PUT to %: rc = -90", "cannot set up an RDMA (-90: EMSGSIZE)"),
    ("Can't setup GET sink for %: -12", "cannot map memory (-12: ENOMEM)"),
    ("Can't setup PUT sink for %: rc = -22", "cannot map memory (-22: EINVAL)"),
    ("%: ADDR ERROR -110 cm_id 00000000deadbeef", "address not resolved (-110: ETIMEDOUT)"),
    ("Can't resolve addr for %: -19", "address not resolved (-19: ENODEV)"),
    ("Can't resolve address for %: -101", "address not resolved (-101: Network is unreachable)"),
    ("%: ROUTE ERROR -22", "route not resolved (-22: EINVAL)"),
    ("%: UNREACHABLE -110", "connect not answered (-110: ETIMEDOUT)"),
    ("Timed out for RDMA connect request with % (12s), aborting", "connect not answered"),
    ("% rejected: no listener at 987", "no listener"),
    ("% rejected: o2iblnd no resources", "connect rejected (reject reason 2: no resources for a connection)"),
    ("% rejected: incompatible message queue depth 8, 63", "connect rejected (reject reason 7: another queue depth is needed)"),
    ("% rejected: o2iblnd reason 8", "connect rejected (reject reason 8: unknown service)"),
    ("%: don't reconnect (can't negotiate max frags), 12, 12, msg_size: 4096, queue_depth: 8/8, max_frags: 257/256", "connect rejected (reject reason 6: another max_frags is needed)"),
    ("% rejected: reason 10, size 148", "connect rejected (CM reason 10: the peer still knows an earlier connection)"),
    ("Can't accept conn from %, queue depth too large: 32 (<=8 wanted)", "refused a peer's parameters (reject reason 7: another queue depth is needed)"),
    ("Can't accept %(version 12): incompatible max_frags 32 (256 wanted)", "refused a peer's parameters (reject reason 6: another max_frags is needed)"),
    ("Can't accept conn from % on NA (ib0:0:192.0.2.1): bad dst nid 192.0.2.1@o2ib7", "refused a connect to another NID"),
    ("Deleting messages for %: connection failed", "messages dropped while connecting"),
    ("Timed out tx for %: 3 seconds", "messages dropped while connecting"),
    ("Tx -> % cookie 0x1f sending 1 waiting 0: failed 13", "work request failed (status 13: receiver not ready, retries exceeded)"),
    ("Closing conn 00000000deadbeef to %: error -110(waiting)", "connection closed (-110: ETIMEDOUT)"),
    ("Error -71 unpacking rx from %", "bad message"),
    ("Fatal device error for NI %", "interface down"),
    ("11b-b: Connection to % at host 192.0.2.9:988 was refused: check that Lustre is running on that node.", "no listener"),
    ("Connection to % at host 192.0.2.9 on port 988 took too long: that node may be hung", "connect not answered"),
    ("A connection with 12345-% (192.0.2.9:1023) timed out; the network or node may be down.", "peer silent"),
    ("No route to 12345-% via <?> (all routers down)", "no LNet route"),
    ("route to tcp1 through % has gone from up to down", "router down"),
    ("peer NI (%) recovery failed with -113", "interface in recovery (-113: EHOSTUNREACH)"),
    ("1 peer NIs in recovery (showing 1): %", "interface in recovery"),
    ("fs-OST0000: Bulk IO write error with 5e0c (at %), client will retry: rc = -110", "transfer failed (-110: ETIMEDOUT)"),
    ("@@@ Request sent has timed out for slow reply: [sent 1709633472/real 1709633472]  req@ffff8800 x17/t0(0) o400->fs-OST0003-osc-ffff8800@%:28/4 lens 224/224", "request timed out"),
    ("fs-OST0000: haven't heard from client 5e0c (at %) in 227 seconds. I think it's dead", "eviction"),
];

#[test]
fn each_wording_gives_its_event_and_a_finding() {
    let nids = [
        "192.0.2.9@o2ib",
        "192.0.2.9@tcp12",
        "2001:db8::9@o2ib1",
        "9@gni",
    ];
    for (message, event) in MESSAGES {
        for nid in nids {
            let line = format!("LNetError: 7:0:(a.c:1:f()) {}", message.replace('%', nid));
            let report = read(&line);
            assert_eq!(events(&report), [format!("{nid}: {event} x1")], "{line}");
            says(&report.findings[0], &[nid, &printable(&line)]);
        }
    }
}

#[test]
fn a_host_has_either_kind_of_address() {
    let messages = [
        "2024-03-05T10:11:12.000001Z  WARN rejected a connection from %: it is not allowed",
        "LNetError: 120-3: Refusing connection from % for 192.0.2.1@tcp1: No matching NI",
        "LNetError: 7:0:(a.c:1:f()) Error -104 reading HELLO from %",
    ];
    for message in messages {
        for address in ["192.0.2.9", "2001:db8::9", "fd00::a", "::1"] {
            let line = message.replace('%', address);
            let peers = Vec::from_iter(read(&line).peers.into_iter().map(|one| one.peer));
            assert_eq!(peers, [format!("host {address}")], "{line}");
        }
    }
}

#[test]
fn a_healthy_or_unrelated_log_has_no_finding() {
    let log = "\
[    1.0] LNet: Added LNI 192.0.2.1@o2ib [8/256/0/180]
[    2.0] Lustre: fs-OST0000: Connection restored to 5e0c (at 192.0.2.9@o2ib)
[    2.0] Lustre: Skipped 3 previous similar messages
[    3.0] LNet: 7:0:(a.c:1:f()) 192.0.2.9@o2ib: reconnect (conn race), 12, 12, msg_size: 4096
[    3.0] LNet: 7:0:(a.c:1:f()) 192.0.2.9@o2ib: REJECTED 28
[    4.0] LNet: 7:0:(a.c:1:f()) Rx from 192.0.2.9@o2ib failed: 5
[    4.0] LNet: 7:0:(a.c:1:f()) event type 2, status 0, desc 00000000deadbeef
[    5.0] usb 1-1: completion status -71
Mar  5 10:00:00 a ssh[1]: Connection to gateway was lost: No route to host
Mar  5 10:00:00 a kernel: LNet: Added LNI 192.0.2.1@tcp [8/256/0/180]
Mar  5 10:00:00 a pgpool[1]: Errors during initialization, entering standby state
Mar 05 10:00:00 000001 [CF409740] 0x80 -> Entering DISCOVERING state
Mar 05 10:00:00 000002 [CF409740] 0x02 -> do_sweep: Entering heavy sweep with flags: force 1
Mar 05 10:00:00 000003 [CF409740] 0x80 -> Entering MASTER state
Mar 05 10:00:00 000004 [CF409740] 0x02 -> SUBNET UP
Mar  5 10:00:00 a app[1]: No route to host for 192.0.2.9@tcp; will modify QP to RTR
State: down
port: 1
";
    assert_eq!(causes(&read(log)), [""; 0]);
    let unfinished = log.split("Mar 05 10:00:00 000003").next().unwrap();
    assert!(!finding(&read(unfinished), "has not brought the subnet up").decided);
    finding(&read_all(&[unfinished, log]).report(), ": a ends while");
    assert_eq!(read("").notes, ["log is empty."]);
}

#[test]
fn a_line_of_ulnet_counts_once_and_with_what_it_folded() {
    let log = "\
WARN cannot connect to %: cannot reach it (the last of 40 similar lines) topic=connect peer=% stage=route folded=40
WARN lost the connection to %: the connection broke: transport retry counter exceeded (status 12, vendor code 0x81): x topic=connection peer=% stage=transfer
WARN the route to tcp1 through % is down: no answer topic=route peer=% stage=silent
WARN 192.0.2.1@tcp is down: the link of eth0 is down topic=link
DEBUG lost the connection to %: the peer closed the connection topic=connection peer=% stage=transfer";
    let dated = |line| format!("2024-03-05T10:11:12.000001Z  {line}\n");
    let log = String::from_iter(log.replace('%', "U4000-192.0.2.9@o2ib").lines().map(dated));
    let expected = [
        "192.0.2.9@o2ib: route not resolved x40",
        "192.0.2.9@o2ib: work request failed (status 12: retries exceeded) x1",
        "192.0.2.9@o2ib: router down x1",
        "192.0.2.1@tcp: interface down x1",
    ];
    assert_eq!(events(&read(&log)), expected);
}
