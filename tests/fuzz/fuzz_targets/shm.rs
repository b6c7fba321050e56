//! Shared memory: the handshake, and both rings of a connection, with anything stored in them.
//!
//! The harness checks the order of events. Nothing outside an exposed span may change, and another
//! connection must go on working.

#![no_main]

#[allow(dead_code, reason = "the fabric's tests use the rest")]
#[path = "../../../o2ib-lnd/fabric/tests/conformance/harness.rs"]
mod harness;
#[allow(dead_code, reason = "the fabric's tests use the rest")]
#[path = "../../../o2ib-lnd/fabric/tests/shm/mock.rs"]
mod mock;

use std::net::Ipv4Addr;
use std::os::unix::fs::FileExt;

use harness::{POISON, Rig, SPEC};
use libfuzzer_sys::fuzz_target;
use mock::{CONTROL_BYTES, Mock, POOL_BYTES, REQUEST, RING_BYTES, SLOT_BYTES, Socket, WRITE};
use rustix::fs::SealFlags;
use rustix::net::{SendFlags, send};
use ulnet_fabric::shm::Shm;
use ulnet_fabric::{Fabric, KeyKind};
use ulnet_fuzz::Input;
use ulnet_memory::RawBytes;

const SINK: usize = 100;
const MAX_STEPS: usize = 100;

/// A request is either reported or refused.
fn handshake(rig: &mut Rig<Shm>, input: &mut Input<'_>) {
    let mut packet = mock::packet(REQUEST);
    packet.resize(packet.len() + input.pick(&[0, 56, 57, 300]), 1);
    input.damage(&mut packet);
    let lens = [RING_BYTES, POOL_BYTES, 0].into_iter();
    let files = lens
        .take(input.pick(&[2, 2, 2, 0, 1, 3]))
        .map(|len| match input.below(8) {
            0 => mock::memory(len, SealFlags::empty()),
            1 => mock::memory(len, SealFlags::SHRINK | SealFlags::WRITE),
            2 => mock::sealed(input.number() >> 16),
            _ => mock::sealed(len),
        });
    let socket = Socket::connect(rig.listening);
    socket.send(&packet, &files.collect::<Vec<_>>());
    rig.until(|rig| !rig.server.requests.is_empty() || socket.is_hung_up());
    while let Some((request, ..)) = rig.server.requests.pop_front() {
        rig.server.fabric.reject(request, b"");
    }
}

fn run(input: &mut Input<'_>) {
    let address = Ipv4Addr::LOCALHOST;
    let rig = &mut Rig::new(address, |pool| Shm::open(address, pool).unwrap());
    let (bystander, mock) = (rig.pair(), Mock::connect(rig));
    let (qp, memory) = (mock.qp, rig.server.poisoned(3 * SINK));
    let exposed = (rig.server.fabric).expose(qp, memory.span(SINK, SINK), KeyKind::Window);
    let remote = exposed.unwrap().remote;
    let slots = u64::from(SPEC.receives) + 4;
    let (mut pushed, mut newly_consumed) = (0, 0u64);
    for _ in 0..MAX_STEPS {
        match input.below(16) {
            _ if input.is_empty() => break,
            0 => handshake(rig, input),
            1 => {
                let file = input.pick(&[&mock.out, &mock.back]);
                let at = input.pick(&[0, 128, 256]);
                file.write_all_at(&input.number().to_ne_bytes(), at)
                    .unwrap();
            }
            2..5 => {
                if rig.server.log(qp).failed.is_none() && rig.server.fabric.room(qp, 1) {
                    let _ = rig.server.fabric.send(qp, b"x", RawBytes::EMPTY, true);
                }
            }
            5 => _ = rig.server.fabric.arm(),
            6 => newly_consumed += 1,
            choice => {
                let mut body = vec![remote.address + input.number() % 128, remote.key.into()];
                body.extend((0..2 * input.below(4)).map(|_| input.number()));
                let kind_and_len = match choice {
                    7..11 => WRITE | (8 * body.len() as u32),
                    _ => input.pick(&[8, 0, 312, 313, 4096]),
                };
                let slot = CONTROL_BYTES + pushed % slots * SLOT_BYTES;
                pushed += 1;
                let news = std::mem::take(&mut newly_consumed) << 21;
                let marker = pushed << 32 | news | u64::from(kind_and_len);
                let words = [marker].into_iter().chain(body);
                let mut record = words.flat_map(u64::to_ne_bytes).collect();
                input.damage(&mut record);
                mock.out.write_all_at(&record, slot).unwrap();
                let _ = send(&mock.socket.0, &[0], SendFlags::NOSIGNAL);
            }
        }
        if !input.one_in(4) {
            rig.server.turn();
        }
    }
    rig.exchange(bystander);
    drop(mock);
    rig.until(|rig| rig.server.log(qp).failed.is_some());
    let mut messages = rig.server.log(qp).messages.iter();
    assert!(messages.all(|message| message.len() <= SPEC.message_bytes as usize));
    let bytes = memory.bytes();
    assert!(bytes[..SINK] == [POISON; SINK] && bytes[2 * SINK..] == [POISON; SINK]);
}

fuzz_target!(init: ulnet_fuzz::sow_noise(), |data: &[u8]| run(&mut Input(data)));
