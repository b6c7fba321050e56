//! The launchers and agents here are shell scripts.

use std::collections::HashSet;
use std::path::Path;
use std::time::Instant;

use super::*;
use crate::hosts::Host;

const PATIENCE: Duration = Duration::from_secs(60);
/// Says who it is, and then repeats its input.
const ECHO: &str = r#"echo "{$HOST $$}"; exec cat"#;

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.into()).collect()
}

fn hosts(names: &str) -> Vec<Host> {
    names.split(' ').map(|name| name.parse().unwrap()).collect()
}

/// As with no options on the command line.
fn usual() -> Launch {
    Launch {
        launcher: Launcher::Auto,
        ssh: words(&["ssh"]),
        srun: words(&["srun"]),
        program: Program::Same,
        fanout: 32,
        timeout: Duration::from_secs(60),
    }
}

/// Like sshd, it runs `login` and then gives the joined arguments to a shell.
fn through_mock_ssh(login: &str) -> Launch {
    let script = format!("export HOST=$1; shift; {login}\nexec /bin/sh -c \"exec $*\"");
    Launch {
        launcher: Launcher::Ssh,
        ssh: words(&["/bin/sh", "-c", &script, "mock"]),
        program: Program::At("sh".into()),
        ..usual()
    }
}

fn start(launch: &Launch, names: &str, agent: &str) -> Agents {
    Agents::start(launch, &hosts(names), &words(&["-c", agent])).unwrap()
}

fn next(agents: &mut Agents) -> (usize, Event) {
    agents.receive(PATIENCE).expect("an event")
}

/// The lines of each of `N` agents and then its cause, once all have ended.
fn transcripts<const N: usize>(mut agents: Agents) -> [Vec<String>; N] {
    let mut transcripts = [const { Vec::new() }; N];
    while let Some((index, Event::Line(text) | Event::Ended(text))) = agents.receive(PATIENCE) {
        transcripts[index].push(text);
    }
    transcripts
}

/// The `/proc` entry of an agent whose next line ends with its process id.
fn process(agents: &mut Agents) -> String {
    let (_, Event::Line(line)) = next(agents) else {
        panic!("it has ended");
    };
    format!(
        "/proc/{}",
        line.rsplit(' ').next().unwrap().trim_end_matches('}')
    )
}

fn arguments(launch: &Launch, host: &str, allocated: &[&str]) -> Result<String, String> {
    let allocated = HashSet::from_iter(words(allocated));
    let command = command::for_host(launch, &host.parse().unwrap(), &allocated)?;
    let all = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    Ok(Vec::from_iter(all.map(|word| word.to_str().unwrap())).join(" "))
}

#[test]
fn lines_pass_both_ways_in_spite_of_a_noisy_login() {
    let launch = through_mock_ssh("echo '{motd}'; echo warning >&2; printf unfinished");
    let mut agents = start(&launch, "a root@b", r#"echo "{$HOST}"; exec head -n 2"#);
    let long = format!("{{{}}}", "x".repeat(3 << 20));
    agents.send(0, &long);
    agents.send(1, "{second}");
    (0..2).for_each(|index| agents.send(index, "{all}"));
    let [a, b] = transcripts(agents);
    assert!(a == ["{a}", &long, "{all}", "exit status 0"]);
    assert_eq!(b, ["{root@b}", "{second}", "{all}", "exit status 0"]);
}

#[test]
fn arguments_stay_text() {
    let labels = [
        "it's",
        "$(echo run)",
        "`echo run`",
        "a; echo b",
        "\"\\",
        "*",
        "",
        "}",
    ];
    let mut all = words(&["-c", r#"printf '{%s}\n' "$@""#, "agent"]);
    all.extend(words(&labels));
    let [lines] = transcripts(Agents::start(&through_mock_ssh(""), &hosts("a"), &all).unwrap());
    assert_eq!(
        lines[..labels.len()],
        labels.map(|label| format!("{{{label}}}"))
    );
}

#[test]
fn each_failure_has_its_cause_and_the_rest_go_on() {
    let launch = through_mock_ssh(
        r#"[ $HOST != down ] || { printf 'ssh: No route\033to host\r\n' >&2; exit 255; }
        echo 'a banner' >&2"#,
    );
    let agent = r#"case $HOST in
        killed) kill -9 $$ ;;
        failed) printf 'ulnet: no device' >&2; exit 1 ;;
        esac; echo {}"#;
    let [down, killed, failed, well] =
        transcripts(start(&launch, "down killed failed well", agent));
    assert_eq!(down, ["ssh: No route to host (exit status 255)"]);
    assert_eq!(killed, ["killed by signal 9"]);
    assert_eq!(failed, ["no device (exit status 1)"]);
    assert_eq!(well, ["{}", "exit status 0"]);
}

#[test]
fn a_missing_program_is_named() {
    let mut launch = through_mock_ssh("");
    launch.program = Program::At("/no such/$(ulnet)".into());
    let [lines] = transcripts(start(&launch, "a", ""));
    assert!(
        lines[0].starts_with("/no such/$(ulnet): command not found; give --copy"),
        "{lines:?}"
    );
    launch.ssh = words(&["/nonexistent/ssh"]);
    let [lines] = transcripts(start(&launch, "a", ""));
    assert!(
        lines[0].starts_with("cannot run /nonexistent/ssh: No such file"),
        "{lines:?}"
    );
}

#[test]
fn a_login_that_hangs_is_ended_and_the_next_has_its_turn() {
    let launch = Launch {
        fanout: 1,
        timeout: Duration::from_millis(200),
        ..through_mock_ssh("exec sleep 600")
    };
    let began = Instant::now();
    for lines in transcripts::<3>(start(&launch, "a b c", ECHO)) {
        assert_eq!(lines, ["no login in 200ms; see --launch-timeout"]);
    }
    assert!(began.elapsed() >= 3 * launch.timeout);
}

#[test]
fn an_endless_line_ends_its_agent() {
    let [lines] = transcripts(start(&through_mock_ssh(""), "a", "exec cat /dev/zero"));
    assert_eq!(lines, ["it wrote a line of more than 16 MiB"]);
}

#[test]
fn an_agent_that_does_not_read_is_ended() {
    let mut agents = start(&through_mock_ssh(""), "a", "echo {}; exec sleep 600");
    next(&mut agents);
    let line = "x".repeat(1 << 20);
    (0..40).for_each(|_| agents.send(0, &line));
    assert_eq!(transcripts(agents), [["it has stopped reading"]]);
}

#[test]
fn a_stopped_agent_still_gets_what_was_sent() {
    let mut agents = start(&through_mock_ssh(""), "a", ECHO);
    next(&mut agents);
    agents.send(0, "{before}");
    agents.stop(0);
    agents.send(0, "{after}");
    assert_eq!(transcripts(agents), [["{before}", "exit status 0"]]);
}

#[test]
fn dropping_ends_even_an_agent_that_resists() {
    let launch = Launch {
        launcher: Launcher::Local,
        ..through_mock_ssh("")
    };
    for agent in [ECHO, r#"trap '' TERM; echo "{ $$}"; exec sleep 600"#] {
        let mut agents = start(&launch, "a", agent);
        let process = process(&mut agents);
        assert!(Path::new(&process).exists());
        drop(agents);
        assert!(!Path::new(&process).exists(), "{agent}");
    }
}

/// What is copied is this test's own program.
#[test]
fn a_copy_runs_and_leaves_no_file() {
    let directory = tempfile::tempdir().unwrap();
    let launch = Launch {
        program: Program::Copy,
        ..through_mock_ssh(&format!("export TMPDIR='{}'", directory.path().display()))
    };
    let agents = Agents::start(&launch, &hosts("a"), &words(&["--no-such-option"])).unwrap();
    let [lines] = transcripts(agents);
    assert!(
        lines[0].contains("Unrecognized option: 'no-such-option'"),
        "{lines:?}"
    );
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[test]
fn ssh_never_prompts_unless_the_user_says_so() {
    let launch = Launch {
        ssh: words(&["/usr/bin/ssh", "-p", "2222"]),
        ..usual()
    };
    let line = arguments(&launch, "root@c1", &[]).unwrap();
    assert!(
        line.starts_with("/usr/bin/ssh -p 2222 -o BatchMode=yes "),
        "{line}"
    );
    assert!(
        line.ends_with(" -o ConnectTimeout=20 -T root@c1 /bin/sh"),
        "{line}"
    );
}

#[test]
fn slurm_is_for_the_hosts_of_the_allocation() {
    let mut launch = usual();
    let line = arguments(&launch, "c1", &["c1"]).unwrap();
    assert!(
        line.starts_with("srun ") && line.ends_with(" --nodelist=c1 /bin/sh"),
        "{line}"
    );
    assert!(
        arguments(&launch, "oss1", &["c1"])
            .unwrap()
            .starts_with("ssh ")
    );
    assert!(
        arguments(&launch, "root@c1", &["c1"])
            .unwrap()
            .starts_with("ssh ")
    );
    launch.launcher = Launcher::Slurm;
    let refusal = |host, allocated| arguments(&launch, host, allocated).unwrap_err();
    assert!(refusal("c1", &[]).contains("under salloc or sbatch"));
    assert!(refusal("c2", &["c1"]).contains("c2 is not in this Slurm allocation"));
    assert!(refusal("root@c1", &["c1"]).contains("as another user"));
}

#[test]
fn sruns_last_line_does_not_hide_the_cause() {
    let launch = through_mock_ssh(
        r#""$@"; echo "srun: error: $HOST: task 0: Exited with exit code 1" >&2; exit 1"#,
    );
    let [lines] = transcripts(start(&launch, "a", "echo 'ulnet: no device' >&2; exit 1"));
    assert_eq!(lines, ["no device (exit status 1)"]);
}
