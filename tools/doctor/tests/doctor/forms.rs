//! The same messages, in every form in which they arrive.

use crate::*;

const SAMPLES: [&str; 5] = [FRAGMENTS, FLAPPING, TIMEOUTS, FAILOVER, TWO_CARDS];

/// A prefix, and the time and host that it tells.
#[rustfmt::skip]
const HEADERS: [(&str, &str, &str); 14] = [
    ("[ 8123.456789] ", "boot+8123.456", "log"),
    ("<3>[ 8123.456789] ", "boot+8123.456", "log"),
    ("kern  :err   : [ 8123.456789] ", "boot+8123.456", "log"),
    ("oss1: [ 8123.456789] ", "boot+8123.456", "oss1"),
    ("\x1b[32m[ 8123.456789] \x1b[0m", "boot+8123.456", "log"),
    ("[ 8123.456789] oss1 kernel: ", "boot+8123.456", "oss1"),
    ("[Tue Mar  5 10:11:12 2024] ", "2024-03-05 10:11:12", "log"),
    ("2024-03-05T10:11:12,123456+02:00 ", "2024-03-05 10:11:12", "log"),
    ("Mar  5 10:11:12 oss1 kernel: [ 8123.456789] ", "Mar 05 10:11:12", "oss1"),
    ("/var/log/messages:Mar 05 10:11:12.123456 oss1 kernel: ", "Mar 05 10:11:12", "oss1"),
    ("2024-03-05T10:11:12-0500 oss1 kernel: ", "2024-03-05 10:11:12", "oss1"),
    ("Tue 2024-03-05 10:11:12 CET oss1 kernel: ", "2024-03-05 10:11:12", "oss1"),
    ("1709633472.123456 oss1 kernel: ", "2024-03-05 10:11:12", "oss1"),
    ("00000800:00020000:3.0F:1709633472.123456:0:", "2024-03-05 10:11:12", "log"),
];

fn prefixed(prefix: &str, log: &str) -> String {
    log.lines()
        .map(|line| format!("{prefix}{line}\n"))
        .collect()
}

fn wrapped(log: &str, width: usize) -> String {
    let mut text = String::new();
    for line in log.lines() {
        let mut column = 0;
        for word in line.split_inclusive(' ') {
            if column > 0 && column + word.len() > width {
                text = text.trim_end().to_string() + "\n";
                column = 0;
            }
            text += word;
            column += word.len();
        }
        text += "\n";
    }
    text
}

fn utf16(log: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    (format!("\u{feff}{log}").encode_utf16().flat_map(bytes)).collect()
}

/// All that does not depend on where a line was.
fn gist(report: &Report) -> Vec<String> {
    let findings = report.findings.iter();
    let findings = findings.map(|one| format!("{:.150} {:?}", one.cause, one.decoded));
    findings.chain(events(report)).collect()
}

#[test]
fn every_header_gives_its_time_and_host() {
    for (prefix, time, host) in HEADERS {
        for log in [FRAGMENTS, FLAPPING, TIMEOUTS] {
            let report = read(&prefixed(prefix, log));
            assert_eq!(gist(&report), gist(&read(log)), "{prefix}");
            let first = &report.timeline[0];
            assert_eq!(
                (first.time.as_deref(), &first.host[..]),
                (Some(time), host),
                "{prefix}"
            );
        }
    }
}

#[test]
fn no_break_spaces_hide_no_time_or_host() {
    for (prefix, time, host) in HEADERS {
        let log = prefixed(prefix, FLAPPING).replace(' ', "\u{a0}");
        let latin1 = Vec::from_iter(log.chars().map(|letter| letter as u8));
        for bytes in [log.as_bytes(), &latin1, &utf16(&log, u16::to_le_bytes)] {
            let report = examine(bytes);
            assert_eq!(gist(&report), gist(&read(FLAPPING)), "{prefix}");
            let first = &report.timeline[0];
            assert_eq!((first.time.as_deref(), &*first.host), (Some(time), host));
        }
    }
    let other = "voil\u{e0} \u{20a0} 192.0.2.1@o2ib rejected: no listener at 987";
    says(&read(other).findings[0], &[other]);
}

#[test]
fn mail_and_windows_change_nothing() {
    let forms: [fn(&str) -> Vec<u8>; 8] = [
        |log| prefixed("> > ", log).into(),
        |log| log.replace('\n', "\r\n").into(),
        |log| log.replace('\n', "\r").into(),
        |log| log.replace('@', " at ").into(),
        |log| {
            log.replace('\t', "\u{a0} ")
                .replace('\'', "\u{2019}")
                .into()
        },
        |log| format!("\u{feff}{}", log.trim_end()).into(),
        |log| utf16(&log.replace('\n', "\r\n"), u16::to_le_bytes),
        |log| utf16(log, u16::to_be_bytes),
    ];
    for (number, form) in forms.into_iter().enumerate() {
        for log in SAMPLES {
            assert_eq!(
                gist(&examine(&form(log))),
                gist(&read(log)),
                "form {number}"
            );
        }
    }
}

#[test]
fn lines_may_be_wrapped_at_any_word() {
    for log in [FRAGMENTS, FLAPPING, TIMEOUTS] {
        for (prefix, ..) in [HEADERS[6], HEADERS[8], ("", "", "")] {
            let log = prefixed(prefix, log);
            let expected = read(&log);
            for width in 50..100 {
                let mail = prefixed("> ", &wrapped(&log.replace('@', " at "), width));
                let report = read(&mail.replace('\n', "\r\n"));
                assert_eq!(gist(&report), gist(&expected), "{mail}");
                assert_eq!(report.timeline[0].time, expected.timeline[0].time, "{mail}");
            }
        }
    }
}

#[test]
fn a_terminal_may_break_a_line_inside_a_word() {
    let line = FRAGMENTS.lines().next().unwrap();
    for at in 12..line.len() {
        let broken = format!("{}\n{}", &line[..at], &line[at..]);
        assert_eq!(gist(&read(&broken)), gist(&read(line)), "{broken}");
    }
}

#[test]
fn messages_that_were_run_together_are_all_read() {
    assert_eq!(
        gist(&read(&FRAGMENTS.replace('\n', " "))),
        gist(&read(FRAGMENTS))
    );
}
