//! The shims, and Lustre's own scripts on top of them.

use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::cluster::Cluster;
use crate::harness::{command_of, scratch};

const SHIMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/contrib/lst-shims");

/// Makes a directory with the program under its three names, and with these shell scripts.
fn install(scripts: &[(&str, &str)]) {
    fs::create_dir(scratch("bin")).unwrap();
    for name in ["ulnet", "lst", "lnetctl"] {
        symlink(env!("CARGO_BIN_EXE_ulnet"), scratch("bin").join(name)).unwrap();
    }
    for (name, body) in scripts {
        let path = scratch("bin").join(name);
        fs::write(&path, format!("#!/bin/sh\n{body}\n")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
}

fn with_shims(program: impl AsRef<Path>, arguments: &str) -> Command {
    let path = format!(
        "{SHIMS}:{}:{}",
        scratch("bin").display(),
        env::var("PATH").unwrap()
    );
    let mut command = command_of(program.as_ref(), arguments);
    command
        .env("PATH", path)
        .env("ULNET_SOCKET", "n1")
        .current_dir(scratch(""));
    for variable in ["LCTL", "LUSTRE", "LSTSH", "LST_FEATURES"] {
        command.env_remove(variable);
    }
    command
}

/// One of Lustre's scripts, with stand-ins that keep it on this host: a "host" is a daemon's name.
fn lustre_script(name: &str) -> Option<PathBuf> {
    let Some(tree) = env::var_os("ULNET_LUSTRE_TREE") else {
        // Unlike `eprintln!`, this shows in a passing test.
        let _ = writeln!(
            io::stderr(),
            "skipped {name}: set ULNET_LUSTRE_TREE to Lustre's source"
        );
        return None;
    };
    let ssh = r#"while [ "$1" = -o ]; do shift 2; done; ULNET_SOCKET=$1 exec sh -c "$2""#;
    install(&[("ssh", ssh), ("pdsh", "exit 0")]);
    Some(Path::new(&tree).join("lustre-iokit/lst-survey").join(name))
}

#[test]
fn the_shims_speak_for_a_daemon_and_pass_on_the_rest() {
    install(&[
        ("lctl", r#"echo "real lctl $*"; exit 3"#),
        ("lsmod", "echo real"),
    ]);
    let mut cluster = Cluster::start(1);
    let run = |cluster: &Cluster, shim: &str, arguments| {
        let outcome = cluster.finish(&mut with_shims(Path::new(SHIMS).join(shim), arguments));
        (outcome.code.unwrap(), outcome.stdout)
    };
    assert_eq!(run(&cluster, "lctl", "mark here"), (0, String::new()));
    assert_eq!(run(&cluster, "lctl", "list_nids"), (0, "N.1@o2ib\n".into()));
    assert_eq!(
        run(&cluster, "lctl", "dl -t"),
        (3, "real lctl dl -t\n".into())
    );
    assert!(
        run(&cluster, "lsmod", "")
            .1
            .starts_with("real\nlnet_selftest ")
    );
    cluster.daemons.clear();
    assert_eq!(
        run(&cluster, "lctl", "list_nids"),
        (3, "real lctl list_nids\n".into())
    );
    assert_eq!(run(&cluster, "lsmod", ""), (0, "real\n".into()));
}

#[test]
fn lustres_lst_sh_runs_unedited() {
    let Some(script) = lustre_script("lst.sh") else {
        return;
    };
    let cluster = Cluster::start(4);
    for (options, title) in [
        (
            "-f N.[1-2]@o2ib -t N.[3-4]@o2ib -m rw -d 2:2 -s 64k -C full -o 512",
            "Bandwidth",
        ),
        ("-f N.2@o2ib -t N.3@o2ib -m write -M", "Bandwidth"),
        ("-H -f n2 -t n3,n4 -m ping -d 1:2", "Rates"),
    ] {
        let arguments = cluster.expand(&format!("{options} -c 4 -D 1 -e"));
        let outcome = cluster
            .finish(&mut with_shims(&script, &arguments))
            .success();
        let lines: Vec<_> = outcome.stdout.lines().collect();
        let title = format!("[LNet {title} of servers]");
        let ends = [
            "Total 0 error nodes in clients",
            "Batch is stopped",
            "session is ended",
        ];
        let has_all = ends
            .iter()
            .chain([&&*title])
            .all(|line| lines.contains(line));
        let mut rows = lines.iter().filter(|line| line.starts_with("[R]"));
        let is_loaded = rows.any(|row| {
            row.split_whitespace()
                .nth(2)
                .unwrap()
                .parse::<f64>()
                .unwrap()
                > 1.0
        });
        assert!(
            has_all && is_loaded && outcome.stderr.is_empty(),
            "{outcome:?}"
        );
    }
}

#[test]
fn lustres_lst_survey_runs_unedited() {
    let Some(script) = lustre_script("lst-survey") else {
        return;
    };
    let cluster = Cluster::start(4);
    let options =
        "-f N.1@o2ib,N.2@o2ib -t N.3@o2ib,N.4@o2ib -g clients -c 4 -n 2 -D 1 -s 4k,1m -O out";
    let outcome = cluster
        .finish(&mut with_shims(script, &cluster.expand(options)))
        .success();
    assert!(
        outcome.stdout.contains("Finished lst-survey") && outcome.stderr.is_empty(),
        "{outcome:?}"
    );

    let mut files = fs::read_dir(scratch("out"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let table = files.find(|path| path.extension().is_some_and(|kind| kind == "csv"));
    let table = fs::read_to_string(table.unwrap()).unwrap();
    let rows: Vec<Vec<_>> = table
        .lines()
        .skip(1)
        .map(|row| row.split(',').collect())
        .collect();
    let modes: Vec<_> = rows.iter().map(|row| row[2]).collect();
    assert_eq!(
        modes,
        ["read_4k", "read_1m", "write_4k", "write_1m", "ping"]
    );
    for row in rows {
        let has_rates = [row[4], row[6]]
            .iter()
            .all(|rate| rate.parse::<u64>().unwrap() > 1);
        assert!(has_rates && row[7..] == ["0", "0"], "{table}");
    }
}
