//! One client of a sweep: it inspects the server, and measures one setting at a time.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use ulnet::{Builder, ProcessId};

use super::load::{Load, Pass, Stop};
use super::protocol::{Command, Costs, rule_of};
use super::session::Session;
use super::workload::Shape;
use super::{
    Clients, Direction, Facts, Gate, Job, Measured, Order, Pace, Stage, Watcher, Workload,
};
use crate::client::first_id;
use crate::pattern::PAGE;
use crate::ptlrpc::data::Data;
use crate::ptlrpc::{Io, Object};
use crate::{Check, Failure};

/// What an object must start with to be overwritten. A mistyped number then harms nobody's file.
const SCRATCH_MARK: &str = "ulnet scratch";
const PINGS: usize = 3;
/// How long a client writes the data that it is going to read, unless its extent is full sooner.
const FILLING_TIME: Duration = Duration::from_secs(5);
/// An echo target's objects have no end.
const ECHO_AREA: Range<u64> = 0..1 << 60;

/// A client in this process.
#[derive(Debug)]
pub struct Tester {
    builder: Builder,
    server: ProcessId,
    /// Among the clients, each of which has its own part of an object.
    place: u64,
    /// What reads of an OST go round in, once that is known, and the number in its blocks.
    readable: Option<(Range<u64>, u32)>,
    /// The bytes that it has written, so that the next trial goes on from there.
    written: u64,
}

/// The RPCs of one slot that are measured. They follow one another with no gap, so there is no edge to correct for.
#[derive(Clone, Copy)]
enum Window {
    Before,
    Since(Instant),
    Lasted(Duration),
}

fn new_number() -> u32 {
    (first_id() as u32).max(2)
}

impl Tester {
    /// It will use nodes that `builder` makes.
    pub fn new(builder: Builder, server: ProcessId, place: usize) -> Self {
        Self {
            builder,
            server,
            place: place as u64,
            readable: None,
            written: 0,
        }
    }

    fn find_facts(&mut self, session: &mut Session<'_>) -> Result<Facts, Failure> {
        let (job, mut round_trip) = (session.job, Duration::MAX);
        for _ in 0..PINGS {
            let started = Instant::now();
            (session.client.ping(&mut session.node)).map_err(|cause| session.failure(&cause))?;
            round_trip = round_trip.min(started.elapsed());
        }
        let object = job
            .object
            .map(|object| self.inspect_object(session, object));
        let server_rule = (session.client.server_is_ulnet()).then(|| session.ask(Command::Rule));
        let (node, client) = (&session.node, &session.client);
        let (own, far) = (node.id().nid(), self.server.nid());
        let has_whole_blocks = !matches!(job.workload, Workload::Small(len) if len % PAGE != 0);
        Ok(Facts {
            fabric: node.fabric().into(),
            is_routed: own.net() != far.net(),
            is_local: own.ip() == far.ip() || far.is_host_local(),
            rule: rule_of(node),
            server_rule: server_rule.transpose()?,
            server_is_ulnet: client.server_is_ulnet(),
            max_pages: client.brw_size() / PAGE,
            check: match job.check {
                asked if client.server_is_ulnet() || job.may_overwrite => asked,
                Check::Simple | Check::Full if job.object.is_none() && has_whole_blocks => {
                    Check::Simple
                }
                _ => Check::None,
            },
            free_space: object.transpose()?,
            round_trip,
        })
    }

    /// Returns the OST's free space.
    fn inspect_object(
        &mut self,
        session: &mut Session<'_>,
        object: Object,
    ) -> Result<u64, Failure> {
        let Session {
            node, client, job, ..
        } = session;
        let (target, may_overwrite) = (job.target.clone(), job.may_overwrite);
        let both =
            (client.size_of(node, object)).and_then(|size| Ok((size, client.free_space(node)?)));
        let (size, free_space) = both.map_err(|cause| session.failure(&cause))?;
        if !may_overwrite {
            self.readable = Some((0..size, 0));
        } else if size == 0 || !first_page(session, object)?.starts_with(SCRATCH_MARK.as_bytes()) {
            return Err(Failure::Run(format!(
                "object {object} on {target} is not marked as scratch, so nothing was written; \
                 if it is the right file, run `echo {SCRATCH_MARK} > FILE; sync FILE`"
            )));
        }
        Ok(free_space)
    }

    /// Blocks for one trial, whose stages `gate` can hold back.
    pub fn trial_at_pace(
        &mut self,
        job: &Job,
        order: &Order,
        gate: Gate<'_>,
    ) -> Result<Measured, Failure> {
        let tunables = order.tunables.iter();
        let builder = tunables.fold(self.builder.clone(), |all, (name, value)| {
            all.set(name, *value)
        });
        let (mut session, mut measured) = (
            Session::open(job, builder, self.server)?,
            Measured::default(),
        );
        let outcome = self.run(&mut session, order, gate, &mut measured);
        let outcome = count_costs(&mut session, order, outcome, &mut measured);
        match outcome {
            Ok(()) | Err(Stop::Asked) => session.close()?,
            Err(Stop::Failed(why)) => {
                session.recover()?;
                measured.failure = Some(why);
            }
            Err(Stop::Fatal(failure)) => {
                let _ = session.close();
                return Err(failure);
            }
        }
        Ok(measured)
    }

    fn run(
        &mut self,
        session: &mut Session<'_>,
        order: &Order,
        gate: Gate<'_>,
        measured: &mut Measured,
    ) -> Result<(), Stop> {
        if order.shares_tunables && session.client.server_is_ulnet() {
            session.share_tunables()?;
        }
        let pass = self.plan(session, order, gate)?;
        let mut load = Load::new(session, pass.clone(), order.rpcs_at_once)?;
        let outcome = measure(session, &mut load, (order, pass.shape.len), gate, measured);
        let started = load.stop();
        if matches!(outcome, Ok(()) | Err(Stop::Asked)) {
            // A server logs every transfer that its client breaks off.
            while !load.has_ended() {
                load.step(session)?;
            }
        }
        drop(load);
        outcome?;
        if session.job.object.is_none() || order.direction == Direction::Read {
            return Ok(());
        }
        self.written += started * pass.shape.stride;
        let read_back = Pass {
            direction: Direction::Read,
            limit: started.min(pass.capacity()) * u64::from(order.check != Check::None),
            working_set: 0,
            ..pass
        };
        let mut load = Load::new(session, read_back, order.rpcs_at_once)?;
        finish(session, &mut load, Duration::MAX, gate).map(drop)
    }

    fn plan(
        &mut self,
        session: &mut Session<'_>,
        order: &Order,
        gate: Gate<'_>,
    ) -> Result<Pass, Stop> {
        let (job, check) = (session.job, order.check);
        let is_kernel_echo = job.object.is_none() && !session.client.server_is_ulnet();
        let shape = Shape::new(
            job.workload,
            order.pages,
            is_kernel_echo && check != Check::None,
        );
        let (area, number) = match (job.object, order.direction) {
            (None, _) => (ECHO_AREA, new_number()),
            (Some(_), Direction::Write) => (self.area(job, Direction::Write), new_number()),
            (Some(_), Direction::Read) => self.readable(session, order, gate)?,
        };
        let pass = Pass {
            direction: order.direction,
            data: Data { number, check },
            first: match order.direction {
                Direction::Write => self.written / shape.stride,
                // Not where the last trial began, which the server has in its cache.
                Direction::Read => first_id() >> 32,
            },
            limit: u64::MAX,
            working_set: order.working_set,
            shape,
            area,
        };
        if pass.capacity() == 0 {
            let (len, pages) = (pass.area.end - pass.area.start, order.pages);
            let text = format!(
                "the object has {len} bytes, too few for an RPC of {pages} pages; fill it first"
            );
            return Err(Failure::Run(text).into());
        }
        Ok(pass)
    }

    /// The first extent has the mark.
    fn area(&self, job: &Job, direction: Direction) -> Range<u64> {
        let start = job.extent * (1 + 2 * self.place + u64::from(direction == Direction::Read));
        start..start + job.extent
    }

    fn readable(
        &mut self,
        session: &mut Session<'_>,
        order: &Order,
        gate: Gate<'_>,
    ) -> Result<(Range<u64>, u32), Stop> {
        if let Some(known) = &self.readable {
            return Ok(known.clone());
        }
        let (area, number) = (self.area(session.job, Direction::Read), new_number());
        let mut pass = Pass {
            direction: Direction::Write,
            shape: Shape::new(Workload::Aligned, order.pages, false),
            data: Data {
                number,
                check: order.check,
            },
            area: area.clone(),
            first: 0,
            limit: 0,
            working_set: 0,
        };
        let (stride, capacity) = (pass.shape.stride, pass.capacity());
        let longest = Shape::new(session.job.workload, order.most_pages, false).stride;
        let least = longest.div_ceil(stride).min(capacity);
        for (limit, time) in [(least, Duration::MAX), (capacity - least, FILLING_TIME)] {
            pass.limit = limit;
            let mut load = Load::new(session, pass.clone(), order.rpcs_at_once)?;
            pass.first += finish(session, &mut load, time, gate)?;
        }
        let filled = area.start..area.start + pass.first * stride;
        Ok(self.readable.insert((filled, number)).clone())
    }
}

impl Clients for Tester {
    fn count(&self) -> usize {
        1
    }

    fn inspect(&mut self, job: &Job, _: Watcher<'_>) -> Result<Facts, Failure> {
        let mut session = Session::open(job, self.builder.clone(), self.server)?;
        let (facts, closed) = (self.find_facts(&mut session), session.close());
        facts.and_then(|facts| closed.map(|()| facts))
    }

    fn trial(
        &mut self,
        job: &Job,
        order: &Order,
        watcher: Watcher<'_>,
    ) -> Result<Measured, Failure> {
        self.trial_at_pace(job, order, &mut |_| match watcher() {
            ControlFlow::Continue(()) => Pace::Go,
            ControlFlow::Break(()) => Pace::Stop,
        })
    }
}

fn first_page(session: &mut Session<'_>, object: Object) -> Result<Vec<u8>, Failure> {
    let io = Io {
        direction: Direction::Read,
        object,
        offset: 0,
        is_checked: false,
        for_ulnet: &[],
    };
    let page = session.node.buffer(PAGE)?;
    (session.client).start(&mut session.node, 0, io, vec![page.into()]);
    loop {
        if let Some(ended) = session.client.next(&mut session.node) {
            ended.reply.map_err(|cause| session.failure(&cause))?;
            return Ok(ended.bulk[0].buffers()[0][..ended.moved].to_vec());
        }
    }
}

fn may_pass(gate: Gate<'_>, stage: Stage) -> Result<bool, Stop> {
    match gate(stage) {
        Pace::Stop => Err(Stop::Asked),
        pace => Ok(pace == Pace::Go),
    }
}

/// Runs a load to its limit, but starts nothing after `time`. Returns how many RPCs it made.
fn finish(
    session: &mut Session<'_>,
    load: &mut Load,
    time: Duration,
    gate: Gate<'_>,
) -> Result<u64, Stop> {
    let (began, mut wanted) = (Instant::now(), Ok(true));
    while !load.has_ended() {
        load.step(session)?;
        wanted = wanted.and_then(|_| may_pass(gate, Stage::Busy));
        if wanted.is_err() || began.elapsed() >= time {
            load.stop();
        }
    }
    wanted.map(|_| load.stop())
}

fn measure(
    session: &mut Session<'_>,
    load: &mut Load,
    (order, rpc_len): (&Order, usize),
    gate: Gate<'_>,
    measured: &mut Measured,
) -> Result<(), Stop> {
    let began = Instant::now();
    while began.elapsed() < order.warm_up {
        load.step(session)?;
        may_pass(gate, Stage::Busy)?;
    }
    while !may_pass(gate, Stage::Warm)? {
        load.step(session)?;
    }
    let (mut windows, mut open) = (vec![Window::Before; order.rpcs_at_once], order.rpcs_at_once);
    let mut end = None;
    while open > 0 {
        may_pass(gate, Stage::Busy)?;
        let Some(done) = load.step(session)? else {
            continue;
        };
        let (window, end) = (
            &mut windows[done.slot],
            *end.get_or_insert(done.at + order.time),
        );
        match *window {
            Window::Before => *window = Window::Since(done.at),
            Window::Since(opened) => {
                measured.rpcs += 1;
                measured.latency_ns.record(done.latency);
                if done.at >= end {
                    (*window, open) = (Window::Lasted(done.at - opened), open - 1);
                }
            }
            Window::Lasted(_) => {}
        }
    }
    let seconds = windows.iter().map(|window| match window {
        Window::Lasted(time) => time.as_secs_f64(),
        _ => unreachable!("all have closed"),
    });
    let mean_window = seconds.sum::<f64>() / windows.len() as f64;
    measured.mib_per_s = measured.rpcs as f64 * rpc_len as f64 / f64::from(1 << 20) / mean_window;
    while !may_pass(gate, Stage::Measured)? {
        load.step(session)?;
    }
    Ok(())
}

/// Notes the work requests and memory of a trial that came to `outcome`.
fn count_costs(
    session: &mut Session<'_>,
    order: &Order,
    outcome: Result<(), Stop>,
    measured: &mut Measured,
) -> Result<(), Stop> {
    let connections = session.node.connections();
    let connection = connections
        .iter()
        .find(|one| one.peer == session.client.server());
    measured.depth = connection.map(|one| one.depth);
    let all = session.node.fragmentation();
    let ours = Costs::new(&all.total, &all);
    let theirs = match outcome {
        Ok(()) if session.client.server_is_ulnet() => session.ask(Command::Close)?,
        _ => Costs::default(),
    };
    measured.work_requests =
        Some(ours.work_requests.max(theirs.work_requests)).filter(|&count| count > 0);
    let pages = Shape::new(session.job.workload, order.pages, false).pages();
    let in_flight = (order.rpcs_at_once * pages * PAGE) as u64;
    // A shared server's peak may be another client's.
    let bounced = theirs.bounce_bytes.max(ours.bounce_bytes).min(in_flight);
    measured.memory_bytes = 2 * in_flight + bounced;
    outcome
}
