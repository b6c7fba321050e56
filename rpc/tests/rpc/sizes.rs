//! One call is one request, whatever its length and wherever its bytes lie.

use ulnet::{Buffer, Memory};
use ulnet_rpc::{MAX_BODY, MAX_BULK, MAX_REPLY};
use ulnet_testkit::{Polled, pattern};

use crate::site::{Network, Site};

const MIB: usize = 1 << 20;

/// It starts a little way into a page, as a long allocation does.
fn on_the_heap(site: &mut Site, member: usize, seed: u64, len: usize) -> Buffer {
    site[member].node.adopt(pattern::data(seed, len)).unwrap()
}

pub fn a_write_from_the_heap_is_one_request(network: Network) {
    let mut site = Site::new(network, 2);
    for len in [4 * MIB, MAX_BULK] {
        let (call, data) = (site.call_to(1), on_the_heap(&mut site, 0, 1, len));
        site[0].write(call, data);
        let request = site.request(1);
        assert_eq!((request.offset, request.len, request.total), (0, len, len));
        let sink = site[1].node.buffer(len).unwrap();
        site[1].transfer(request.id, sink);
        pattern::check(&site.moved(1).memory, 1, len);
        site[1].reply(request.id, &[]);
        assert_eq!(site.completion(0).moved, len);
    }
    assert_eq!(site[1].server().0.stats().requests, 2);
}

pub fn two_writes_at_once_leave_one_of_them_whole(network: Network) {
    const LEN: usize = 16 * MIB;
    let mut site = Site::new(network, 3);
    let (call, mut chunk) = (site.call_to(2), vec![0; LEN]);
    for round in 0..3 {
        for client in 0..2 {
            let data = site[client]
                .node
                .adopt(vec![2 * round + client as u8 + 1; LEN]);
            site[client].write(call, data.unwrap());
        }
        let mut offsets = std::collections::HashMap::new();
        site.until(|site| {
            while let Some(request) = site[2].requests.pop_front() {
                let sink = site[2].node.buffer(request.len).unwrap();
                site[2].transfer(request.id, sink);
                offsets.insert(request.id, request.offset);
            }
            while let Some(moved) = site[2].moved.pop_front() {
                let bytes = &moved.memory.buffers()[0];
                chunk[offsets[&moved.id]..][..bytes.len()].copy_from_slice(bytes);
                site[2].reply(moved.id, &[]);
            }
            (site[0].done.len() + site[1].done.len() == 2).then_some(())
        });
        (0..2).for_each(|client| site.completion(client).status.unwrap());
        assert_eq!(offsets.len(), 2);
        assert!(chunk[0] > 2 * round && chunk == vec![chunk[0]; LEN]);
    }
}

pub fn pieces_are_cut_at_offsets_in_the_call_and_share_its_id(network: Network) {
    let mut site = Site::new(network, 2);
    site[0].client.set_max_pages_per_rpc(256).unwrap();
    let ids = [0, 1].map(|_| {
        let (call, data) = (site.call_to(1), on_the_heap(&mut site, 0, 2, 3 * MIB + 5));
        site[0].write(call, data);
        let mut pieces = [(); 4].map(|()| site.request(1));
        pieces.sort_by_key(|piece| piece.offset);
        let ranges = pieces.each_ref().map(|piece| (piece.offset, piece.len));
        assert_eq!(ranges, [(0, MIB), (MIB, MIB), (2 * MIB, MIB), (3 * MIB, 5)]);
        assert!(
            pieces
                .iter()
                .all(|piece| piece.call_id == pieces[0].call_id)
        );
        pieces[0].call_id
    });
    assert_ne!(ids[0], ids[1]);
}

pub fn a_handler_moves_a_request_in_ranges(network: Network) {
    const LEN: usize = 5 * MIB + 77;
    let data = pattern::data(3, LEN);
    let ranges = [4 * MIB + 1..LEN, 0..100, 3 * MIB..4 * MIB + 1, 100..3 * MIB];
    let mut site = Site::new(network, 2);
    let call = site.call_to(1);

    let source = on_the_heap(&mut site, 0, 3, LEN);
    site[0].write(call, source);
    let id = site.request(1).id;
    for range in ranges.clone() {
        let (server, node) = site[1].server();
        let sink = node.buffer(range.len()).unwrap();
        server.transfer_range(node, id, range.start, sink).unwrap();
    }
    for _ in 0..ranges.len() {
        let moved = site.moved(1);
        let bytes = &moved.memory.buffers()[0];
        assert!(moved.status.is_ok() && **bytes == data[moved.offset..][..bytes.len()]);
    }
    site[1].reply(id, &[]);
    assert_eq!(site.completion(0).moved, LEN);

    for (count, moved) in [(4, LEN), (3, 100)] {
        let sink = site[0].untouched(LEN);
        site[0].read(call, sink);
        let id = site.request(1).id;
        for range in ranges[..count].iter().cloned() {
            let (server, node) = site[1].server();
            let source = node.adopt(data[range.clone()].to_vec()).unwrap();
            server
                .transfer_range(node, id, range.start, source)
                .unwrap();
            site.moved(1).status.unwrap();
        }
        for (offset, words) in [(99, "sent already"), (LEN - 1, "outside")] {
            let (server, node) = site[1].server();
            let source = node.buffer(2).unwrap();
            let refused = server.transfer_range(node, id, offset, source).unwrap_err();
            assert!(refused.to_string().contains(words), "{refused}");
        }
        site[1].reply(id, &[]);
        let done = site.completion(0);
        assert!(done.moved == moved && done.memory.buffers()[0][..moved] == data[..moved]);
    }
}

pub fn a_list_of_very_many_buffers_is_one_request(network: Network) {
    const COUNT: usize = 30_000;
    let (mut site, data) = (Site::new(network, 2), pattern::data(4, 3 * COUNT));
    let buffers = (0..COUNT).map(|_| site[0].node.buffer(3).unwrap());
    let (sink, call) = (Memory::from(buffers.collect::<Vec<_>>()), site.call_to(1));
    site[0].read(call, sink);
    let id = site.request(1).id;
    let source = on_the_heap(&mut site, 1, 4, data.len());
    site[1].transfer(id, source);
    site.moved(1).status.unwrap();
    site[1].reply(id, &[]);
    let done = site.completion(0);
    assert_eq!(
        (done.moved, done.memory.buffers().len()),
        (data.len(), COUNT)
    );
    assert!(pattern::contents(&done.memory) == data);
}

pub fn a_reply_needs_no_guessed_size(network: Network) {
    let mut site = Site::new(network, 2);
    for len in [MAX_BODY, MAX_BODY + 1, 3 * MIB + 1, MAX_REPLY] {
        let (call, reply) = (site.call_to(1), pattern::data(5, len));
        site[0].call(call);
        let id = site.request(1).id;
        let (server, node) = site[1].server();
        server.reply(node, id, 7, &reply).unwrap();
        let done = site.completion(0);
        done.status.unwrap();
        assert!(done.code == 7 && *done.reply == *reply);
        site.until(|site| (site[1].server().0.in_progress() == 0).then_some(()));
    }
}
