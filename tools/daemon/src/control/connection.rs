//! One client, served on a thread of its own so that it cannot hold up the node.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::geteuid;

use super::wire::{self, Envelope, MAX_REQUEST_BYTES, TIMEOUT, VERSION, Versioned};
use crate::sample::Sample;
use crate::{Request, RequestQueue};

/// How often to see whether a client still waits for its answer.
const HANGUP_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub(super) fn serve(stream: &UnixStream, queue: &RequestQueue) {
    let request = greet(stream).and_then(|()| read_request(stream));
    let reply = request.and_then(|request| await_answer(stream, queue, request));
    let reply = reply.unwrap_or_else(wire::refusal);
    // The client is the only one to tell.
    let _ = wire::send(stream, &reply, Instant::now() + TIMEOUT);
}

fn greet(stream: &UnixStream) -> Result<(), String> {
    let user = wire::peer_user(stream).map_err(|cause| cause.to_string())?;
    if user != 0 && user != geteuid().as_raw() {
        return Err("only the daemon's own user and root may control it".into());
    }
    let greeting = wire::reply(Ok(Versioned { version: VERSION }));
    wire::send(stream, &greeting, Instant::now() + TIMEOUT).map_err(|cause| cause.to_string())
}

fn read_request(stream: &UnixStream) -> Result<Request, String> {
    let unreadable = |cause: io::Error| format!("cannot read the request: {cause}");
    let line = wire::receive(stream, MAX_REQUEST_BYTES, Instant::now() + TIMEOUT);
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

fn await_answer(
    stream: &UnixStream,
    queue: &RequestQueue,
    request: Request,
) -> Result<Vec<u8>, String> {
    if let Request::Sample = request {
        return Ok(wire::reply(Ok(Sample::from(&*queue.sampler().read()?))));
    }
    let answer = queue.post(request);
    loop {
        match answer.recv_timeout(HANGUP_CHECK_INTERVAL) {
            Ok(encode) => return Ok(encode()),
            Err(RecvTimeoutError::Disconnected) => return Err("the daemon is stopping".into()),
            Err(RecvTimeoutError::Timeout) if has_hung_up(stream) => return Ok(Vec::new()),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}

fn has_hung_up(stream: &UnixStream) -> bool {
    // A hang-up is reported unasked.
    let mut watched = [PollFd::new(stream, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}
