//! The CPU that `ulnet serve` uses, with default settings, while a connected client says nothing.

use std::fs;
use std::time::{Duration, Instant};

use ulnet::{Nid, Node};

use crate::process::CommandLine;
use crate::report::{Entry, Outcome, Runs};
use crate::row::Mark;
use crate::{Comparison, Result, ours};

const NAME: &str = "shm idle serve";
const PERIOD: Duration = Duration::from_secs(5);

pub fn compare(comparison: &mut Comparison) {
    if comparison.options.selects_name(NAME, false) {
        eprintln!("running: {NAME}");
        comparison.report.judge(Entry {
            name: NAME.into(),
            unit: "% CPU",
            mark: Some(Mark::Below(1.0)),
            goal: None,
            outcome: measure().unwrap_or_else(Outcome::failed),
        });
    }
}

fn measure() -> Result<Outcome> {
    // An address of our own, so that no other node on this host answers instead.
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    let nid: Nid = format!("127.{}.{middle}.{low}@o2ib", high | 0x80).parse()?;
    let line = CommandLine::default()
        .word(ours::PROGRAM)
        .words(format!("serve --nid {nid}"));
    let mut server = line.start()?;
    let mut client = Node::builder().build()?;
    server.wait_until("answer a ping", || client.ping(nid, PERIOD).is_ok())?;

    let (started, before) = (Instant::now(), cpu_time(server.id())?);
    while let Some(left) = PERIOD.checked_sub(started.elapsed()) {
        client.wait(left);
    }
    server.ensure_running()?;
    let used = cpu_time(server.id())?.checked_sub(before);
    let used = used.ok_or("a thread of the server ended while it was measured")?;
    if client.connections().is_empty() {
        return Err("the idle client lost its connection".into());
    }
    let percent = 100.0 * used.div_duration_f64(started.elapsed());
    let note = format!("{used:?} of CPU time in {PERIOD:?}, with one client connected");
    let runs = Runs::new(vec![percent], vec![line.to_string()]);
    Ok(Outcome::measured(runs, None, vec![note]))
}

/// Summed over the threads. `schedstat` counts nanoseconds, where `stat` counts 10 ms ticks.
fn cpu_time(pid: u32) -> Result<Duration> {
    let mut total = Duration::ZERO;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let path = thread?.path().join("schedstat");
        let fields = fs::read_to_string(&path).map_err(|e| format!("{}: {e}", path.display()))?;
        total += Duration::from_nanos(fields.split(' ').next().unwrap_or_default().parse()?);
    }
    if total.is_zero() {
        return Err("this kernel does not count CPU time in /proc/PID/schedstat".into());
    }
    Ok(total)
}
