//! Folding of log lines. A program of its own, since it installs the process's subscriber.

use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Duration;

use ulnet_core::{Core, CoreSettings, ErrorKind, Level, ProcessId, Stage, Time, Topic, error};
use ulnet_memory::Pool;

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Capture;

impl Write for Capture {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn new_lines() -> Vec<String> {
    let text = String::from_utf8(std::mem::take(&mut *LOG.lock().unwrap())).unwrap();
    text.lines().map(str::to_owned).collect()
}

fn new_core() -> Core {
    let settings = CoreSettings {
        id: "192.0.2.1@o2ib".parse().unwrap(),
        seed: 1,
        timeout: Duration::from_secs(50),
        clock_step: Duration::ZERO,
    };
    Core::new(settings, Pool::new(1 << 20).unwrap())
}

fn lose(core: &mut Core, level: Level, port: u16) {
    let peer = ProcessId::user("192.0.2.2@o2ib".parse().unwrap(), port);
    let cause = error(ErrorKind::Disconnected, format_args!("lost {port}"));
    core.log_failure(level, Topic::Connection, &cause.at(Stage::Transfer, peer));
}

#[test]
fn repeats_are_counted_and_the_count_is_never_lost() {
    tracing_subscriber::fmt().with_writer(|| Capture).init();
    let mut core = new_core();

    (0..100).for_each(|_| lose(&mut core, Level::Debug, 9));
    (0..100).for_each(|_| lose(&mut core, Level::Warn, 1));
    let lines = new_lines();
    assert_eq!(lines.len(), 2, "one peer has two lines: {lines:?}");
    let expected = "WARN ulnet: lost 1 topic=connection peer=U1-192.0.2.2@o2ib stage=transfer";
    assert!(lines[0].ends_with(expected), "{lines:?}");

    (2..=10_000).for_each(|port| lose(&mut core, Level::Warn, port));
    assert_eq!(new_lines().len(), 8, "and all peers ten");
    core.log(Level::Warn, Topic::Link, None, format_args!("other news"));
    lose(&mut new_core(), Level::Warn, 1);
    assert_eq!(
        new_lines().len(),
        2,
        "other topics and nodes have their own"
    );

    assert_eq!(core.next_deadline(), Time(0) + Duration::from_secs(10));
    core.set_time(core.next_deadline());
    core.expire();
    let lines = new_lines();
    assert_eq!(lines.len(), 1, "{lines:?}");
    assert!(
        lines[0].contains("lost 10000 (the last of 10089 similar lines)"),
        "{lines:?}"
    );
    assert!(lines[0].ends_with("folded=10089"), "{lines:?}");
    assert_eq!(core.next_deadline(), Time::NEVER);

    (0..5).for_each(|_| lose(&mut core, Level::Warn, 1));
    drop(core);
    let lines = new_lines();
    assert!(
        lines.len() == 3 && lines[2].ends_with("folded=3"),
        "{lines:?}"
    );
}
