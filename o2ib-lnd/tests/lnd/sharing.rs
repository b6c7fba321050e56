//! Processes that share an address, of which only one may talk to a kernel.

use ulnet_core::{ErrorKind, ProcessId};
use ulnet_fabric::Fabric;
use ulnet_o2ib::wire::Reason;
use ulnet_testkit::scripted::{KERNEL_PARAMS, Scripted};

use crate::connecting::{deliver, put, reject};
use crate::host::{Host, PORT, fresh_nid};

fn process_with_a_rival() -> Host {
    let host = Host::at(ProcessId::user(fresh_nid(), 4000), 1, &[]);
    host.faults.get().rival = true;
    host
}

/// Returns once the kernel has rejected a request that it could not have acted on.
fn probe_a_kernel(host: &mut Host) -> Scripted {
    let mut kernel = Scripted::new(fresh_nid(), PORT, host.id().nid());
    put(host, kernel.id());
    let (request, envelope, _) = kernel.hear_request(&mut || host.turn());
    assert!(![0, kernel.envelope.source_incarnation].contains(&envelope.target_incarnation));
    (kernel.fabric).reject(request, &reject(Reason::STALE, KERNEL_PARAMS));
    kernel
}

#[test]
fn a_second_process_leaves_a_kernel_alone_and_says_what_to_do() {
    let mut host = process_with_a_rival();
    let mut kernel = probe_a_kernel(&mut host);
    let (text, _) = host.failure(ErrorKind::Unavailable);
    assert!(text.contains("ulnet ctl ping"), "{text}");
    assert!(kernel.poll().is_none());
}

#[test]
fn a_rival_that_has_gone_meanwhile_is_no_obstacle() {
    let mut host = process_with_a_rival();
    let mut kernel = probe_a_kernel(&mut host);
    host.faults.get().rival = false;
    let (_, envelope, _) = kernel.hear_request(&mut || host.turn());
    assert_eq!(envelope, kernel.envelope.reversed());
}

#[test]
fn a_second_process_still_reaches_a_ulnet_node() {
    deliver(&mut process_with_a_rival(), &mut Host::new(&[]));
}

#[test]
fn the_owner_of_a_nid_and_a_lone_process_connect_at_once() {
    let (owner, lone) = (Host::new(&[]), process_with_a_rival());
    owner.faults.get().rival = true;
    lone.faults.get().rival = false;
    for mut host in [owner, lone] {
        let mut kernel = Scripted::new(fresh_nid(), PORT, host.id().nid());
        put(&mut host, kernel.id());
        let (_, envelope, _) = kernel.hear_request(&mut || host.turn());
        assert_eq!(envelope.target_incarnation, 0);
    }
}

#[test]
fn an_unprivileged_port_is_rejected_only_on_request() {
    for (required, unprivileged) in [(0, true), (1, false), (1, true)] {
        let mut host = Host::new(&[("require_privileged_port", required)]);
        host.faults.get().unprivileged_peers = unprivileged;
        let mut kernel = Scripted::new(fresh_nid(), PORT, host.id().nid());
        let answer = kernel.connect(PORT, KERNEL_PARAMS, &mut || host.turn());
        let expected = (required == 1 && unprivileged).then_some(Reason::FATAL);
        assert_eq!(answer.err().map(|rejection| rejection.reason), expected);
    }
}
