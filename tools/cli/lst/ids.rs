//! Lists of nodes as `lst` writes them: `192.0.2.[1-9/2,20]@o2ib`, or `oss[1-4]@o2ib`.

use ulnet::ProcessId;
use ulnet_selftest::console::{Id, MAX_NODES};
use ulnet_types::host_name;
use ulnet_types::range::{self, ExpandError, Syntax};

use super::client::Exit;

pub fn require(text: &str) -> Result<Vec<Id>, Exit> {
    parse(text).map_err(|why| Exit::Local(format!("Invalid id list {text}: {why}")))
}

/// Expands every bracket, the first one slowest.
pub fn parse(text: &str) -> Result<Vec<Id>, String> {
    // A name keeps the zeros of `oss[01-04]`.
    let syntax = if host_name::is_in(text) {
        Syntax::Hosts
    } else {
        Syntax::Lst
    };
    let names = range::expand(text, syntax, MAX_NODES, 256).map_err(|error| match error {
        ExpandError::TooMany => format!("it names more than {MAX_NODES} nodes"),
        ExpandError::TooLong => "it is too long for an id".into(),
        ExpandError::Malformed(why) => why,
    })?;
    let ids = names.iter().map(|name| ProcessId::resolve(name).map(Id));
    (ids.collect::<Result<_, _>>()).map_err(|cause| cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> String {
        let ids: Vec<_> = parse(text).unwrap().iter().map(Id::to_string).collect();
        ids.join(" ").replace("12345-192.0.", "")
    }

    #[test]
    fn brackets_expand_anywhere_and_in_order() {
        assert_eq!(
            expanded("192.0.2.[1-6/2,20]@tcp"),
            "2.1@tcp 2.3@tcp 2.5@tcp 2.20@tcp"
        );
        assert_eq!(
            expanded("192.0.[2,1].1[0-1]@o2ib"),
            "2.10@o2ib 2.11@o2ib 1.10@o2ib 1.11@o2ib"
        );
        assert_eq!(
            expanded("U[7-8]-127.0.0.1@o2ib"),
            "U7-127.0.0.1@o2ib U8-127.0.0.1@o2ib"
        );
    }

    #[test]
    fn nothing_is_guessed() {
        let lasts = [
            "[", "]", "[]", "[1,]", "[2-2]", "[3-1]", "[1-4/0]", "[4/2]", "*", "[[1]]",
        ];
        let too_big = [
            "[255-256]",
            "[0-4294967295]",
            "[4294967296]",
            "[0-99][0-99]",
        ];
        for last in lasts.into_iter().chain(too_big) {
            assert!(parse(&format!("192.0.2.{last}@o2ib")).is_err(), "{last}");
        }
    }
}
