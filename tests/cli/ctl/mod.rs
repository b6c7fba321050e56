//! `ulnet ctl` against running daemons.

mod changes;
mod files;
mod fragments;
mod health;
mod peers;
mod reaching;
mod restarts;
mod routes;
mod routing;
mod rules;
mod showing;
mod slips;
mod workers;

use std::fs;
use std::sync::atomic::{AtomicU8, Ordering};

use yaml_rust2::{Yaml, YamlLoader};

use crate::harness::{Outcome, Process, eventually, scratch, serve, ulnet};

/// NIDs that no other test has, in this run or another. Each call has a net of its own.
fn nids<const N: usize>() -> [String; N] {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let net = NEXT.fetch_add(1, Ordering::Relaxed);
    let [_, _, high, low] = std::process::id().to_be_bytes();
    std::array::from_fn(|index| {
        assert!(index < 4 && net < 251);
        format!(
            "127.{}.{}.{low}@o2ib{net}",
            net + 4,
            (index as u8) << 6 | high & 63
        )
    })
}

fn net_of(nid: &str) -> &str {
    nid.split_once('@').unwrap().1
}

/// A daemon named `name`, on the service port.
fn daemon(name: &str, arguments: &str) -> Process {
    serve(&format!("--name {name} {arguments}")).0
}

/// One with no interface.
fn empty_daemon(name: &str) -> Process {
    let file = write("empty.conf", "# nothing\n");
    let mut daemon = Process::start(&format!("serve --name {name} --config {file}"));
    assert_eq!(daemon.line_after("serving"), "12345-0@lo over lo");
    daemon
}

fn write(name: &str, text: &str) -> String {
    fs::write(scratch(name), text).unwrap();
    scratch(name).to_str().unwrap().into()
}

/// Runs a command on the daemon `a`.
fn ctl(arguments: &str) -> Outcome {
    ulnet(&format!("ctl --name a {arguments}"))
}

#[track_caller]
fn quietly(arguments: &str) {
    let outcome = ctl(arguments).success();
    assert_eq!(outcome.stdout + &outcome.stderr, "");
}

/// The parser refuses repeated keys.
#[track_caller]
fn parse(text: &str) -> Yaml {
    let documents = YamlLoader::load_from_str(text).unwrap();
    let [document] = documents.try_into().expect("one document");
    document
}

#[track_caller]
fn shown(arguments: &str) -> Yaml {
    parse(&ctl(arguments).success().stdout)
}

#[track_caller]
fn keys(map: &Yaml) -> Vec<&str> {
    let keys = map.as_hash().unwrap().keys();
    keys.map(|key| key.as_str().unwrap()).collect()
}

/// The text under `key` in each item of a list.
#[track_caller]
fn column<'a>(list: &'a Yaml, key: &str) -> Vec<&'a str> {
    let items = list.as_vec().unwrap().iter();
    items.map(|item| item[key].as_str().unwrap()).collect()
}

#[track_caller]
fn number(value: &Yaml) -> i64 {
    value.as_i64().unwrap()
}

/// Checks the error block, which follows any warnings, and the exit status.
#[track_caller]
fn assert_problem(outcome: &Outcome, [verb, object]: [&str; 2], errno: i64, words: &str) {
    let lines = outcome.stderr.lines();
    let lines: Vec<_> = lines.skip_while(|l| l.starts_with("ulnet: warn")).collect();
    let block = parse(&lines.join("\n"));
    let item = &block[verb][0][object];
    let says = item["descr"].as_str().is_some_and(|t| t.contains(words));
    let fails = item["errno"].as_i64() == Some(errno) && outcome.code == Some(errno as u8 as i32);
    assert!(says && fails, "not {errno}, {words:?}: {outcome:?}");
}
