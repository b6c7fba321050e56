//! Many clients return to one server.

use std::time::Duration;

use super::simulation::Report;
use crate::crowd::Crowd;
use crate::violation::{Checked, ensure};

const OUTAGE: Duration = Duration::from_secs(30);
const SLICE: Duration = Duration::from_millis(100);
const MOST_SLICES: u32 = 300;
/// Fewer clients may well come in one slice by chance.
const HARMLESS_BURST: u64 = 20;

pub(super) fn stampede(report: &mut Report, seed: u64, clients: usize) -> Checked {
    let mut crowd = Crowd::new(clients, seed)?;
    let text = format_args!("{clients} clients are connected to one server");
    report.say(crowd.now(), text);

    crowd.stop_server();
    crowd.insists = true;
    (0..clients).try_for_each(|client| crowd.call(client, false))?;
    let text = "the server dies; every client calls it at once, and again after each failure";
    report.say(crowd.now(), text);
    let (clients, before) = (clients as u64, crowd.requests());
    crowd.run_for(OUTAGE)?;
    let requests = crowd.requests() - before;
    let each = requests as f64 / clients as f64;
    let text = format_args!(
        "the server starts; its host has had {requests} connection requests, {each:.1} a client"
    );
    report.say(crowd.now(), text);
    ensure!(
        requests < 2 * OUTAGE.as_secs() * clients,
        "the attempts do not back off"
    );

    crowd.start_server()?;
    let (start, mut peak) = (crowd.now(), 0);
    while crowd.answered < 2 * clients {
        ensure!(
            crowd.now() < start + SLICE * MOST_SLICES,
            "some clients do not return"
        );
        let before = crowd.requests();
        crowd.run_for(SLICE)?;
        peak = peak.max(crowd.requests() - before);
    }
    let took = crowd.now() - start;
    let text = format_args!(
        "all are served again after {took:.1?}; at most {peak} connected in any {SLICE:?}"
    );
    report.say(crowd.now(), text);
    ensure!(
        peak <= HARMLESS_BURST.max(clients / 5),
        "the clients return in a herd"
    );
    Ok(())
}
