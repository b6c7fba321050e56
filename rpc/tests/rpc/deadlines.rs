//! A deadline costs only its own call.

use std::time::Duration;

use ulnet::{ErrorKind, Memory};
use ulnet_testkit::Polled;

use crate::site::{Network, Site};

/// Member 0's bulk reads run out of time in mid-transfer, while it and member 1 count at member 2.
pub fn a_counter_beside_reads_that_time_out_counts_each_call_once(network: Network) {
    const LEN: usize = 32 << 20;
    const READ: u64 = 1;
    let mut site = Site::new(network, 3);
    (0..2).for_each(|client| site.greet(client, 2));
    let (call, closed) = (site.call_to(2), site.connections_closed());
    let (mut runs, mut started, mut succeeded, mut cut_short) = (0, 0, 0, 0);
    let (mut open, mut sink) = ([0; 2], Some(Memory::from(site[0].untouched(LEN))));
    site.until(|site| {
        let is_enough = cut_short >= 5 && started >= 100;
        if let Some(memory) = sink.take_if(|_| !is_enough) {
            let timeout = Duration::from_millis(20);
            site[0].read(call.token(READ).timeout(timeout), memory);
        }
        for client in 0..2 {
            while open[client] < 4 && !is_enough {
                site[client].call(call);
                (open[client], started) = (open[client] + 1, started + 1);
            }
            while let Some(done) = site[client].done.pop_front() {
                if done.token == READ {
                    assert_eq!(done.status.unwrap_err().kind(), ErrorKind::TimedOut);
                    sink = Some(done.memory);
                } else {
                    done.status.unwrap();
                    (open[client], succeeded) = (open[client] - 1, succeeded + 1);
                }
            }
        }
        while let Some(request) = site[2].requests.pop_front() {
            if request.len == 0 {
                runs += 1;
                site[2].reply(request.id, &[]);
                continue;
            }
            let source = site[2].untouched(LEN);
            site[2].transfer(request.id, source);
            // The data is under way when the deadline passes, however fast the machine is.
            site[2].node.flush();
            std::thread::sleep(Duration::from_millis(30));
        }
        while let Some(moved) = site[2].moved.pop_front() {
            cut_short += usize::from(moved.status.is_err());
        }
        (is_enough && open == [0; 2] && sink.is_some()).then_some(())
    });
    assert_eq!((runs, succeeded), (started, started));
    assert_eq!(site.connections_closed(), closed);
    assert_eq!(
        site[0].client.stats().replays + site[1].client.stats().replays,
        0
    );
}

/// The client is stopped until its server has given up the transfer and said so.
pub fn a_call_that_its_server_times_out_first_has_timed_out(network: Network) {
    let mut site = Site::new(network, 2);
    site.greet(0, 1);
    let (call, sink) = (site.call_to(1), site[0].untouched(100));
    site[0].read(call.idempotent().timeout(Duration::from_secs(2)), sink);
    let (request, source) = (site.request(1), site[1].untouched(100));
    site[0].is_stopped = true;
    site[1].transfer(request.id, source);
    site.moved(1).status.unwrap_err();
    site[0].is_stopped = false;
    let cause = site.completion(0).status.unwrap_err();
    assert_eq!(cause.kind(), ErrorKind::TimedOut, "{cause}");
    assert_eq!(site[0].client.stats().replays, 0);
}
