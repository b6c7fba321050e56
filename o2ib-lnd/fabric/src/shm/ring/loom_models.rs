//! The rings under every interleaving and every reordering that loom knows.
//!
//! `RUSTFLAGS="--cfg loom" cargo test -p ulnet-fabric --release --lib loom --target-dir target/loom`

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread;
use ulnet_memory::RawBytes;

use super::sync::AtomicU32;
use super::sync::Ordering::Relaxed;
use super::{Barrier, CONSUMED, Control, Header, Kind, PUSHED, Rings, Storage};

/// One-byte records, in cells that report a data race.
struct Memory {
    control: Control,
    slots: Vec<(Header, UnsafeCell<u8>)>,
}

// SAFETY: loom checks every access to the cells.
unsafe impl Sync for Memory {}

impl Storage for Arc<Memory> {
    fn slots(&self) -> u32 {
        self.slots.len() as u32
    }

    fn record_bytes(&self) -> u32 {
        1
    }

    fn control(&self) -> &Control {
        &self.control
    }

    unsafe fn header(&self, slot: u32) -> &Header {
        &self.slots[slot as usize].0
    }

    unsafe fn fill(&self, slot: u32, head: &[u8], _payload: RawBytes<'_>) {
        // SAFETY: loom runs one thread at a time.
        self.slots[slot as usize]
            .1
            .with_mut(|byte| unsafe { *byte = head[0] });
    }

    unsafe fn body(&self, slot: u32, _len: u32) -> RawBytes<'_> {
        // SAFETY: the cell lives as long as `self`.
        self.slots[slot as usize]
            .1
            .with(|byte| unsafe { RawBytes::new(byte, 1) })
    }
}

type End = Rings<Arc<Memory>>;

fn ends(slots: usize) -> (End, End) {
    let [out, back] = [(); 2].map(|()| {
        let slots = (0..slots)
            .map(|_| (Header::default(), UnsafeCell::new(0)))
            .collect();
        Arc::new(Memory {
            control: Control::default(),
            slots,
        })
    });
    (Rings::new(back.clone(), out.clone()), Rings::new(out, back))
}

fn push(end: &mut End, byte: u8) -> bool {
    end.push(Kind::Message, &[byte], RawBytes::EMPTY)
}

fn pop(end: &mut End) -> u8 {
    loop {
        if let Some((_, bytes)) = end.peek().unwrap() {
            let [byte] = bytes.read(0).unwrap();
            end.consume();
            end.publish();
            return byte;
        }
        thread::yield_now();
    }
}

#[test]
fn records_arrive_in_order_and_none_is_overwritten() {
    loom::model(|| {
        let (mut writer, mut reader) = ends(2);
        let reading = thread::spawn(move || [(); 3].map(|()| pop(&mut reader)));
        for byte in 1..=3 {
            while !push(&mut writer, byte) {
                thread::yield_now();
                writer.refresh().unwrap();
            }
        }
        assert_eq!(reading.join().unwrap(), [1, 2, 3]);
    });
}

#[test]
fn an_answer_brings_room_with_it() {
    loom::model(|| {
        let (mut asker, mut answerer) = ends(1);
        let answering = thread::spawn(move || {
            for _ in 0..2 {
                let byte = pop(&mut answerer);
                assert!(push(&mut answerer, byte + 10));
            }
        });
        for byte in 1..=2 {
            assert!(push(&mut asker, byte));
            assert_eq!(pop(&mut asker), byte + 10);
        }
        answering.join().unwrap();
    });
}

#[test]
fn a_reader_never_sleeps_through_a_record() {
    loom::model(|| {
        let (mut writer, reader) = ends(1);
        let sleeping = thread::spawn(move || {
            reader.arm(PUSHED);
            reader.is_empty().unwrap()
        });
        assert!(push(&mut writer, 1));
        let rung = writer.must_wake(&Barrier::new(), PUSHED);
        assert!(!sleeping.join().unwrap() || rung);
    });
}

#[test]
fn a_writer_never_sleeps_through_room() {
    loom::model(|| {
        let (mut writer, mut reader) = ends(1);
        assert!(push(&mut writer, 1));
        let sleeping = thread::spawn(move || {
            writer.arm(PUSHED | CONSUMED);
            writer.refresh().unwrap();
            writer.free() == 0
        });
        pop(&mut reader);
        let rung = reader.must_wake(&Barrier::new(), CONSUMED);
        assert!(!sleeping.join().unwrap() || rung);
    });
}

#[test]
fn a_reader_that_sleeps_again_and_again_gets_everything() {
    loom::model(|| {
        let (mut writer, mut reader) = ends(2);
        let reading = thread::spawn(move || {
            [(); 2].map(|()| {
                while reader.is_empty().unwrap() {
                    reader.arm(PUSHED);
                    if reader.is_empty().unwrap() {
                        // loom reports a deadlock if the doorbell never rings.
                        thread::park();
                    }
                    reader.disarm();
                }
                pop(&mut reader)
            })
        });
        for byte in 1..=2 {
            assert!(push(&mut writer, byte));
            if writer.must_wake(&Barrier::new(), PUSHED) {
                reading.thread().unpark();
            }
        }
        assert_eq!(reading.join().unwrap(), [1, 2]);
    });
}

#[test]
fn a_copy_of_reused_memory_is_never_trusted() {
    loom::model(|| {
        let (mut writer, reader) = ends(1);
        let source = Arc::new(AtomicU32::new(1));
        let mapped = source.clone();
        let copying = thread::spawn(move || (mapped.load(Relaxed), reader.sources_intact()));
        writer.close();
        source.store(2, Relaxed);
        assert_ne!(copying.join().unwrap(), (2, true));
    });
}

#[test]
fn a_copy_of_a_withdrawn_source_is_never_trusted() {
    loom::model(|| {
        let (mut writer, reader) = ends(1);
        assert!(push(&mut writer, 1));
        let source = Arc::new(AtomicU32::new(1));
        let mapped = source.clone();
        let copying = thread::spawn(move || (mapped.load(Relaxed), reader.is_withdrawn()));
        writer.withdraw(0);
        source.store(2, Relaxed);
        assert_ne!(copying.join().unwrap(), (2, false));
    });
}
