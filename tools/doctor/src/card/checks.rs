//! What ulnet relies on a device for, each tried on a connection of its own.

use std::net::Ipv4Addr;
use std::time::Instant;

use ulnet_fabric::verbs::{Block, Loopback, Options};
use ulnet_fabric::{Fabric, FabricError, KeyKind, Remote};

use super::Costs;
use crate::{Step, printable};

/// Starts the detail of a check that the host kept from running.
pub(super) const HINDERED: &str = "could not be tested: ";
const GUARD: u32 = 4096;
const LONGEST: u32 = 256 << 10;
const SAMPLES: usize = 9;

/// What was seen, or what was wrong.
type Checked = Result<String, Wrong>;

enum Wrong {
    Device(String),
    /// The host has too little memory to pin, which says nothing of the device.
    Host(String),
}

impl From<FabricError> for Wrong {
    fn from(cause: FabricError) -> Self {
        if cause.is_shortage() {
            return Self::Host(cause.to_string());
        }
        Self::Device(cause.to_string())
    }
}

fn ensure(holds: bool, otherwise: &str) -> Result<(), Wrong> {
    holds
        .then_some(())
        .ok_or_else(|| Wrong::Device(otherwise.into()))
}

/// No run of it repeats within a block, and none is zero.
fn pattern(len: u32) -> Vec<u8> {
    Vec::from_iter((0..len).map(|at| (at.wrapping_mul(0x9e37_79b9) >> 24) as u8 | 1))
}

fn step(stage: &'static str, checked: Checked) -> Step {
    let (ok, detail) = match checked {
        Ok(seen) => (Some(true), seen),
        Err(Wrong::Device(what)) => (Some(false), what),
        Err(Wrong::Host(why)) => (None, format!("{HINDERED}{why}")),
    };
    let detail = printable(&detail);
    Step { stage, ok, detail }
}

fn untested(stage: &'static str, why: &str) -> Step {
    let (ok, detail) = (None, format!("not tested, because {why}"));
    Step { stage, ok, detail }
}

pub(super) fn run(
    loopback: &mut Loopback,
    place: (Ipv4Addr, Options),
    costs: &mut Costs,
) -> Vec<Step> {
    let connected = median_us(|| loopback.connect()).map(|time| {
        costs.connect_us = Some(time);
        format!("{SAMPLES} connections were made and closed")
    });
    let mut steps = vec![step("connect", connected.map_err(Wrong::from))];
    if costs.connect_us.is_none() {
        return steps;
    }
    let windows = loopback.fabric().limits().windows;
    let mut check = |stage, check: &mut dyn FnMut(&mut Loopback) -> Checked| {
        let connected = loopback.connect().map_err(Wrong::from);
        step(stage, connected.and_then(|()| check(loopback)))
    };
    steps.push(check("messages", &mut |it| messages(it, costs)));
    steps.push(check("probe", &mut |it| {
        it.probe()?;
        Ok("a write of no bytes was acknowledged".into())
    }));
    steps.push(check("region key", &mut |it| {
        transfers(it, KeyKind::Region)
    }));
    steps.push(check("registration", &mut |it| {
        transfers(it, KeyKind::Registration)
    }));
    steps.push(check("registration bounds", &mut |it| {
        bounds(it, KeyKind::Registration)
    }));
    steps.push(check("deregistration", &mut |it| {
        revocation(it, KeyKind::Registration, false)
    }));
    if windows {
        steps.push(check("window", &mut |it| {
            costs.bind_us = Some((binding_us(it)? - costs.message_us.unwrap_or(0.0)).max(0.0));
            transfers(it, KeyKind::Window)
        }));
        steps.push(check("window bounds", &mut |it| {
            bounds(it, KeyKind::Window)
        }));
        steps.push(check("local invalidate", &mut |it| {
            revocation(it, KeyKind::Window, false)
        }));
        steps.push(check("remote invalidate", &mut |it| {
            revocation(it, KeyKind::Window, true)
        }));
    } else {
        steps.push(untested(
            "window",
            "ulnet uses no memory windows on this device",
        ));
    }
    steps.push(match loopback.fabric().describe().max_shared_receives {
        ..64 => untested("shared receives", "the device has no shared receive queues"),
        _ => step("shared receives", shared_receives(place)),
    });
    steps
}

fn median_us(mut work: impl FnMut() -> Result<(), FabricError>) -> Result<f64, FabricError> {
    let sample = |_| {
        let started = Instant::now();
        work().map(|()| started.elapsed())
    };
    let mut times = (0..SAMPLES).map(sample).collect::<Result<Vec<_>, _>>()?;
    times.sort();
    Ok(times[SAMPLES / 2].as_secs_f64() * 1e6)
}

fn messages(loopback: &mut Loopback, costs: &mut Costs) -> Checked {
    let inline = loopback.fabric().describe().inline_bytes.unwrap_or(0);
    for len in [0, 1, inline, (inline + 1).min(4096), 4095, 4096] {
        let message = pattern(len);
        ensure(
            loopback.send(&message)? == message,
            "a message arrived with other bytes",
        )?;
    }
    costs.message_us = Some(median_us(|| loopback.send(&[0; 8]).map(drop))?);
    Ok("0 to 4096 bytes arrived whole".into())
}

fn binding_us(loopback: &mut Loopback) -> Result<f64, FabricError> {
    let sink = loopback.block(&[0; 64])?;
    median_us(|| {
        let exposure = loopback.expose(sink.span, KeyKind::Window)?;
        loopback.revoke(exposure).map(drop)
    })
}

/// A source of `len` bytes, and a zeroed sink with a guard on each side.
fn blocks(loopback: &mut Loopback, len: u32) -> Result<[Block; 2], FabricError> {
    let sink = loopback.block(&vec![0; (len + 2 * GUARD) as usize])?;
    Ok([loopback.block(&pattern(len))?, sink])
}

fn transfers(loopback: &mut Loopback, kind: KeyKind) -> Checked {
    for len in [2, 4097, LONGEST] {
        let [source, sink] = blocks(loopback, len)?;
        let exposure = loopback.expose(sink.part(GUARD, len), kind)?;
        ensure(
            exposure.kind == kind,
            "the device gave no more keys of that kind",
        )?;
        loopback.write(
            &[source.part(0, 1), source.part(1, len - 1)],
            exposure.remote,
            false,
        )?;
        loopback.revoke(exposure)?;
        let guard = vec![0; GUARD as usize];
        let is_right = loopback.read(sink) == [&guard[..], &pattern(len), &guard].concat();
        ensure(is_right, "a write left wrong bytes in or beside its sink")?;
    }
    Ok("gathered writes of up to 256 KiB landed whole".into())
}

fn bounds(loopback: &mut Loopback, kind: KeyKind) -> Checked {
    for offset in [-1, 1] {
        loopback.connect()?;
        let [source, sink] = blocks(loopback, 64)?;
        let exact = loopback.expose(sink.part(GUARD, 64), kind)?.remote;
        let address = exact.address.wrapping_add_signed(offset);
        let written = loopback.write(&[source.span], Remote { address, ..exact }, false);
        loopback.close()?;
        let bytes = loopback.read(sink);
        let is_kept = [GUARD - 1, GUARD + 64]
            .iter()
            .all(|&at| bytes[at as usize] == 0);
        ensure(
            written.is_err() && is_kept,
            "a write beside its sink was not refused",
        )?;
    }
    Ok("writes before and after the sink were refused".into())
}

fn revocation(loopback: &mut Loopback, kind: KeyKind, by_the_peer: bool) -> Checked {
    let [source, sink] = blocks(loopback, 64)?;
    let exposure = loopback.expose(sink.part(GUARD, 64), kind)?;
    let remote = exposure.remote;
    loopback.write(&[source.part(0, 1)], remote, by_the_peer)?;
    let took_work = loopback.revoke(exposure)?;
    ensure(
        !(by_the_peer && took_work),
        "a send with invalidate revoked nothing",
    )?;
    let written = loopback.write(&[source.span], remote, false);
    loopback.close()?;
    let is_kept = loopback.read(sink)[GUARD as usize + 1] == 0;
    ensure(
        written.is_err() && is_kept,
        "a write with a revoked key was not refused",
    )?;
    Ok("a write with the revoked key was refused".into())
}

fn shared_receives((address, options): (Ipv4Addr, Options)) -> Checked {
    let shared_receives = 64;
    let mut loopback = Loopback::open(
        address,
        Options {
            shared_receives,
            ..options
        },
    )?;
    for number in 0..300 {
        if number % 100 == 0 {
            loopback.connect()?;
        }
        let message = pattern(number);
        ensure(
            loopback.send(&message)? == message,
            "a message arrived with other bytes",
        )?;
    }
    Ok("three connections in turn took 300 messages from 64 buffers".into())
}
