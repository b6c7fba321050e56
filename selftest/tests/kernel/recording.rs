//! The selftest RPCs that two kernels exchanged.

use std::collections::HashMap;

use ulnet::{Net, Nid};
use ulnet_core::header::Kind;
use ulnet_o2ib::wire::{Body, Frame};
use ulnet_testkit::capture::{Action, conversation};

use crate::message::{FRAMEWORK, REPLIES, TESTS, get};

#[derive(Clone, Debug)]
pub struct Rpc {
    pub portal: u32,
    pub service: u64,
    pub request: Vec<u8>,
    pub bulk: Option<Vec<u8>>,
    pub reply: Vec<u8>,
}

/// In the order of their requests, with `console` for the NID of the console and server.
pub fn rpcs(console: Nid) -> Vec<Rpc> {
    let recorded = Nid::new([192, 0, 2, 1].into(), Net::O2IB)
        .to_wire()
        .to_le_bytes();
    let (mut requests, mut contents) = (Vec::new(), HashMap::new());
    // Match bits: of each small GET by its handle, and of each side's next write.
    let (mut gets, mut writes) = (HashMap::new(), HashMap::new());
    for (from, action) in conversation() {
        let is_first = from.octets()[3] == 1;
        let mut bytes = match action {
            Action::Send(bytes) => bytes,
            Action::Write(bytes) => {
                contents.insert((is_first, writes[&is_first]), bytes);
                continue;
            }
            _ => continue,
        };
        let frame = Frame::decode(bytes[..].into()).unwrap();
        if !frame.is_immediate() {
            if let Body::PutReq { header, .. } | Body::GetReq { header, .. } = frame.body().unwrap()
            {
                match header.kind {
                    Kind::Put { address, .. } => writes.insert(is_first, address.match_bits),
                    Kind::Get { address, .. } => writes.insert(!is_first, address.match_bits),
                    other => panic!("{other:?}"),
                };
            }
            continue;
        }
        let (header, payload) = frame.immediate().unwrap();
        bytes = payload.to_vec();
        while let Some(at) = bytes.windows(8).position(|window| window == recorded) {
            bytes[at..at + 8].copy_from_slice(&console.to_wire().to_le_bytes());
        }
        match header.kind {
            Kind::Put { address, .. } if address.portal == REPLIES => {
                contents.insert((is_first, address.match_bits), bytes);
            }
            Kind::Put { address, .. } if [TESTS, FRAMEWORK].contains(&address.portal) => {
                requests.push((is_first, address, bytes));
            }
            Kind::Get { address, reply, .. } => {
                _ = gets.insert((reply.node, reply.object), address.match_bits)
            }
            Kind::Reply { handle } => {
                _ = contents.insert((is_first, gets[&(handle.node, handle.object)]), bytes)
            }
            _ => {}
        }
    }
    let rpcs = requests.into_iter().map(|(is_first, address, request)| {
        let has_bulk = [8, 12].contains(&get(&request, 8, 4));
        let is_read = address.portal == TESTS && get(&request, 40, 4) == 1;
        Rpc {
            portal: address.portal,
            service: address.match_bits,
            bulk: has_bulk.then(|| contents[&(is_first != is_read, get(&request, 32, 8))].clone()),
            reply: contents[&(!is_first, get(&request, 24, 8))].clone(),
            request,
        }
    });
    rpcs.collect()
}
