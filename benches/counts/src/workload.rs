//! The traffic that is counted, as two ends on the public API.

use ulnet::{Entry, Event, EventKind, Get, Handle, Memory, Node, ProcessId, Put};

use crate::Result;

const PORTAL: u32 = 9;

#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    /// One-way PUTs.
    Put,
    /// One PUT at a time, which the target answers with another.
    Pingpong,
    Get,
}

pub struct Workload {
    pub name: &'static str,
    pub pattern: Pattern,
    pub size: usize,
    window: usize,
    /// How many are counted. Each is an operation of the initiator.
    pub messages: u64,
}

pub const WORKLOADS: [Workload; 5] = [
    Workload::new("put-160B", Pattern::Put, 160, 32, 4000),
    Workload::new("pingpong-160B", Pattern::Pingpong, 160, 1, 4000),
    Workload::new("put-64KiB", Pattern::Put, 64 << 10, 8, 1000),
    Workload::new("put-1MiB", Pattern::Put, 1 << 20, 8, 400),
    Workload::new("get-1MiB", Pattern::Get, 1 << 20, 8, 400),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Initiator,
    Target,
}

impl Role {
    pub const BOTH: [Self; 2] = [Self::Initiator, Self::Target];

    pub fn name(self) -> &'static str {
        match self {
            Self::Initiator => "initiator",
            Self::Target => "target",
        }
    }

    /// What fills the memory that it starts with.
    fn byte(self) -> u8 {
        self as u8 + 1
    }
}

impl Workload {
    const fn new(
        name: &'static str,
        pattern: Pattern,
        size: usize,
        window: usize,
        messages: u64,
    ) -> Self {
        Self {
            name,
            pattern,
            size,
            window,
            messages,
        }
    }
}

pub struct End {
    node: Node,
    peer: ProcessId,
    role: Role,
    workload: &'static Workload,
    entry: Handle,
    idle: Vec<Memory>,
    started: u64,
    /// Operations whose memory has come back.
    finished: u64,
    /// The peer's operations that have reached the entry.
    arrived: u64,
}

impl End {
    pub fn new(
        mut node: Node,
        peer: ProcessId,
        role: Role,
        workload: &'static Workload,
    ) -> Result<Self> {
        let mut filled = || -> Result<Memory> {
            let mut buffer = node.buffer(workload.size)?;
            buffer.fill(role.byte());
            Ok(buffer.into())
        };
        // An answer can overtake the event that returns the buffer it answers.
        let count = workload.window + usize::from(workload.pattern == Pattern::Pingpong);
        let idle = (0..count).map(|_| filled()).collect::<Result<_>>()?;
        let (entry, memory) = (Entry::for_put_and_get(PORTAL, 0), filled()?);
        Ok(Self {
            entry: node.attach(entry.unlimited().remote_offsets(), memory)?,
            node,
            peer,
            role,
            workload,
            idle,
            started: 0,
            finished: 0,
            arrived: 0,
        })
    }

    /// Does all that it can towards `total` messages, without the card.
    pub fn step(&mut self, total: u64) -> Result<()> {
        loop {
            self.start_allowed(total)?;
            match self.node.poll() {
                Some(event) => self.handle(event)?,
                None => return Ok(()),
            }
        }
    }

    fn start_allowed(&mut self, total: u64) -> Result<()> {
        let allowed = match (self.workload.pattern, self.role) {
            (Pattern::Pingpong, Role::Initiator) => total.min(self.arrived + 1),
            (Pattern::Pingpong, Role::Target) => self.arrived,
            (_, Role::Initiator) => total,
            (_, Role::Target) => 0,
        };
        while self.started < allowed
            && let Some(memory) = self.idle.pop()
        {
            match self.workload.pattern {
                Pattern::Get => self.node.get(Get::new(self.peer, PORTAL, 0), memory),
                _ => self.node.put(Put::new(self.peer, PORTAL, 0), memory),
            }?;
            self.started += 1;
        }
        Ok(())
    }

    fn handle(&mut self, event: Event) -> Result<()> {
        event.status?;
        if event.length != self.workload.size {
            return Err(format!("a message had {} bytes", event.length).into());
        }
        self.arrived += u64::from(matches!(event.kind, EventKind::Put | EventKind::Get));
        if let Some(memory) = event.memory {
            self.finished += 1;
            self.idle.push(memory);
        }
        Ok(())
    }

    /// Grows with every event.
    pub fn progress(&self) -> u64 {
        self.finished + self.arrived
    }

    pub fn has_done(&self, total: u64) -> bool {
        let is_both = self.workload.pattern == Pattern::Pingpong;
        let share = |role| total * u64::from(is_both || self.role == role);
        (self.finished, self.arrived) == (share(Role::Initiator), share(Role::Target))
    }

    /// Fails unless its sinks hold the peer's bytes.
    pub fn check_data(mut self) -> Result<()> {
        let mut bytes = vec![0; self.workload.size];
        match (self.workload.pattern, self.role) {
            (Pattern::Put, Role::Initiator) | (Pattern::Get, Role::Target) => return Ok(()),
            (Pattern::Get, Role::Initiator) => {
                let sink = self.idle.pop().and_then(|memory| memory.into_buffer().ok());
                bytes.copy_from_slice(&sink.ok_or("a sink did not come back")?);
            }
            _ => self.node.peek(self.entry, 0, &mut bytes)?,
        }
        let theirs = Role::BOTH[1 - self.role as usize].byte();
        if bytes.iter().all(|&byte| byte == theirs) {
            Ok(())
        } else {
            Err("a sink does not hold the peer's bytes".into())
        }
    }
}
