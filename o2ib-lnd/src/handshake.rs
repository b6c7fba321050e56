//! The decisions of connection setup, free of any I/O (Lustre: `kiblnd_passive_connect`,
//! `kiblnd_check_connreply`, `kiblnd_rejected`).

use std::net::Ipv4Addr;
use std::time::Duration;

use ulnet_core::{ErrorKind, Malformed, Nid, ProcessId};

use crate::wire::{
    Body, Envelope, Frame, MAX_FRAGS, MESSAGE_BYTES, Params, Reason, Reject, VERSION, compact,
};
use crate::{Identity, incarnation};

/// At depth 1 a kernel's high-water mark is 0, and it sends NOOPs without end.
const MIN_DEPTH: u16 = 2;
/// Rejections that one connect follows before it gives up. A kernel yields after 20 races.
const MAX_ATTEMPTS: u32 = 32;

/// What one attempt to connect asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offer {
    pub(crate) params: Params,
    /// The depth that a ulnet node may answer with. It travels in the credits field, which a kernel
    /// ignores in a CONNREQ, whereas it would refuse that depth with an error on its console.
    pub(crate) deepest: u16,
    /// 0 until a rejection tells us.
    pub(crate) peer_incarnation: u64,
    pub(crate) attempt: u32,
}

/// The most that a node of this depth accepts, and what it offers first.
pub(crate) fn limits(depth: u16) -> Params {
    Params {
        depth,
        max_frags: MAX_FRAGS,
        message_bytes: MESSAGE_BYTES,
    }
}

/// A CONNREQ that may be accepted, unless what we know of its sender says otherwise.
#[derive(Debug)]
pub(crate) struct Requester {
    pub(crate) id: ProcessId,
    /// For messages to it.
    pub(crate) envelope: Envelope,
    pub(crate) params: Params,
}

#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) reason: Reason,
    pub(crate) why: String,
    pub(crate) malformed: bool,
}

impl Refusal {
    pub(crate) fn new(reason: Reason, why: impl ToString) -> Self {
        Self {
            reason,
            why: why.to_string(),
            malformed: false,
        }
    }
}

impl From<Malformed> for Refusal {
    fn from(what: Malformed) -> Self {
        Self {
            malformed: true,
            ..Self::new(Reason::FATAL, format_args!("it sent {what}"))
        }
    }
}

pub(crate) fn check_request(
    own: &Identity,
    own_limits: Params,
    from: Ipv4Addr,
    private_data: &[u8],
) -> Result<Requester, Refusal> {
    let frame = Frame::decode(private_data.into())?;
    let asked = frame.envelope;
    if asked.version != VERSION {
        let why = format_args!("it speaks o2ib version {:#x}", asked.version);
        return Err(Refusal::new(Reason::VERSION, why));
    }
    let Body::ConnReq(params) = frame.body()? else {
        return Err(Malformed::new("a connect that is no CONNREQ").into());
    };
    let id = incarnation::owner(asked.source, asked.source_incarnation);
    check_names(own, id, asked.target, from).map_err(|why| Refusal::new(Reason::FATAL, why))?;
    if ![0, own.incarnation].contains(&asked.target_incarnation) {
        let why = "it knew our earlier incarnation";
        return Err(Refusal::new(Reason::STALE, why));
    }
    let is_ulnet = incarnation::is_ulnet(asked.source_incarnation);
    let deepest = own_limits
        .depth
        .min(u16::from(frame.credits) * u16::from(is_ulnet));
    let reason = if params.message_bytes > MESSAGE_BYTES || params.depth < MIN_DEPTH {
        Reason::FATAL
    } else if params.depth > own_limits.depth {
        Reason::DEPTH
    } else if params.max_frags == 0 {
        Reason::FRAGS
    } else {
        return Ok(Requester {
            id,
            envelope: Envelope {
                source_incarnation: own.incarnation,
                ..asked.reversed()
            },
            params: Params {
                max_frags: params.max_frags.min(own_limits.max_frags),
                message_bytes: MESSAGE_BYTES,
                depth: params.depth.max(deepest),
            },
        });
    };
    let why = format_args!("{id} offers {params:?} against our {own_limits:?}");
    Err(Refusal::new(reason, why))
}

fn check_names(own: &Identity, id: ProcessId, target: Nid, from: Ipv4Addr) -> Result<(), String> {
    let (nid, claimed) = (own.id.nid(), id.nid());
    if target != nid {
        return Err(format!("{id} wants {target}, and this is {nid}"));
    }
    if !claimed.is_beside(nid) || id == own.id {
        return Err(format!("{id} cannot be a neighbour of {}", own.id));
    }
    // The peer chooses the NID that it sends, so the address it really came from must pass too.
    if !own.allows(claimed) || !own.allows(Nid::new(from, nid.net())) {
        return Err(format!("{id} is not on the allow list"));
    }
    Ok(())
}

/// Checks the CONNACK that answers `offer`, and returns the connection's envelope and values.
pub(crate) fn check_acceptance(
    sent: &Envelope,
    offer: &Offer,
    private_data: &[u8],
) -> Result<(Envelope, Params), Malformed> {
    let frame = Frame::decode(private_data.into())?;
    let Body::ConnAck(params) = frame.body()? else {
        return Err(Malformed::new("an acceptance that is no CONNACK"));
    };
    let envelope = Envelope {
        target_incarnation: frame.envelope.source_incarnation,
        ..*sent
    };
    if frame.envelope != envelope.reversed() {
        let got = frame.envelope;
        return Err(Malformed::new(format_args!("a CONNACK with {got:?}")));
    }
    let offered = offer.params;
    if !(MIN_DEPTH..=offer.deepest).contains(&params.depth)
        || params.max_frags > offered.max_frags
        || params.message_bytes > MESSAGE_BYTES
    {
        return Err(Malformed::new(format_args!(
            "{params:?} in answer to {offered:?}"
        )));
    }
    Ok((envelope, params))
}

/// Whether a CONNACK says that its sender takes compact frames in our byte order.
pub(crate) fn offers_compact(private_data: &[u8]) -> bool {
    Frame::decode(private_data.into()).is_ok_and(|frame| frame.credits == compact::OFFER)
}

/// The next offer and the pause before it, or why there is none. The kind is `Rejected` only if a
/// later attempt would get the same answer.
pub(crate) fn check_rejection(
    offer: &Offer,
    private_data: &[u8],
) -> Result<(Offer, Duration), (ErrorKind, String)> {
    // rdma_cm answers so for a listener that exits, or drops the request.
    if private_data.iter().all(|&byte| byte == 0) {
        let why = "it gave no reason; it is restarting, or is not an LNet node";
        return Err((ErrorKind::Unreachable, why.into()));
    }
    let Some(reject) = Reject::decode(private_data) else {
        let why = "what listens there is not an LNet node";
        return Err((ErrorKind::Rejected, why.into()));
    };
    if reject.version != VERSION || reject.reason == Reason::VERSION {
        let version = reject.version;
        let why = format!("it needs o2ib version {version:#x}, and ulnet speaks {VERSION:#x}");
        return Err((ErrorKind::Rejected, why));
    }
    let (mut next, mut pause) = (*offer, Duration::ZERO);
    let (ours, theirs) = (offer.params, reject.limits);
    match reject.reason {
        // The winner's own request is on its way, and usually makes the retry needless.
        Reason::RACE => pause = Duration::from_millis(10) * (offer.attempt + 1),
        Reason::STALE => next.peer_incarnation = reject.incarnation,
        Reason::DEPTH if (MIN_DEPTH..ours.depth).contains(&theirs.depth) => {
            (next.params.depth, next.deepest) = (theirs.depth, theirs.depth);
        }
        // 2.12 refuses 257 and some 2.15 refuse 256, so follow in either direction.
        Reason::FRAGS
            if theirs.max_frags != ours.max_frags
                && (1..=MAX_FRAGS).contains(&theirs.max_frags) =>
        {
            next.params.max_frags = theirs.max_frags;
        }
        reason @ (Reason::NO_RESOURCES | Reason::EARLY) => {
            return Err((ErrorKind::Unreachable, explain(reason, ours, theirs)));
        }
        reason => return Err((ErrorKind::Rejected, explain(reason, ours, theirs))),
    }
    next.attempt += 1;
    if next.attempt < MAX_ATTEMPTS {
        return Ok((next, pause));
    }
    let why = format!(
        "it rejected {MAX_ATTEMPTS} attempts, the last with reason {}; \
         check that no two nodes have our NID",
        reject.reason.0
    );
    Err((ErrorKind::Unreachable, why))
}

fn explain(reason: Reason, ours: Params, theirs: Params) -> String {
    match reason {
        Reason::NO_RESOURCES => {
            "it has no resources for a connection; check its memlock and open file limits, \
             and its max_conns_per_host"
                .into()
        }
        Reason::FATAL => "it refuses this node; check that it has exactly that NID, \
             that its allow list has ours, and, if it has require_privileged_port=1, \
             that this process has CAP_NET_BIND_SERVICE and use_privileged_port=1"
            .into(),
        Reason::DEPTH => format!(
            "it refuses queue depth {} and names {}; check peer_credits on both sides",
            ours.depth, theirs.depth
        ),
        Reason::FRAGS => format!(
            "it refuses max_frags {} and names {}; check its map_on_demand",
            ours.max_frags, theirs.max_frags
        ),
        Reason::SERVICE => "it does not know the service; check that `service` agrees".into(),
        Reason::EARLY => "its interface is still starting; try again".into(),
        Reason(other) => format!("it gives the unknown reason {other}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::encode;

    const PEER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

    fn own() -> Identity {
        Identity {
            id: "192.0.2.2@o2ib".parse().unwrap(),
            incarnation: 22,
            allow: vec!["192.0.2.[1-9]@o2ib".parse().unwrap()],
        }
    }

    fn kernel_envelope() -> Envelope {
        Envelope {
            version: VERSION,
            source: "192.0.2.1@o2ib".parse().unwrap(),
            source_incarnation: 11,
            target: own().id.nid(),
            target_incarnation: 0,
        }
    }

    fn encoded(envelope: Envelope, body: Body) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode(&envelope, 0, &body, &mut bytes);
        bytes
    }

    fn checked(change: impl Fn(&mut Envelope, &mut Params)) -> Result<Requester, Reason> {
        let (mut envelope, mut params) = (kernel_envelope(), limits(8));
        change(&mut envelope, &mut params);
        let request = encoded(envelope, Body::ConnReq(params));
        check_request(&own(), limits(16), PEER, &request).map_err(|refusal| refusal.reason)
    }

    #[test]
    fn a_lower_offer_is_taken_as_it_is() {
        let requester = checked(|_, params| params.max_frags = 256).unwrap();
        assert_eq!(requester.id.to_string(), "12345-192.0.2.1@o2ib");
        let Requester {
            envelope, params, ..
        } = requester;
        assert_eq!((params.depth, params.max_frags), (8, 256));
        let incarnations = (envelope.source_incarnation, envelope.target_incarnation);
        assert_eq!(incarnations, (22, 11));
    }

    #[test]
    fn only_a_ulnet_node_is_answered_with_more_than_it_offers() {
        let depth = |source_incarnation, deepest| {
            let (envelope, mut request) = (
                Envelope {
                    source_incarnation,
                    ..kernel_envelope()
                },
                Vec::new(),
            );
            encode(&envelope, deepest, &Body::ConnReq(limits(8)), &mut request);
            check_request(&own(), limits(16), PEER, &request)
                .unwrap()
                .params
                .depth
        };
        let ulnet = incarnation::new(kernel_envelope().source.into(), 1);
        let depths = [
            depth(11, 32),
            depth(ulnet, 0),
            depth(ulnet, 12),
            depth(ulnet, 32),
        ];
        assert_eq!(depths, [8, 8, 12, 16]);
    }

    #[test]
    fn each_bad_request_gets_its_reason() {
        fn nid(text: &str) -> Nid {
            text.parse().unwrap()
        }
        type Change = fn(&mut Envelope, &mut Params);
        let cases: [(Change, Reason); 12] = [
            (|e, _| e.version = 0x11, Reason::VERSION),
            (|e, _| e.target = nid("192.0.2.2@o2ib1"), Reason::FATAL),
            (|e, _| e.source = nid("192.0.2.10@o2ib"), Reason::FATAL),
            (|e, _| e.source = nid("192.0.2.2@o2ib"), Reason::FATAL),
            (|e, _| e.source = nid("127.0.0.1@o2ib"), Reason::FATAL),
            (|e, _| e.source = Nid::ANY, Reason::FATAL),
            (|e, _| e.target_incarnation = 21, Reason::STALE),
            (|_, p| p.message_bytes = 4097, Reason::FATAL),
            (|_, p| p.depth = 1, Reason::FATAL),
            (|_, p| p.depth = 17, Reason::DEPTH),
            (|_, p| p.max_frags = 0, Reason::FRAGS),
            (|_, p| (p.depth, p.max_frags) = (17, 0), Reason::DEPTH),
        ];
        for (number, (change, reason)) in cases.into_iter().enumerate() {
            assert_eq!(checked(change).unwrap_err(), reason, "case {number}");
        }
    }

    #[test]
    fn an_allowed_name_from_another_address_is_refused() {
        let request = encoded(kernel_envelope(), Body::ConnReq(limits(8)));
        let from = Ipv4Addr::new(192, 0, 2, 99);
        let refusal = check_request(&own(), limits(8), from, &request).unwrap_err();
        assert!(refusal.why.contains("allow list") && !refusal.malformed);
    }

    fn first_offer() -> Offer {
        Offer {
            params: limits(32),
            deepest: 32,
            peer_incarnation: 0,
            attempt: 0,
        }
    }

    fn rejected(
        offer: &Offer,
        reason: Reason,
        depth: u16,
        frags: u16,
    ) -> Result<Offer, (ErrorKind, String)> {
        let reject = Reject {
            version: VERSION,
            reason,
            incarnation: 22,
            limits: Params {
                max_frags: frags,
                ..limits(depth)
            },
        };
        check_rejection(offer, &reject.encode()).map(|(next, _)| next)
    }

    #[test]
    fn rejections_are_followed_one_after_another() {
        let mut offer = first_offer();
        for reason in [Reason::STALE, Reason::DEPTH, Reason::FRAGS, Reason::RACE] {
            offer = rejected(&offer, reason, 8, 256).unwrap();
        }
        let Params {
            depth, max_frags, ..
        } = offer.params;
        assert_eq!((offer.peer_incarnation, depth, max_frags), (22, 8, 256));
        let raised = rejected(&offer, Reason::FRAGS, 8, 257).unwrap();
        assert_eq!(raised.params.max_frags, 257);
    }

    #[test]
    fn hopeless_rejections_say_what_to_check() {
        for (reason, depth, frags, advice) in [
            (Reason::NO_RESOURCES, 8, 257, "memlock"),
            (Reason::FATAL, 0, 0, "exactly that NID"),
            (Reason::VERSION, 8, 257, "version"),
            (Reason::DEPTH, 32, 257, "depth 32 and names 32"),
            (Reason::DEPTH, 1, 257, "peer_credits"),
            (Reason::FRAGS, 8, 257, "map_on_demand"),
            (Reason::SERVICE, 8, 257, "service"),
            (Reason::EARLY, 8, 257, "still starting"),
            (Reason(77), 8, 257, "reason 77"),
        ] {
            let (kind, said) = rejected(&first_offer(), reason, depth, frags).unwrap_err();
            assert!(said.contains(advice), "{said}");
            let may_pass = [Reason::NO_RESOURCES, Reason::EARLY].contains(&reason);
            assert_eq!(kind == ErrorKind::Unreachable, may_pass, "{said}");
        }
        let (kind, said) = check_rejection(&first_offer(), &[7; 148]).unwrap_err();
        assert!(kind == ErrorKind::Rejected && said.contains("not an LNet node"));
    }

    #[test]
    fn a_rejection_with_no_reason_is_a_hang_up() {
        for silence in [&[][..], &[0; 148]] {
            let (kind, _) = check_rejection(&first_offer(), silence).unwrap_err();
            assert_eq!(kind, ErrorKind::Unreachable);
        }
    }

    #[test]
    fn endless_rejections_end() {
        let retry = |offer: &Offer| rejected(offer, Reason::STALE, 8, 257).ok();
        let attempts = std::iter::successors(Some(first_offer()), retry).take(100);
        assert_eq!(attempts.count() as u32, MAX_ATTEMPTS);
    }

    #[test]
    fn an_acceptance_may_lower_the_offer_and_nothing_else() {
        let sent = kernel_envelope();
        let answer = Envelope {
            source_incarnation: 22,
            ..sent.reversed()
        };
        let judge = |envelope, params| {
            let bytes = encoded(envelope, Body::ConnAck(params));
            check_acceptance(&sent, &first_offer(), &bytes)
        };
        assert_eq!(
            judge(answer, limits(8)).unwrap(),
            (answer.reversed(), limits(8))
        );
        assert!(judge(answer, limits(33)).is_err() && judge(answer, limits(1)).is_err());
        assert!(
            judge(
                Envelope {
                    target_incarnation: 12,
                    ..answer
                },
                limits(8)
            )
            .is_err()
        );
        assert!(
            judge(
                Envelope {
                    version: 0x11,
                    ..answer
                },
                limits(8)
            )
            .is_err()
        );
    }
}
