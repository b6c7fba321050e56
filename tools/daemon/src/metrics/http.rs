//! As much HTTP as a scraper needs: one request on each connection.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use super::Page;
use crate::control::wire::{is_transient, time_left};

const MAX_REQUEST_BYTES: usize = 8 << 10;
const REQUEST_TIME: Duration = Duration::from_secs(2);
const RESPONSE_TIME: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A status, and the line that explains it.
type Refusal = (&'static str, &'static str);

pub(super) fn answer(stream: &TcpStream, page: impl FnOnce() -> Page) -> io::Result<()> {
    let deadline = Instant::now() + REQUEST_TIME;
    let request = read_request(stream, deadline);
    let is_head = request.as_ref().is_ok_and(|(method, _)| method == "HEAD");
    let page = request.and_then(
        |(method, target)| match (&*method, target.split('?').next()) {
            ("GET" | "HEAD", Some("/metrics")) => {
                page().map_err(|why| ("503 Service Unavailable", why))
            }
            ("GET" | "HEAD", _) => Err(("404 Not Found", "the only page is /metrics")),
            _ => Err(("405 Method Not Allowed", "use GET")),
        },
    );
    let (status, kind, body) = match page {
        Ok(page) => ("200 OK", OPEN_METRICS, page),
        Err((status, why)) => (status, "text/plain", format!("{why}\n").into()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if is_head { "" } else { &body }
    );
    write(stream, response.as_bytes())?;
    // Closing with bytes unread would reset the connection, and the response with it.
    stream.shutdown(Shutdown::Write)?;
    while read(stream, &mut [0; 4096], deadline)? > 0 {}
    Ok(())
}

/// Returns the method and the target.
fn read_request(stream: &TcpStream, deadline: Instant) -> Result<(String, String), Refusal> {
    let (mut head, mut len) = (vec![0; MAX_REQUEST_BYTES], 0);
    while len < MAX_REQUEST_BYTES {
        len += match read(stream, &mut head[len..], deadline) {
            Err(cause) if cause.kind() == ErrorKind::TimedOut => {
                return Err(("408 Request Timeout", "a request may take 2 seconds"));
            }
            Ok(0) | Err(_) => return Err(("400 Bad Request", "the request broke off")),
            Ok(count) => count,
        };
        // The shortest header takes three bytes, so only the limit on bytes applies.
        let mut headers = vec![httparse::EMPTY_HEADER; len / 3];
        let mut request = httparse::Request::new(&mut headers);
        match (
            request.parse(&head[..len]),
            request.method.zip(request.path),
        ) {
            (Ok(httparse::Status::Partial), _) => {}
            (Ok(_), Some((method, target))) => return Ok((method.into(), target.into())),
            _ => return Err(("400 Bad Request", "only HTTP/1 is spoken, without TLS")),
        }
    }
    let status = "431 Request Header Fields Too Large";
    Err((status, "a request may have 8 KiB"))
}

fn read(mut stream: &TcpStream, space: &mut [u8], deadline: Instant) -> io::Result<usize> {
    loop {
        stream.set_read_timeout(Some(time_left(deadline)?))?;
        match stream.read(space) {
            Err(cause) if is_transient(&cause) => {}
            result => return result,
        }
    }
}

/// A socket's timeout is for each wait, so the pieces are small.
fn write(mut stream: &TcpStream, bytes: &[u8]) -> io::Result<()> {
    let deadline = Instant::now() + RESPONSE_TIME;
    bytes.chunks(4096).try_for_each(|piece| {
        stream.set_write_timeout(Some(time_left(deadline)?))?;
        stream.write_all(piece)
    })
}
