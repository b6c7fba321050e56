//! No load deadlocks a chain of servers, and no client holds up another.

use std::collections::HashMap;
use std::time::Duration;

use ulnet::Memory;
use ulnet_rpc::{MAX_BULK, Request, Server, ServerOptions};
use ulnet_testkit::Polled;

use crate::rig::PORTAL;
use crate::site::{Network, Site};

const MIB: usize = 1 << 20;

/// Members 0 to 2 are a ring. Each pulls a write, and passes it on as often as its body says.
fn run_ring(site: &mut Site, writers: &[usize], (writes, hops): (usize, u8), says_whose: bool) {
    const LEN: usize = 80 << 10;
    const OWN: u64 = u64::MAX;
    for number in 0..writes {
        let writer = writers[number % writers.len()];
        let (call, data) = (
            site.call_to((number + 1) % 3),
            site[writer].node.buffer(LEN),
        );
        site[writer].write(call.body(&[hops]).token(OWN), data.unwrap());
    }
    let mut pulling: [HashMap<_, Request>; 3] = Default::default();
    let (mut passed_on, mut succeeded) = (Vec::<Request>::new(), 0);
    site.until(|site| {
        for index in 0..site.members.len() {
            let (next, member) = (site.call_to((index + 1) % 3), &mut site[index]);
            while let Some(request) = member.requests.pop_front() {
                let sink = member.node.buffer(request.len).unwrap();
                member.transfer(request.id, sink);
                pulling[index].insert(request.id, request);
            }
            while let Some(moved) = member.moved.pop_front() {
                moved.status.unwrap();
                let request = pulling[index].remove(&moved.id).unwrap();
                let Some(left) = request.body[0].checked_sub(1) else {
                    member.reply(request.id, &[]);
                    continue;
                };
                let next = if says_whose {
                    next.on_behalf_of(&request)
                } else {
                    next
                };
                member.write(
                    next.body(&[left]).token(passed_on.len() as u64),
                    moved.memory,
                );
                passed_on.push(request);
            }
            while let Some(done) = member.done.pop_front() {
                done.status.unwrap();
                match done.token {
                    OWN => succeeded += 1,
                    token => member.reply(passed_on[token as usize].id, &[]),
                }
            }
        }
        (succeeded == writes).then_some(())
    });
    let served = (0..3).map(|index| site[index].server().0.stats().requests);
    assert_eq!(
        served.sum::<u64>() as usize,
        writes * (usize::from(hops) + 1)
    );
}

pub fn a_ring_of_three_takes_a_thousand_writes_at_once(network: Network) {
    run_ring(&mut Site::new(network, 4), &[3], (1000, 2), false);
    run_ring(&mut Site::new(network, 3), &[0, 1, 2], (1000, 2), false);
}

pub fn calls_on_behalf_of_requests_cannot_deadlock_at_any_limit(network: Network) {
    let mut site = Site::new(network, 4);
    for member in &mut site.members {
        let mut options = ServerOptions::from(PORTAL);
        options.max_requests = 1;
        member.server = None;
        member.server = Some(Server::open(&mut member.node, options).unwrap());
        member
            .client
            .set_max_rpcs_in_flight(&mut member.node, 2)
            .unwrap();
    }
    run_ring(&mut site, &[3], (60, 9), true);
}

pub fn a_call_on_behalf_of_a_request_inherits_its_deadline(network: Network) {
    let mut site = Site::new(network, 3);
    let (first, second) = (site.call_to(1), site.call_to(2));
    site[0].call(first.timeout(Duration::from_secs(30)));
    let request = site.request(1);
    for own in [Duration::MAX, Duration::from_secs(20)] {
        site[1].call(second.on_behalf_of(&request).timeout(own));
        let timeout = site.request(2).timeout;
        assert!(
            timeout <= own.min(request.timeout) + Duration::from_millis(50),
            "{timeout:?}"
        );
    }
}

pub fn stopped_clients_hold_only_their_own_shares(network: Network) {
    let mut site = Site::new(network, 4);
    let call = site.call_to(3);
    (0..2).for_each(|client| site.greet(client, 3));
    for client in 0..2 {
        for _ in 0..100 {
            let sink = site[client].untouched(MAX_BULK);
            site[client].read(call, sink);
            site[client].call(call);
        }
    }
    let has_all = |site: &mut Site| {
        let stats = site[3].server().0.stats();
        (stats.requests + stats.waited == 2 + 4 * 64).then_some(())
    };
    site.until(has_all);
    (site[0].is_stopped, site[1].is_stopped) = (true, true);
    // Their transfers begin, and go no further.
    for request in std::mem::take(&mut site[3].requests)
        .iter()
        .filter(|one| one.len > 0)
    {
        let source = site[3].untouched(request.len);
        site[3].transfer(request.id, source);
    }
    let waited = site[3].server().0.stats().waited;
    for len in [4096, MAX_BULK] {
        let source = site[2].untouched(len);
        site[2].write(call, source);
        let request = site.request(3);
        let sink = site[3].untouched(len);
        site[3].transfer(request.id, sink);
        let moved = site.moved(3);
        assert!(moved.id == request.id && moved.status.is_ok());
        site[3].reply(request.id, &[]);
        assert_eq!(site.completion(2).moved, len);
    }
    assert_eq!(site[3].server().0.stats().waited, waited);
}

pub fn a_large_request_keeps_its_turn_among_many_smaller_ones(network: Network) {
    const CROWD: usize = 12;
    let mut site = Site::new(network, CROWD + 2);
    let (large, server) = (CROWD, CROWD + 1);
    let call = site.call_to(server);
    let start = |site: &mut Site, client: usize, memory: Memory| site[client].read(call, memory);
    for client in 0..CROWD {
        for _ in 0..64 {
            let sink = site[client].untouched(4 * MIB);
            start(&mut site, client, sink.into());
        }
        site.until(|site| {
            (site[server].server().0.in_progress() == 64 * (client + 1)).then_some(())
        });
    }
    let (sink, waited) = (
        site[large].untouched(MAX_BULK),
        site[server].server().0.stats().waited,
    );
    start(&mut site, large, sink.into());
    site.until(|site| (site[server].server().0.stats().waited > waited).then_some(()));
    let (held, mut answered) = (site[server].requests.len(), 0);
    site.until(|site| {
        for client in 0..CROWD {
            while let Some(done) = site[client].done.pop_front() {
                start(site, client, done.memory);
            }
        }
        let request = site[server].requests.pop_front()?;
        site[server].reply(request.id, &[]);
        answered += 1;
        (request.len == MAX_BULK).then_some(())
    });
    assert!(answered <= held + CROWD + 1, "{answered} went before it");
}

pub fn a_small_call_does_not_wait_behind_bulk(network: Network) {
    let mut site = Site::new(network, 2);
    site.greet(0, 1);
    let call = site.call_to(1);
    for _ in 0..200 {
        let sink = site[0].untouched(16 * MIB);
        site[0].read(call, sink);
    }
    // The bulk fills its share of the client and the server, and is never answered.
    site.until(|site| (site[1].server().0.in_progress() == 64).then_some(()));
    site[1].requests.clear();
    site.greet(0, 1);
}

/// What is sent to them is more than half of a router's buffers, which then drops it.
pub fn many_stopped_clients_hold_up_no_other_and_lose_nothing(network: Network) {
    const STOPPED: usize = 12;
    const READS: usize = 8;
    const LEN: usize = 8 * MIB;
    let mut site = Site::new(network, STOPPED + 2);
    let (healthy, server) = (STOPPED, STOPPED + 1);
    let call = site.call_to(server);
    for client in 0..STOPPED {
        for _ in 0..READS {
            let sink = site[client].untouched(LEN);
            site[client].read(call, sink);
        }
        site.until(|site| (site[server].requests.len() == READS * (client + 1)).then_some(()));
        site[client].is_stopped = true;
    }
    for request in std::mem::take(&mut site[server].requests) {
        let source = site[server].untouched(LEN);
        site[server].transfer(request.id, source);
    }
    let sink = site[healthy].untouched(LEN);
    site[healthy].read(call, sink);
    let (request, source) = (site.request(server), site[server].untouched(LEN));
    site[server].transfer(request.id, source);
    for (client, reads) in [(healthy, 1), (0, READS), (STOPPED - 1, READS)] {
        site[client].is_stopped = false;
        for _ in 0..reads {
            let moved = site.moved(server);
            moved.status.unwrap();
            site[server].reply(moved.id, &[]);
            assert_eq!(site.completion(client).moved, LEN);
        }
    }
    assert_eq!(site.connections_closed(), 0);
}

/// As a client does that asks every replica and takes the first answer.
pub fn calls_that_give_up_on_a_stopped_server_hold_up_no_others(network: Network) {
    let mut site = Site::new(network, 3);
    site.greet(0, 1);
    site[1].is_stopped = true;
    let (stopped, running) = (site.call_to(1), site.call_to(2));
    for round in 0..3000 {
        let id = site[0].call(stopped.body(&[0; 3000]));
        site[0].call(running.timeout(Duration::from_secs(20)));
        let request = site.until(|site| {
            assert!(site[0].done.is_empty(), "{:?}", site[0].done);
            site[2].requests.pop_front()
        });
        site[2].reply(request.id, &[]);
        site.completion(0).status.unwrap();
        let member = &mut site[0];
        assert!(member.client.cancel(&mut member.node, id));
        let was_kept_back = site.completion(0).status.unwrap_err().did_not_run();
        assert_eq!(was_kept_back, round >= 8);
    }
    site[1].is_stopped = false;
    site[0].call(stopped.body(b"again"));
    let again = site.until(|site| {
        site[1]
            .requests
            .pop_front()
            .filter(|one| *one.body == *b"again")
    });
    site[1].reply(again.id, &[]);
    site.completion(0).status.unwrap();
}
