use std::os::unix::fs::symlink;
use std::process::Command;

use crate::{cc, in_crate, run, shared_library};

fn build_and_run(source: &str) -> String {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    // Under its soname only, so that a wrong one fails.
    let [library, program] = ["libulnet.so.0", "program"].map(|name| folder.path().join(name));
    symlink(shared_library(), library).unwrap();
    let inputs = [in_crate(source), shared_library()];
    run(cc().args(inputs).args(["-pthread", "-o"]).arg(&program));
    run(Command::new(program).env("LD_LIBRARY_PATH", folder.path()))
}

#[test]
fn the_examples_move_their_bytes() {
    let hello = "put 12 bytes\ngot back \"world\"\n";
    assert_eq!(build_and_run("examples/hello.c"), hello);
    let store = "wrote 6000000 bytes\nread 6000000 bytes back, 0 wrong\n";
    assert_eq!(build_and_run("examples/store.c"), store);
}

#[test]
fn messages() {
    assert!(build_and_run("tests/c/messages.c").starts_with("ok "));
}

#[test]
fn rpcs() {
    assert!(build_and_run("tests/c/rpcs.c").starts_with("ok "));
}

#[test]
fn services() {
    assert!(build_and_run("tests/c/services.c").starts_with("ok "));
}

#[test]
fn misuse() {
    assert!(build_and_run("tests/c/misuse.c").starts_with("ok "));
}

#[test]
#[cfg(target_env = "gnu")]
fn a_steady_load_does_not_allocate() {
    let printed = build_and_run("tests/c_api/allocation.c");
    let rounds: u32 = printed.trim().parse().unwrap();
    assert!(rounds < 10, "{rounds} of 300 rounds allocated");
}
