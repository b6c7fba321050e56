//! The recorded `lnetctl ping` and `discover`, with our node in the second kernel's place.

use std::net::Ipv4Addr;

use ulnet::{Net, Nid};
use ulnet_core::header::Kind;
use ulnet_o2ib::wire::{Envelope, Frame};
use ulnet_testkit::capture::{Action, conversation};
use ulnet_testkit::scripted::KERNEL_PARAMS;

use crate::rig::{PORT, Rig};

const CALLER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const CALLED: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

fn replace(bytes: &mut [u8], old: u64, new: u64) {
    for at in 0..=bytes.len() - 8 {
        if bytes[at..at + 8] == old.to_le_bytes() {
            bytes[at..at + 8].copy_from_slice(&new.to_le_bytes());
        }
    }
}

/// Puts this test's NIDs and the node's incarnation in a recorded message.
fn localise(mut bytes: Vec<u8>, from: Ipv4Addr, kernel: Envelope) -> Vec<u8> {
    let recorded = |address| Nid::new(address, Net::O2IB).to_wire();
    replace(&mut bytes, recorded(CALLER), kernel.source.to_wire());
    replace(&mut bytes, recorded(CALLED), kernel.target.to_wire());
    if from == CALLER {
        bytes[24..32].copy_from_slice(&kernel.source_incarnation.to_le_bytes());
        bytes[40..48].copy_from_slice(&kernel.target_incarnation.to_le_bytes());
    }
    bytes
}

#[test]
fn we_answer_as_the_recorded_kernel_did() {
    let (mut rig, mut answers) = (Rig::unconnected(), 0);
    for (from, action) in conversation() {
        let envelope = rig.kernel.envelope;
        let message = match action {
            Action::Connect(request) => {
                let request = localise(request, from, envelope);
                let answer = rig.driven(|kernel, drive| kernel.connect_with(PORT, &request, drive));
                assert_eq!(answer, Ok(KERNEL_PARAMS));
                continue;
            }
            Action::Send(message) => localise(message, from, envelope),
            Action::Accept(_) | Action::Write(_) => continue,
        };
        let frame = Frame::decode(message[..].into()).unwrap();
        let (header, payload) = frame.immediate().unwrap();
        // That kernel then pushes back, which tells the caller nothing that its ping did not.
        if from == CALLED && matches!(header.kind, Kind::Put { .. }) {
            break;
        }
        if from == CALLER {
            rig.kernel.send_bytes(&message);
            continue;
        }
        let ours = rig.driven(|kernel, drive| kernel.hear_immediate(drive));
        let mut payload = payload.to_vec();
        // The recorded kernel's sequence number counts the steps of its configuration.
        if let Some(sequence) = payload.get_mut(24..28) {
            sequence.copy_from_slice(&1u32.to_le_bytes());
        }
        assert_eq!(ours, (header, payload));
        answers += 1;
    }
    assert_eq!(answers, 3, "two pings and a push");
    assert!(rig.node.peers()[0].multi_rail);
}
