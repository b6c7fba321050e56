//! The C API against the polling API that it is built on.
//!
//! Each side is two pinned threads, with a node each, and a window of acknowledged 1 MiB PUTs.
//! `c_api.c` is the same program as [`polling`], step for step.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use ulnet::{Entry, Error, MAX_PAYLOAD, Memory, Node, Put};

use crate::contest::{Sample, alternate};
use crate::process::CommandLine;
use crate::report::{Outcome, Runs};
use crate::row::Row;
use crate::{Comparison, Options, Result, ours};

const PORTAL: u32 = 9;
const WINDOW: usize = 8;
/// PUTs before the clock starts, which connect and touch every page.
const WARM_UP: u64 = 256;

pub fn compare(comparison: &mut Comparison) {
    comparison.run(&Row::bulk("shm C API 1 MiB / polling").mark(0.9), measure);
}

fn measure(options: &Options) -> Result<Outcome> {
    let (schedule, [client, server]) = (options.local_schedule(), options.cpus);
    let seconds = schedule.seconds;
    let program = build()?.words(format!("{client} {server} {seconds} {WINDOW} {WARM_UP}"));
    let [c, rust] = alternate(schedule.rounds, |side| {
        let figure = match side {
            0 => program.output()?.trim().parse()?,
            _ => polling(options.cpus, Duration::from_secs_f64(seconds))?,
        };
        Ok(Sample::new(figure, figure)?.figure)
    })?;
    let c = Runs::new(c, vec![program.to_string()]);
    let note = format!("{WINDOW} acknowledged PUTs in flight, from CPU {client} to CPU {server}");
    let rust = Runs::new(rust, Vec::new());
    Ok(Outcome::measured(c, Some(rust), vec![note]))
}

/// Installs the library, built with this benchmark's own profile, and links to the shared one.
fn build() -> Result<CommandLine> {
    let (top, prefix) = (env!("CARGO_MANIFEST_DIR"), env!("CARGO_TARGET_TMPDIR"));
    let prefix = format!("{prefix}/libulnet");
    let install = CommandLine::default().word(&format!("{top}/capi/install"));
    let install = install.words(format!("--profile {} --prefix", ours::profile()));
    // Not `output`, whose time limit a first build may pass.
    if !install.word(&prefix).command().status()?.success() {
        return Err("capi/install failed".into());
    }
    let flags = CommandLine::new(format!(
        "pkg-config --cflags --libs {prefix}/lib/pkgconfig/ulnet.pc"
    ));
    let program = format!("{prefix}/bandwidth");
    CommandLine::new("gcc -O2 -Wall -Wextra -Werror -pthread")
        .word(&format!("{top}/benches/compare/c_api.c"))
        .words(flags.output()?)
        .words(format!("-Wl,-rpath,{prefix}/lib -o {program}"))
        .output()?;
    Ok(CommandLine::new(program))
}

/// MiB/s.
fn polling([client_cpu, server_cpu]: [u32; 2], length: Duration) -> Result<f64> {
    let (server, client) = (Node::builder().build()?, Node::builder().build()?);
    let put = Put::new(server.id(), PORTAL, 0).ack();
    let is_over = &AtomicBool::new(false);
    thread::scope(|scope| {
        let serving = scope.spawn(move || pin(server_cpu).and_then(|()| serve(server, is_over)));
        let sending = scope.spawn(move || pin(client_cpu).and_then(|()| send(client, put, length)));
        let sent = sending.join();
        is_over.store(true, Ordering::Relaxed);
        serving.join().expect("the server does not panic")?;
        Ok(sent.expect("the client does not panic")?)
    })
}

fn pin(cpu: u32) -> std::result::Result<(), Error> {
    let pinned = ulnet_selftest::host::pin(cpu as usize);
    pinned.map_err(|cause| Error::new(ulnet::ErrorKind::InvalidInput, cause))
}

fn filled(node: &mut Node) -> std::result::Result<Memory, Error> {
    let mut buffer = node.buffer(MAX_PAYLOAD)?;
    buffer.fill(7);
    Ok(buffer.into())
}

fn serve(mut node: Node, is_over: &AtomicBool) -> std::result::Result<(), Error> {
    let entry = Entry::for_put(PORTAL, 0);
    node.set_lazy(PORTAL, true)?;
    for _ in 0..WINDOW {
        let memory = filled(&mut node)?;
        node.attach(entry, memory)?;
    }
    // A failure here is the client's too, which reports it.
    while !is_over.load(Ordering::Relaxed) {
        if let Some(memory) = node.poll().and_then(|event| event.memory) {
            node.attach(entry, memory)?;
        }
    }
    Ok(())
}

fn send(mut node: Node, put: Put, length: Duration) -> std::result::Result<f64, Error> {
    for _ in 0..WINDOW {
        let memory = filled(&mut node)?;
        node.put(put, memory)?;
    }
    let (mut acks, mut bytes, mut started) = (0, 0, Instant::now());
    loop {
        let Some(event) = node.poll() else { continue };
        event.status?;
        let Some(memory) = event.memory else { continue };
        (acks, bytes) = (acks + 1, bytes + event.length);
        if acks == WARM_UP {
            (bytes, started) = (0, Instant::now());
        }
        let elapsed = started.elapsed();
        if acks > WARM_UP && elapsed >= length {
            return Ok(bytes as f64 / f64::from(1 << 20) / elapsed.as_secs_f64());
        }
        node.put(put, memory)?;
    }
}
