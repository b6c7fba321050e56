use std::fs;

use crate::harness::{command, scratch, ulnet};

#[test]
fn every_command_has_a_page_under_its_whole_name() {
    let folder = scratch("man/man1");
    ulnet(&format!("man {}", folder.display())).success();
    for (page, words) in [
        ("ulnet", r"ulnet\-selftest(1)"),
        ("ulnet-ctl", r"ulnet\-ctl\-net(1)"),
        ("ulnet-ctl-net-add", r"\fBulnet ctl net add\fR"),
        ("ulnet-lst-add_test", r"\fBulnet lst add_test\fR"),
    ] {
        let text = fs::read_to_string(folder.join(format!("{page}.1"))).unwrap();
        assert!(text.contains(words), "{page}: {text}");
    }
    // Lustre's own packages have pages for `lst` and `lnetctl`.
    for page in fs::read_dir(folder).unwrap() {
        let name = page.unwrap().file_name().into_string().unwrap();
        assert!(name.starts_with("ulnet"), "{name}");
    }
    ulnet("man /dev/null/man1").assert_one_line(1, "cannot write to \"/dev/null/man1\"");
}

#[test]
fn completions_reach_the_commands_of_lst() {
    for shell in ["bash", "zsh", "fish"] {
        // Read as it comes, since it is longer than a pipe holds.
        let output = command(&format!("completions {shell}")).output().unwrap();
        let script = String::from_utf8(output.stdout).unwrap();
        assert!(script.contains("new_session") && script.contains("concurrency"));
    }
    ulnet("completions csh").assert_one_line(2, "bash");
}
