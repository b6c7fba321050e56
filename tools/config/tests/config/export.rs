use ulnet_config::Yaml;

use crate::exporter::export;
use crate::{ROUTER, SERVER, interfaces, read};

#[test]
fn a_backup_exports_as_it_was_written() {
    assert_eq!(export(&read(SERVER)).to_string(), SERVER);
}

#[test]
fn module_parameters_are_folded_in() {
    let again = read(&export(&read(ROUTER)).to_string());
    assert_eq!(interfaces(&again), interfaces(&read(ROUTER)));
    assert_eq!(
        again.nets[0].nis[1].tunables.value("peer_credits"),
        Some(32)
    );
    assert_eq!((again.routes.len(), again.buffers().large), (5, 2048));
}

#[test]
fn text_stays_text() {
    for (text, written) in [
        ("192.0.2.1@o2ib", "192.0.2.1@o2ib"),
        ("no", r#""no""#),
        ("1e3", r#""1e3""#),
        ("", r#""""#),
        ("a: \"b\"\n#\\", r#""a: \"b\"\u000a#\\""#),
    ] {
        assert_eq!(
            Yaml::map().with("key", text).to_string(),
            format!("key: {written}\n")
        );
    }
}
