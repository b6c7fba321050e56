//! Measures one setting once.
//!
//! Each trial has a node and a connection of its own. Its counters then start at zero, and what a
//! failure leaves at the server, such as a GET that is never answered, ends with it.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use ulnet::{Builder, Error, ErrorKind, Memory, Node, ProcessId};
use ulnet_rpc::{Call, CallId, Client, ClientOptions, Completion, Direction};

use super::protocol::{ALWAYS_SHARED, COMMAND_BYTES, Command, Costs, Io, SHARED, code};
use super::workload::{lay_out, scattered_pages};
use super::{PORTAL, Run, Setting, Sweep, Workload};
use crate::Failure;
use crate::client::first_id;
use crate::pattern::Pattern;
use crate::token::Space;

/// How often a quiet trial asks whether to go on.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const WARM_UP_SHARE: u32 = 5;

pub(super) type Watcher<'a> = &'a mut dyn FnMut() -> ControlFlow<()>;

/// One call at a time.
struct Slot {
    /// Empty while the client has it.
    memory: Memory,
    /// With its data and length, and when it started.
    call: Option<(CallId, (Pattern, usize), Instant)>,
}

pub(super) struct Trial<'a> {
    sweep: &'a Sweep,
    setting: Setting,
    node: Node,
    client: Client,
    server: ProcessId,
    seed: u64,
    watcher: Watcher<'a>,
}

impl<'a> Trial<'a> {
    /// Connects to a server that has the same tunables.
    pub(super) fn open(
        sweep: &'a Sweep,
        setting: Setting,
        builder: &Builder,
        server: ProcessId,
        watcher: Watcher<'a>,
    ) -> Result<Self, Failure> {
        let mut options = ClientOptions::new(Space::FIRST_CLIENT.number());
        (options.max_pages_per_rpc, options.max_rpcs_in_flight) =
            (setting.pages, setting.rpcs_in_flight);
        // A replay would hide a failure.
        (options.timeout, options.max_replays) = (sweep.timeout, 0);
        let mut trial = Self {
            sweep,
            setting,
            node: setting.apply(builder.clone())?.build()?,
            client: Client::new(options)?,
            server,
            seed: first_id(),
            watcher,
        };
        let asked = |name| {
            let settings = trial.node.settings();
            let setting = settings.iter().find(|setting| setting.name == name)?;
            (setting.asked).or(ALWAYS_SHARED.contains(&name).then_some(setting.effective))
        };
        let port: u16 = trial.ask(Command::Open(SHARED.map(asked)))?;
        if port != 0 {
            trial.server = ProcessId::user(server.nid(), port);
        }
        Ok(trial)
    }

    /// Adds to `measured`. The error is for what makes the whole sweep worthless.
    pub(super) fn run(mut self, direction: Direction, measured: &mut Run) -> Result<(), Failure> {
        let fragments = self.sweep.workload.client_fragments(self.setting.pages);
        let slots = (0..self.setting.rpcs_in_flight).map(|_| {
            let mut pages = scattered_pages(&mut self.node, fragments.len())?;
            lay_out(&mut pages, fragments.iter().copied());
            Ok(Slot {
                memory: pages.into(),
                call: None,
            })
        });
        let mut slots = match slots.collect::<Result<Vec<_>, Error>>() {
            Ok(slots) => slots,
            Err(cause) => {
                measured.fail(cause);
                return Ok(());
            }
        };
        let time = self.sweep.duration / self.sweep.repeats;
        self.load(direction, &mut slots, time / WARM_UP_SHARE, false, measured)?;
        if measured.errors == 0 {
            self.load(direction, &mut slots, time, true, measured)?;
        }

        let connections = self.node.connections();
        let connection = connections.iter().find(|one| one.peer == self.server);
        measured.depth = connection.map(|one| one.depth).or(measured.depth);
        let all = self.node.fragmentation();
        let ours = Costs::new(&all.total, &all);
        let theirs = match measured.errors {
            0 => self.ask(Command::Close)?,
            _ => Costs::default(),
        };
        let work_requests =
            Some(ours.work_requests.max(theirs.work_requests)).filter(|&count| count > 0);
        measured.work_requests = measured.work_requests.max(work_requests);
        let held = |pages| (self.setting.rpcs_in_flight * pages * ulnet_rpc::PAGE) as u64;
        let offered = held(fragments.len());
        let in_flight = offered.min(held(self.setting.pages));
        // A shared server's peak may be another client's.
        let bounced = theirs.bounce_bytes.max(ours.bounce_bytes).min(in_flight);
        measured.memory_bytes = measured.memory_bytes.max(offered + in_flight + bounced);
        Ok(())
    }

    /// Keeps every slot busy for `time`, or until a call fails.
    fn load(
        &mut self,
        direction: Direction,
        slots: &mut [Slot],
        time: Duration,
        is_measured: bool,
        measured: &mut Run,
    ) -> Result<(), Failure> {
        let (began, rpcs_before) = (Instant::now(), self.client.stats().rpcs);
        let (mut open, mut bytes) = (slots.len(), 0);
        for (index, slot) in slots.iter_mut().enumerate() {
            self.start(direction, index, slot)?;
        }
        while open > 0 {
            let done = self.next_completion()?;
            let (now, index) = (Instant::now(), done.token as usize);
            let (_, data, started) = slots[index].call.take().expect("a call ends once");
            open -= 1;
            if let Some(why) = self.failure_of(&done, direction, data)? {
                if measured.errors == 0 {
                    // The others may wait behind transfers that a kernel would never answer.
                    for (id, ..) in slots.iter().filter_map(|slot| slot.call) {
                        self.client.cancel(&mut self.node, id);
                    }
                } else if done
                    .status
                    .is_err_and(|cause| cause.kind() == ErrorKind::Cancelled)
                {
                    continue;
                }
                measured.fail(why);
                continue;
            }
            bytes += done.moved as u64;
            if is_measured {
                measured.latency_ns.record(now - started);
            }
            slots[index].memory = done.memory;
            if measured.errors == 0 && now - began < time {
                self.start(direction, index, &mut slots[index])?;
                open += 1;
            }
        }
        if is_measured && measured.errors == 0 {
            measured.rpcs += self.client.stats().rpcs - rpcs_before;
            let mebibytes = bytes as f64 / f64::from(1 << 20);
            measured
                .samples
                .push(mebibytes / began.elapsed().as_secs_f64());
        }
        Ok(())
    }

    fn start(&mut self, direction: Direction, index: usize, slot: &mut Slot) -> Result<(), Error> {
        self.seed += 1;
        let (check, seed) = (self.sweep.check, self.seed);
        let mut memory = std::mem::take(&mut slot.memory);
        let (pattern, len) = (Pattern::seeded(check, seed), memory.len());
        if direction == Direction::Write {
            pattern.fill_parts(memory.buffers_mut(), 0, len);
        }
        let zfs_offset = match self.sweep.workload {
            Workload::Zfs(offset) => Some(offset),
            _ => None,
        };
        let io = Io {
            zfs_offset,
            check,
            seed,
        };
        let room = &mut [0; COMMAND_BYTES];
        let call = Call::new(self.server, PORTAL).token(index as u64);
        let call = call.body(Command::Io(io).write(room));
        let started = Instant::now();
        let id = match direction {
            Direction::Write => self.client.write(&mut self.node, call, memory)?,
            Direction::Read => self.client.read(&mut self.node, call, memory)?,
        };
        slot.call = Some((id, (pattern, len), started));
        Ok(())
    }

    /// Why a call failed. Wrong data is no property of a setting, and ends the sweep.
    fn failure_of(
        &self,
        done: &Completion,
        direction: Direction,
        (pattern, len): (Pattern, usize),
    ) -> Result<Option<String>, Failure> {
        let wrong = match (&done.status, done.code) {
            (Err(cause), _) => return Ok(Some(cause.to_string())),
            (_, code::WRONG_DATA) => {
                format!("the server received wrong data: {}", text(&done.reply))
            }
            (_, 1..) => return Ok(Some(self.refusal(done))),
            _ if done.moved != len => {
                format!("{} of {len} bytes were moved", done.moved)
            }
            _ if direction == Direction::Write => return Ok(None),
            _ => match pattern.verify_parts(done.memory.buffers(), 0, len) {
                Ok(()) => return Ok(None),
                Err(mismatch) => format!("the client received wrong data: {mismatch}"),
            },
        };
        Err(Failure::Run(format!("with {}, {wrong}", self.setting)))
    }

    fn refusal(&self, done: &Completion) -> String {
        format!("{} refused: {}", self.server, text(&done.reply))
    }

    fn ask<T: DeserializeOwned>(&mut self, command: Command) -> Result<T, Failure> {
        let (room, began) = (&mut [0; COMMAND_BYTES], Instant::now());
        loop {
            let call = Call::new(self.server, PORTAL).body(command.write(room));
            self.client.call(&mut self.node, call)?;
            let done = self.next_completion()?;
            done.status.clone()?;
            match done.code {
                0 => {
                    let malformed =
                        |_| Failure::Run(format!("{} sent a malformed reply", self.server));
                    return postcard::from_bytes(&done.reply).map_err(malformed);
                }
                code::TRY_LATER if began.elapsed() < self.sweep.timeout => {
                    std::thread::sleep(POLL_INTERVAL)
                }
                _ => return Err(Failure::Run(self.refusal(&done))),
            }
        }
    }

    fn next_completion(&mut self) -> Result<Completion, Failure> {
        loop {
            if (self.watcher)().is_break() {
                return Err(Failure::Run("interrupted".into()));
            }
            if let Some(done) = self.client.next_completion() {
                return Ok(done);
            }
            if let Some(event) = self.node.wait(POLL_INTERVAL) {
                self.client.handle(&mut self.node, event);
            }
        }
    }
}

/// A server's words, on one line.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace(char::is_control, " ")
}
