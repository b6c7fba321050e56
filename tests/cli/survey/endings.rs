//! Hosts that fail, and consoles that do.

use rustix::process::Signal;

use super::*;
use crate::harness::{eventually, in_a_shell, is_running, on_a_full_disk, signal};

const HOSTS: [&str; 3] = ["a", "b", "c"];

/// It is running its first step when this returns. The load is light, since it may last.
fn under_way(arguments: &str) -> Process {
    let ssh = through_mock_ssh("");
    let mut console = start(&mut survey(&format!(
        "--hosts a,b,c {ssh} --size 4K --rate 200 {arguments}"
    )));
    console.line_after("load");
    console
}

fn await_first_part() {
    let has_step = |result: Survey| !result.steps.is_empty();
    eventually("a part is stored", || {
        Survey::read(&scratch("result.json")).is_ok_and(has_step)
    });
}

fn are_agents_gone() -> bool {
    HOSTS.iter().all(|host| !is_running(agent_of(host)))
}

#[test]
fn a_host_that_cannot_be_reached_is_named_and_the_rest_go_on() {
    let ssh = through_mock_ssh("[ $1 != down ] || { echo 'ssh: No route to host' >&2; exit 255; }");
    let outcome = run(&format!(
        "--clients a,down,b --servers c {ssh} --test ping --seconds 0.5"
    ));
    assert_eq!(outcome.code, Some(1));
    assert!(
        outcome.stderr.contains("lost down: ssh: No route to host"),
        "{outcome:?}"
    );
    let result = stored();
    assert_eq!(lost(&result), ["down"]);
    assert_adds_up(&result.steps[0]);
    assert!(are_agents_gone());
}

#[test]
fn with_no_host_left_there_is_still_a_result() {
    let outcome = run("--hosts a,b --launcher local --interface nowhere0");
    assert_eq!(outcome.code, Some(1));
    assert!(
        outcome
            .stderr
            .contains("lost b: it has no IPv4 address on nowhere0"),
        "{outcome:?}"
    );
    assert_eq!(
        stored().end.unwrap().stopped.unwrap(),
        "too few hosts were left"
    );
}

#[test]
fn a_host_that_dies_or_hangs_is_named_and_the_rest_go_on() {
    for (fate, cause) in [
        (Signal::KILL, "killed by signal 9"),
        (Signal::STOP, "did not answer"),
    ] {
        let mut console = under_way("--test write,read --seconds 1 --timeout 3");
        signal(agent_of("b"), fate);
        let outcome = console.finish();
        assert!(
            outcome.code == Some(1) && outcome.stderr.contains(cause),
            "{outcome:?}"
        );
        let result = stored();
        assert_eq!(lost(&result), ["b"]);
        assert_eq!(result.steps[1].pairs.len(), 2);
        assert_adds_up(&result.steps[1]);
        assert!(are_agents_gone());
    }
}

#[test]
fn an_interrupted_survey_keeps_what_it_measured() {
    let page = scratch("page.html");
    let mut console = under_way(&format!("--seconds 600 --report {}", page.display()));
    await_first_part();
    signal(console.pid(), Signal::INT);
    console
        .finish()
        .assert_one_line(1, "stopped early: interrupted");
    assert!(are_agents_gone());
    assert_adds_up(&stored().steps[0]);
    assert!(fs::read_to_string(page).unwrap().contains("interrupted"));
}

#[test]
fn agents_end_when_their_console_is_killed_and_its_result_can_be_read() {
    let mut console = under_way("--seconds 600");
    await_first_part();
    signal(console.pid(), Signal::KILL);
    console.finish();
    eventually("the agents have ended", are_agents_gone);
    let result = stored();
    assert_eq!(result.end, None);
    assert_adds_up(&result.steps[0]);
}

#[test]
fn a_full_disk_leaves_the_files_of_an_earlier_run() {
    let small = "--clients a --servers b --test ping --seconds 0.001";
    result(&format!("{small} --fabric sim"));
    let old = scratch("old");
    let assert_kept = |refused: Outcome| {
        let says = refused.stderr.contains("cannot write");
        assert!(refused.code == Some(1) && says, "{refused:?}");
        assert_eq!(fs::read_to_string(&old).unwrap(), "precious");
    };
    fs::write(&old, "precious").unwrap();
    // A node's memory is a file too, so the disk fills up only once the console has started.
    let ssh = through_mock_ssh("prlimit --pid $PPID --fsize=0");
    for option in ["--output", "--csv", "--report"] {
        let line = format!("survey {small} {ssh} --force {option} {}", old.display());
        assert_kept(in_a_shell("trap '' XFSZ", &line));
    }
    let earlier = scratch("result.json");
    let line = format!(
        "report {} --force --csv {}",
        earlier.display(),
        old.display()
    );
    assert_kept(on_a_full_disk(&line));
}
