//! The program as a client.

use std::fs::File;
use std::process::{Command, Stdio};

use crate::rig::{PROGRAM, Rig};

/// Standard output after a success, or else standard error.
fn run(words: &[&str], input: Stdio) -> Result<String, String> {
    let output = Command::new(PROGRAM)
        .args(words)
        .stdin(input)
        .output()
        .unwrap();
    if output.status.success() {
        Ok(String::from_utf8(output.stdout).unwrap())
    } else {
        Err(String::from_utf8(output.stderr).unwrap())
    }
}

#[tokio::test]
async fn the_commands_work_and_a_directory_has_one_server() {
    let rig = Rig::on("127.0.0.1@tcp", 1).await;
    let (server, note) = (
        rig.servers[0].id.to_string(),
        rig.servers[0].outside.path().join("note"),
    );
    std::fs::write(&note, "hello").unwrap();
    run(
        &["put", &server, "greeting"],
        File::open(note).unwrap().into(),
    )
    .unwrap();
    let run = |words: &[&str]| run(words, Stdio::null());
    assert_eq!(run(&["list", &server]).unwrap(), "greeting\n");
    assert_eq!(run(&["get", &server, "greeting"]).unwrap(), "hello");
    run(&["delete", &server, "greeting"]).unwrap();
    let missing = run(&["get", &server, "greeting"]).unwrap_err();
    assert_eq!(missing, "objstore: there is no object \"greeting\"\n");

    let second = run(&["serve", rig.servers[0].directory().to_str().unwrap()]);
    assert!(second.unwrap_err().contains("another server is using it"));
}

#[tokio::test]
async fn a_client_names_a_chain_and_needs_a_majority_of_it() {
    let mut rig = Rig::on("127.0.0.1@o2ib", 3).await;
    let ids = Vec::from_iter(rig.servers.iter().map(|server| server.id.to_string()));
    let (chain, run) = (ids.join(","), |words: &[&str]| run(words, Stdio::null()));
    run(&["put", &chain, "empty"]).unwrap();
    let twice = run(&["list", &format!("{chain},{}", ids[0])]);
    assert!(twice.unwrap_err().contains("different servers"));
    rig.servers[0].kill();
    assert_eq!(run(&["list", &chain]).unwrap(), "empty\n");
    rig.servers[1].kill();
    for command in ["put", "get", "delete"] {
        let why = run(&[command, &chain, "empty"]).unwrap_err();
        assert!(why.contains(&ids[0]) && why.contains(&ids[1]), "{why}");
    }
}
