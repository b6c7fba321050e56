//! The header, and C programs against the library that Cargo has built. `capi/check` runs the same
//! programs against an installed library, under valgrind.

mod header;
mod programs;

use std::path::{Path, PathBuf};
use std::process::Command;

fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The standard output of a success.
fn run(command: &mut Command) -> String {
    let output = (command.output()).unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let status = output.status;
    assert!(status.success(), "{command:?}: {status}\n{out}{err}");
    out.into()
}

/// The C compiler, which Rust needs anyway to link.
fn cc() -> Command {
    let mut command = Command::new("cc");
    command.args(["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-I"]);
    command.arg(in_crate("include"));
    command
}

/// It lies beside this test.
fn shared_library() -> PathBuf {
    let test = std::env::current_exe().unwrap();
    test.with_file_name("libulnet_capi.so")
}
