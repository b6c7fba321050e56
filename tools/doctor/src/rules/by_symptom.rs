//! Findings that follow from one kind of message.

use super::ports::{has_wrong_card, may_be_wrong_card};
use super::quotes::{peers, related};
use crate::Finding;
use crate::Severity::{self, Error, Notice, Warning};
use crate::host::Hosts;
use crate::log::{Logs, Symptom, Symptom::*};

struct Rule {
    symptom: Symptom,
    /// Quoted too, if they are about the same peers.
    along: &'static [Symptom],
    severity: Severity,
    /// `{}` stands for the peers.
    cause: &'static str,
    /// What the evidence does not decide, if anything.
    question: &'static str,
    advice: &'static str,
}

impl Rule {
    fn finding(&self, peers: &str) -> Finding {
        let finding = Finding::new(self.severity, self.cause.replace("{}", peers), self.advice);
        match self.question {
            "" => finding,
            question => finding.undecided(question),
        }
    }
}

pub(super) fn findings(logs: &Logs, hosts: &Hosts) -> Vec<Finding> {
    let finding = |rule: &Rule| {
        let mut tallies = logs.of(&[rule.symptom]);
        match rule.symptom {
            // Each of these has a finding that says more.
            RdmaSetup => tallies.retain(|tally| tally.code != Some(-90)),
            Rtr | Completion if has_wrong_card(hosts) => {
                tallies.retain(|tally| !may_be_wrong_card(tally));
            }
            CannotBind if !logs.of(&[UnknownGuid]).is_empty() => return None,
            RejectedByCm if !logs.of(&[Rejected, NoListener, Renegotiated]).is_empty() => {
                tallies.retain(|tally| !matches!(tally.code, Some(8 | 28)));
            }
            _ => {}
        }
        tallies.first()?;
        let finding = rule.finding(&peers(&tallies));
        tallies.extend(related(logs, &tallies, rule.along));
        let holders = (hosts.kernel_lnet.iter()).filter(|_| rule.symptom == PortInUse);
        Some(finding.citing(logs, &tallies).quoting(holders.cloned()))
    };
    all().filter_map(finding).collect()
}

/// The finding for a symptom that was seen at first hand.
pub(crate) fn about_peer(symptom: Symptom, peer: &str) -> Option<Finding> {
    Some(all().find(|rule| rule.symptom == symptom)?.finding(peer))
}

fn all() -> impl Iterator<Item = &'static Rule> {
    [MANAGER, LOCAL, CONNECTING, CONNECTED]
        .into_iter()
        .flatten()
}

macro_rules! rules {
    ($($symptom:ident [$($along:ident),*] $severity:ident $cause:literal $question:literal $advice:literal;)*) => {
        &[$(Rule {
            symptom: $symptom,
            along: &[$($along),*],
            severity: $severity,
            cause: $cause,
            question: $question,
            advice: $advice,
        }),*]
    };
}

const MANAGER: &[Rule] = rules! {
    UnknownGuid [CannotBind] Error
    "OpenSM is told to use {}, which its host does not have, so it did not start."
    ""
    "Set `guid` in opensm.conf, or -g in its service, to a port GUID that `ibstat -p` prints there.";

    CannotBind [] Error
    "OpenSM could not take its port, so it did not start."
    "whether another OpenSM has the port, or ib_umad is not loaded"
    "Look for a running opensm, and for /dev/infiniband/umad0.";

    ManagerPortDown [] Error
    "The subnet manager's own port was down, so it could manage nothing."
    ""
    "Check that port with `ibstat`, its cable, and that `guid` in opensm.conf names the cabled port.";

    DuplicateGuid [] Error
    "The subnet manager found one GUID in two places."
    "whether two devices have one GUID, or a cable was moved during a sweep"
    "The lines after it name both ports. If it comes again, give one device a new GUID.";

    LinkErrors [] Warning
    "Ports report more link errors or stalls than their thresholds allow, at {}."
    "which end or cable is at fault"
    "Run `ibqueryerrors` twice, and swap the cable of the link whose counters grow.";

    NoRoots [] Warning
    "OpenSM found no root switches, so it routes with its fallback engine in place of UPDN. That \
     can allow credit loops, which stall traffic under load."
    "whether that did any harm"
    "List the spine switches in a root_guid_file, and check the routes with `ibdiagnet -r`.";

    MadTimeout [] Warning
    "A switch or card did not answer the subnet manager."
    "whether it was going down, is hung, or has another M_Key"
    "The path in the lines around it names the device; try it with `smpquery -D nodeinfo PATH`.";

    BadMad [] Notice
    "A switch or card refused a request of the subnet manager."
    "whether that matters: older firmware refuses optional attributes"
    "The line after it names the attribute and the path. Compare that device's firmware with others'.";
};

const LOCAL: &[Rule] = rules! {
    InterfaceDown [InterfaceUp] Error
    "A local port or card went down: {}."
    "whether the cable, the switch or the card is the cause"
    "Run `ulnet doctor` on that host for the port's state and counters, and read its `dmesg`.";

    NoDevice [] Error
    "An o2ib network was given an interface or address that is down, or on no RDMA device."
    ""
    "Run `ulnet doctor` on that host to see which card serves which address, and use one of those.";

    Memlock [] Error
    "The process may not pin as much memory as RDMA needs."
    ""
    "Raise the limit: `ulimit -l unlimited`, or LimitMEMLOCK=infinity in its systemd unit.";

    PortInUse [] Error
    "LNet's port is held, by kernel LNet or by another process, so a second node cannot listen on it."
    ""
    "Find the holder with `lnetctl net show`, `rdma resource show cm_id` or `ss -ltnp`. Stop it, or \
     use another address or port.";

    QueuePair [] Error
    "A queue pair could not be created, so no connection could."
    "whether memory was short, or the queue is larger than the card allows"
    "Compare send_wr with max_qp_wr in `ibv_devinfo -v`; lower peer_credits and concurrent_sends.";

    Mapping [] Error
    "Memory could not be mapped for a transfer with {}."
    "whether the pool ran out, or the pages have gaps that the card cannot map"
    "Check fmr_pool_size and use_fastreg_gaps of ko2iblnd, and the host's free memory.";

    RdmaSetup [] Error
    "An RDMA to {} could not be set up, so its side waits for a timeout."
    "why"
    "Read the line before it in the same log, and compare both sides' ko2iblnd options.";

    Rtr [] Error
    "A program could not connect a queue pair (RTR). Most often it took the host's first card, and \
     that is on another kind of link than the peer's: Ethernet against InfiniBand."
    "whether it is the wrong card, or a wrong GID index or MTU"
    "Give `ibv_devinfo` of both hosts to `ulnet doctor --log`, and name the card in the program.";
};

const CONNECTING: &[Rule] = rules! {
    Address [NotConnected] Error
    "Connecting to {} failed at the address stage: ARP over the RDMA interface found nobody."
    "whether the peer is down, the address is wrong, or IPoIB has no subnet manager"
    "Check the address, `ping` it, and run `ulnet doctor` on both hosts for their ports' states.";

    Route [NotConnected] Error
    "Connecting to {} failed at the route stage: the address is known, but the subnet manager gave \
     no path to it. Connections that exist are not affected."
    "whether the subnet manager is absent or busy, or has no path between these ports"
    "Check with `sminfo` that a master answers, read its log, and compare the ports' partitions.";

    Unreachable [NotConnected] Error
    "Connecting to {} failed at the connect stage: the request was not answered."
    "whether the peer is down or hung, or the path or a firewall drops the request"
    "Check that the host is up and its port active, with `ulnet doctor` there, and any firewall.";

    NoListener [NotConnected] Error
    "Nothing listens at {}: the host answers, but LNet is not up there, or is on another port."
    ""
    "Start LNet (`lnetctl net show` lists its NIDs) or `ulnet serve` there, and check that both \
     sides have the same `service` or `accept_port`.";

    Rejected [Mismatch, NotConnected] Error
    "The connection was rejected by {}."
    ""
    "The peer's log has its reason. Check that it has exactly that NID and allows this one, and \
     compare peer_credits and map_on_demand: before 2.8 they must be equal on both sides.";

    RejectedByCm [NotConnected] Warning
    "The connection was rejected by {}, with no reason from LNet."
    "whether the peer was restarting, or refuses this host"
    "Read the peer's log at the same time, and try again with `ulnet doctor --to NID`.";

    Handshake [] Error
    "Connecting to {} failed at the handshake: it took the connection, and then did not agree."
    "whether it lacks that NID, refuses this host, or is not LNet"
    "Read the peer's log, and compare the NID, network number included, with `lctl list_nids` there.";

    WrongNid [] Error
    "A connect from {} asked for a NID that this host does not have."
    ""
    "Compare the NID that it uses, network number included, with `lctl list_nids` here.";

    Unprivileged [] Error
    "A connect was refused because it came from a port above 1023."
    ""
    "Give the sender CAP_NET_BIND_SERVICE, or set require_privileged_port=0 (o2ib) or accept=all (tcp).";

    Refused [] Warning
    "ulnet refused connections from {}."
    ""
    "The line has the reason. Check the NID that the peer uses, and --allow.";

    Mismatch [] Notice
    "The queue depth or max_frags that {} asked for was refused. From Lustre 2.8 a peer then tries \
     again with the values that it is told, and older ones fail."
    "whether it then connected"
    "Ping it. To end the messages, set the same peer_credits and map_on_demand on both sides.";
};

const CONNECTED: &[Rule] = rules! {
    NoRoute [RouterDown] Error
    "LNet has no usable route to {}."
    "whether none is configured, or all its routers are down"
    "See `lnetctl route show -v`, and follow the way with `ulnet ping --trace NID`.";

    Corrupt [] Error
    "Messages from {} were damaged, or broke the protocol."
    "whether a card, memory or software is at fault"
    "Run `ulnet selftest --to NID --check full`, and read both ports' error counters.";

    Completion [Flushed] Error
    "The card failed a work request to {}, which ends the connection."
    "whether the peer or the path is at fault, or, if it never worked, the wrong card was chosen"
    "See whether the peer was up. Run `ulnet doctor` on both hosts, and compare their link layers, \
     MTUs and error counters.";

    RouterDown [RouterUp] Warning
    "Routes through {} went down."
    "whether the router, or its link to either side, failed"
    "Run `ulnet ping --trace` to a NID behind it, and `lnetctl net show` on the router.";

    Recovering [] Warning
    "LNet lowered the health of {} after failed sends, and is pinging it to recover."
    "why the sends failed"
    "Run `ulnet doctor --to NID`. If the NID is gone for good, remove it with `lnetctl peer del`.";
};
