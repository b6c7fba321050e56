//! Translates the crate's declarations to C, and compares them with the header's. Structs that are
//! `repr(C)` and have the same fields have the same layout.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use crate::{cc, in_crate, run, shared_library};

const HEADER: &str = "include/ulnet.h";

/// Each text between `start` and the next `end`.
fn between<'a>(text: &'a str, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
    (text.split(start).skip(1)).map(move |rest| rest.split_once(end).expect(end).0)
}

/// One declaration, with spaces only between words.
fn tidy(text: &str) -> String {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut tidy = String::new();
    for part in text.split_whitespace() {
        if tidy.ends_with(is_word) && part.starts_with(is_word) {
            tidy.push(' ');
        }
        tidy += part;
    }
    tidy
}

fn header_declarations() -> BTreeSet<String> {
    let text = fs::read_to_string(in_crate(HEADER)).unwrap();
    let text = format!("*/{text}/*");
    let code: String = between(&text, "*/", "/*").collect();
    let (mut all, mut open) = (BTreeSet::new(), String::new());
    for line in code.lines() {
        if let Some(constant) = line.strip_prefix("#define ").filter(|it| *it != "ULNET_H") {
            all.insert(tidy(&constant.replace(['(', ')'], "")));
        } else if !line.starts_with('#') && !["extern \"C\" {", "}"].contains(&line) {
            open = open + " " + line;
            if open.contains(';') && open.contains('{') == open.contains('}') {
                all.insert(tidy(&std::mem::take(&mut open)));
            }
        }
    }
    assert_eq!(open.trim(), "");
    all
}

fn c_type(rust: &str) -> String {
    let inside = |wrapper| rust.strip_prefix(wrapper)?.strip_suffix('>');
    if let Some(target) = inside("In<").or(rust.strip_prefix("*const ")) {
        return format!("const {}*", c_type(target));
    }
    if let Some(target) = inside("Out<").or(rust.strip_prefix("*mut ")) {
        return format!("{}*", c_type(target));
    }
    match rust {
        "usize" | "Count" => "size_t".into(),
        "c_int" | "c_char" | "c_void" => rust[2..].into(),
        "u32" | "u64" => format!("uint{}_t", &rust[1..]),
        "i32" | "i64" => format!("int{}_t", &rust[1..]),
        _ if rust.starts_with("ulnet_") => rust.into(),
        _ => panic!("{rust} has no C type"),
    }
}

/// Fields or parameters.
fn c_variables(rust: &str) -> Vec<String> {
    let one = |(name, kind): (&str, &str)| {
        let name = name.split_whitespace().last().unwrap();
        match kind.trim().trim_matches(['[', ']']).split_once("; ") {
            Some((element, count)) => format!("{} {name}[{count}]", c_type(element)),
            None => format!("{} {name}", c_type(kind.trim())),
        }
    };
    let variables = rust.split(',').filter_map(|part| part.split_once(':'));
    variables.map(one).collect()
}

fn rust_source() -> String {
    let files = fs::read_dir(in_crate("src")).unwrap();
    (files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap())).collect()
}

fn rust_declarations() -> BTreeSet<String> {
    let source = rust_source();
    let mut all = vec![
        format!("ULNET_MAX_PAYLOAD {}", ulnet::MAX_PAYLOAD),
        format!("ULNET_MAX_FRAGMENTS {}", ulnet::MAX_FRAGMENTS),
        format!("ULNET_PORTALS {}", ulnet::PORTALS),
        format!("ULNET_MAX_BULK {}", ulnet_rpc::MAX_BULK),
        format!("ULNET_MAX_BODY {}", ulnet_rpc::MAX_BODY),
        format!("ULNET_MAX_REPLY {}", ulnet_rpc::MAX_REPLY),
        format!("ULNET_MAX_DEPTH {}", ulnet_rpc::MAX_DEPTH),
    ];
    for constant in between(&source, "\npub const ULNET_", ";") {
        let [(name, _), (_, value)] = [':', '='].map(|sign| constant.split_once(sign).unwrap());
        all.push(format!("ULNET_{name} {value}"));
    }
    for item in between(&source, "\n#[repr(C)]", "}") {
        let (head, fields) = item.split_once('{').unwrap();
        let name = head.split_whitespace().last().unwrap();
        let fields = c_variables(fields).join(";");
        all.push(format!("typedef struct {name} {{{fields};}} {name};"));
    }
    for callback in between(&source, "\npub type ulnet_", ")>;") {
        let (name, parameters) =
            (callback.split_once(" = Option<unsafe extern \"C\" fn(")).unwrap();
        let parameters = c_variables(parameters).join(",");
        all.push(format!("typedef void (*ulnet_{name})({parameters});"));
    }
    for function in between(&source, "#[unsafe(no_mangle)]\n", " {") {
        let function = function.strip_prefix("pub extern \"C\" fn ").unwrap();
        let (name, rest) = function.split_once('(').unwrap();
        let (parameters, result) = rest.split_once(") -> ").unwrap();
        let parameters = match c_variables(parameters) {
            none if none.is_empty() => "void".into(),
            some => some.join(","),
        };
        all.push(format!("{} {name}({parameters});", c_type(result)));
    }
    all.iter().map(|one| tidy(one)).collect()
}

#[test]
fn the_header_declares_what_the_crate_does() {
    let (header, rust) = (header_declarations(), rust_declarations());
    let only_header: Vec<_> = header.difference(&rust).collect();
    let only_rust: Vec<_> = rust.difference(&header).collect();
    assert!(
        header == rust && header.len() > 100,
        "only in the header: {only_header:#?}\nonly in the crate: {only_rust:#?}"
    );
}

#[test]
fn the_library_exports_the_headers_functions_and_nothing_else() {
    let list = ["--dynamic", "--defined-only"];
    let symbols = run(Command::new("nm").args(list).arg(shared_library()));
    let exported: BTreeSet<_> = symbols
        .lines()
        .flat_map(|it| it.rsplit(' ').next())
        .collect();
    let header = header_declarations();
    let declared = (header.iter().filter(|it| !it.starts_with("typedef")))
        .filter_map(|it| it.split_once('(')?.0.rsplit([' ', '*']).next());
    assert_eq!(exported, declared.collect());
}

/// Padding could hold rubbish where a later version puts a field.
#[test]
fn the_header_is_c99_with_no_padding() {
    let strict = ["-Wpadded", "-Wstrict-prototypes", "-fsyntax-only"];
    run(cc().args(strict).arg(in_crate(HEADER)));
}

/// What programs that were built against a release rely on. A struct may only gain fields at its
/// end, and must then give its first size to `Growing`.
#[test]
fn every_released_declaration_still_holds() {
    let (header, source) = (header_declarations(), rust_source());
    for released in include_str!("released.txt").lines() {
        let has_grown = released.split_once('}').is_some_and(|(fields, name)| {
            fields.contains("{size_t size;")
                && header.iter().any(|now| now.starts_with(fields))
                && source.contains(&format!("Growing for {} {{\n", name.trim_end_matches(';')))
        });
        assert!(header.contains(released) || has_grown, "{released}");
    }
}
