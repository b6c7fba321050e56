//! `serve --metrics`: answers Prometheus, on threads apart from the node's.

mod families;
mod http;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;
use ulnet_types::Failure;

use crate::RequestQueue;
use crate::sample::Sample;

/// Further clients wait in the listener's queue.
const THREADS: usize = 8;
/// However many ask, the node takes no more snapshots than one in this time.
const FRESH_FOR: Duration = Duration::from_millis(250);
/// After a failure to accept, such as a lack of descriptors, which would recur at once.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

type Page = Result<Arc<str>, &'static str>;

struct Exporter {
    listener: TcpListener,
    queue: RequestQueue,
    latest: Mutex<Option<(Instant, Page)>>,
}

/// Serves `/metrics` for as long as the process lasts, and returns the address with its port.
pub fn serve_metrics(address: SocketAddr, queue: RequestQueue) -> Result<SocketAddr, Failure> {
    start(address, queue)
        .map_err(|cause| Failure::Run(format!("cannot serve metrics on {address}: {cause}")))
}

fn start(address: SocketAddr, queue: RequestQueue) -> io::Result<SocketAddr> {
    let exporter = Arc::new(Exporter {
        listener: TcpListener::bind(address)?,
        queue,
        latest: Mutex::default(),
    });
    for _ in 0..THREADS {
        let exporter = exporter.clone();
        (thread::Builder::new().name("metrics".into())).spawn(move || exporter.run())?;
    }
    exporter.listener.local_addr()
}

impl Exporter {
    fn run(&self) {
        for stream in self.listener.incoming() {
            match stream {
                // The client is the only one to tell.
                Ok(stream) => _ = http::answer(&stream, || self.page()),
                Err(_) => thread::sleep(ACCEPT_BACKOFF),
            }
        }
    }

    fn page(&self) -> Page {
        let mut latest = self.latest.lock();
        latest.take_if(|(made, _)| made.elapsed() >= FRESH_FOR);
        let (_, page) = latest.get_or_insert_with(|| {
            let page = self.ask_node();
            (Instant::now(), page)
        });
        page.clone()
    }

    fn ask_node(&self) -> Page {
        let reading = self.queue.sampler().read()?;
        let (snapshot, sample) = (&reading.snapshot, Sample::from(&*reading));
        Ok(families::encode(snapshot.totals, snapshot.router.clone(), sample).into())
    }
}
