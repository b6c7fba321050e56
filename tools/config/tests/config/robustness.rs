use std::{env, fs};

use ulnet_config::diff::Release;
use ulnet_config::{Config, Reader, check, diff};

use crate::exporter::export;
use crate::{PASTED, ROUTER, SERVER, read};

/// Uses a configuration in every way, and checks that its export is a fixed point.
fn exercise(config: &Config) {
    check::Report::new(config);
    diff::Report::new((config, Release::Ulnet), (config, Release::Lustre2_12));
    let _ = config.resolve(&[]);
    let exported = export(config).to_string();
    assert_eq!(export(&read(&exported)).to_string(), exported);
}

#[test]
fn layout_changes_nothing() {
    let changes: [fn(&str) -> String; 7] = [
        |text| text.replace('\n', "\r\n"),
        |text| format!("\u{feff}{text}"),
        |text| text.replace('\n', " \t\n"),
        |text| text.replace("        ", "\t"),
        |text| text.replace("    ", "\t"),
        |text| text.replace(": ", ":\t").replace("options ", "options\t"),
        |text| format!("\n\t# a: \"note\n{}", text.replace(":\n", ":\n\n# note\n")),
    ];
    for text in [ROUTER, SERVER, PASTED] {
        for (index, change) in changes.iter().enumerate() {
            assert_eq!(
                export(&read(&change(text))),
                export(&read(text)),
                "change {index}"
            );
        }
    }
}

#[test]
fn utf16_and_a_latin1_comment_change_nothing() {
    for text in [ROUTER, SERVER] {
        let units = || [0xfeff].into_iter().chain(text.encode_utf16());
        for bytes in [
            units().flat_map(u16::to_le_bytes).collect(),
            units().flat_map(u16::to_be_bytes).collect(),
            [b"# caf\xe9\n", text.as_bytes()].concat(),
        ] {
            let config = Config::parse("file", bytes).unwrap();
            assert_eq!(export(&config), export(&read(text)));
        }
    }
}

#[test]
fn no_mutation_panics() {
    const MARKS: &[u8] = b"\n\t\\ \"'#,-./09:;=@*&!?|>%[](){}\xc3\xff";
    let mut random = fastrand::Rng::with_seed(3);
    let (mut accepted, mut refused) = (0, 0);
    for _ in 0..10_000 {
        let mut bytes = [ROUTER, SERVER, PASTED][random.usize(..3)]
            .as_bytes()
            .to_vec();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..bytes.len());
            let end = bytes.len().min(start + random.usize(1..30));
            match random.u8(..4) {
                0 => bytes[start] = MARKS[random.usize(..MARKS.len())],
                1 => bytes.insert(start, MARKS[random.usize(..MARKS.len())]),
                2 => drop(bytes.drain(start..end)),
                _ => {
                    let (copy, at) = (bytes[start..end].to_vec(), random.usize(..bytes.len()));
                    bytes.splice(at..at, copy);
                }
            }
        }
        match Config::parse("f", &bytes) {
            Ok(config) => {
                exercise(&config);
                accepted += 1;
            }
            Err(error) => {
                assert!(
                    error.place.line > 0 && !error.to_string().contains('\n'),
                    "{error:?}"
                );
                refused += 1;
            }
        }
    }
    assert!(accepted > 1000 && refused > 1000, "{accepted}, {refused}");
}

#[test]
fn a_folder_of_further_files_is_read() {
    let Some(folder) = env::var_os("ULNET_EXTRA_CONFIGS") else {
        eprintln!("skipped: set ULNET_EXTRA_CONFIGS to a folder of configuration files");
        return;
    };
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths
        .filter(|path| path.extension().is_none_or(|end| end != "md"))
        .collect();
    assert!(!paths.is_empty(), "the folder has no files");
    for path in paths {
        exercise(&Reader::new().path(&path).and_then(Reader::finish).unwrap());
    }
}
