//! A survey's stored results, and lists and files of hosts.

#![no_main]

use std::fs;
use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use tempfile::TempDir;
use ulnet_survey::hosts::{Group, Member};
use ulnet_survey::results::{
    End, Host, HostFigures, Pair, Rail, Run, Step, Survey, Tick, Traffic, Writer,
};

static SCRATCH: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

/// No shell or program can take a host's name for anything but a name.
fn hosts(list: &str) {
    let Ok(group) = list.parse::<Group>() else {
        return;
    };
    for member in group.members() {
        if let Member::Host(host) = member {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-:@".contains(c);
            for word in [host.name()].into_iter().chain(host.user()) {
                assert!(word.chars().all(is_plain) && !word.starts_with('-'));
            }
        }
    }
}

/// What is accepted can be used.
fn result(bytes: &[u8]) {
    let Ok(survey) = Survey::parse(bytes.into()) else {
        return;
    };
    survey.write_csv(&mut Vec::new()).unwrap();
    for step in &survey.steps {
        assert!(step.traffic.mib_per_s(step.seconds).is_finite());
        step.latency_ns.percentiles();
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let path = SCRATCH.path().join("result");
    let mut writer = Writer::create(Run::default(), Some(&path), None, true).unwrap();
    let (seconds, mut traffic) = (1.0, Traffic::default());
    (traffic.rpcs, traffic.bytes_written) = (1000, u64::MAX / 2);
    let mut step = Step {
        seconds,
        traffic,
        latency_ns: [(1000, 1000)].into_iter().collect(),
        timeline: vec![Tick::default()],
        hosts: vec![HostFigures::default()],
        rails: vec![Rail::default()],
        pairs: vec![Pair::default()],
        ..Step::default()
    };
    (step.pairs[0].server, step.pairs[0].traffic) = (1, traffic);
    (0..2).for_each(|_| writer.host(Host::default()).unwrap());
    writer.step(step.clone()).unwrap();
    step.continues = true;
    writer.step(step).unwrap();
    writer.lost(1, "gone".into()).unwrap();
    writer.end(End::default()).unwrap();
    let list = "c[01-04],root@oss[1-4,7]\n192.0.2.[1-8/2]@o2ib # rack\n";
    vec![
        fs::read(path).unwrap(),
        list.into(),
        "c[1-3]x[08-10]".into(),
    ]
}

fuzz_target!(init: ulnet_fuzz::sow(seeds()), |data: &[u8]| {
    if data.starts_with(b"{") {
        return result(data);
    }
    // A list with these may name any file, and a file's lines cannot.
    if let Ok(list) = str::from_utf8(data)
        && !list.contains(['^', '/'])
    {
        return hosts(list);
    }
    let path = SCRATCH.path().join("hosts");
    fs::write(&path, data).unwrap();
    hosts(&format!("^{}", path.display()));
});
