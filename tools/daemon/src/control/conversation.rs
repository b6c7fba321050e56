//! One client, served on a thread of its own so that it cannot hold up the node.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::geteuid;

use super::wire::{self, Envelope, MAX_REQUEST_BYTES, PATIENCE, VERSION, Versioned};
use crate::{Inbox, Request};

/// How often to see whether a client still waits for its answer.
const GLANCE: Duration = Duration::from_millis(500);

pub(super) fn hold(stream: &UnixStream, inbox: &Inbox) {
    let request = greet(stream).and_then(|()| read_request(stream));
    let reply = request.and_then(|request| await_answer(stream, inbox, request));
    let reply = reply.unwrap_or_else(wire::refusal);
    // The client is the only one to tell.
    let _ = wire::send(stream, &reply, Instant::now() + PATIENCE);
}

fn greet(stream: &UnixStream) -> Result<(), String> {
    let user = wire::peer_user(stream).map_err(|cause| cause.to_string())?;
    if user != 0 && user != geteuid().as_raw() {
        return Err("only the daemon's own user and root may control it".into());
    }
    let greeting = wire::reply(Ok(Versioned { version: VERSION }));
    wire::send(stream, &greeting, Instant::now() + PATIENCE).map_err(|cause| cause.to_string())
}

fn read_request(stream: &UnixStream) -> Result<Request, String> {
    let unreadable = |cause: io::Error| format!("cannot read the request: {cause}");
    let line = wire::receive(stream, MAX_REQUEST_BYTES, Instant::now() + PATIENCE);
    let line = line.map_err(unreadable)?;
    let malformed = |cause: serde_json::Error| unreadable(cause.into());
    let Versioned { version } = serde_json::from_slice(&line).map_err(malformed)?;
    if version != VERSION {
        return Err(format!(
            "the request is of version {version}, and the daemon speaks {VERSION}"
        ));
    }
    let envelope: Envelope<Request> = serde_json::from_slice(&line).map_err(malformed)?;
    Ok(envelope.request)
}

fn await_answer(stream: &UnixStream, inbox: &Inbox, request: Request) -> Result<Vec<u8>, String> {
    let answer = inbox.post(request);
    loop {
        match answer.recv_timeout(GLANCE) {
            Ok(encode) => return Ok(encode()),
            Err(RecvTimeoutError::Disconnected) => return Err("the daemon is stopping".into()),
            Err(RecvTimeoutError::Timeout) if has_left(stream) => return Ok(Vec::new()),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}

fn has_left(stream: &UnixStream) -> bool {
    // A hang-up is reported unasked.
    let mut watched = [PollFd::new(stream, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}
