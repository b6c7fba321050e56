//! The words that name a test: `ping`, or `brw write size=1M check=full`.

use super::Brw;
use crate::{Check, size};

/// `None` is ping.
pub fn parse(words: &[String]) -> Result<Option<Brw>, String> {
    let words: Vec<_> = words.iter().map(|word| word.to_ascii_lowercase()).collect();
    let parameters = match words.split_first() {
        Some((name, [])) if name == "ping" => return Ok(None),
        Some((name, [extra, ..])) if name == "ping" => {
            return Err(format!("ping has no parameters, so none like {extra:?}"));
        }
        Some((name, parameters)) if name == "brw" => parameters,
        _ => {
            return Err(format!(
                "{:?} is not a test; give ping or brw",
                words.join(" ")
            ));
        }
    };
    let mut brw = Brw {
        writes: false,
        size: 4096,
        offset: 0,
        check: Check::None,
    };
    for word in parameters {
        let bytes = |text| bytes(text).ok_or(format!("{word}: give bytes like 512, 4k or 1m"));
        match word.split_once('=') {
            None if word == "read" || word == "r" => brw.writes = false,
            None if word == "write" || word == "w" => brw.writes = true,
            Some(("size" | "s", size)) => brw.size = bytes(size)?,
            Some(("off", offset)) => brw.offset = bytes(offset)?,
            Some(("check" | "c", "simple")) => brw.check = Check::Simple,
            Some(("check" | "c", "full")) => brw.check = Check::Full,
            _ => {
                return Err(format!(
                    "{word:?} is not a parameter of brw; it has read, write, size=, off=, \
                     check=simple and check=full"
                ));
            }
        }
    }
    Ok(Some(brw))
}

fn bytes(text: &str) -> Option<u32> {
    size::parse_c_style(text).ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<Option<Brw>, String> {
        parse(&text.split(' ').map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn words_come_in_any_case_base_and_length() {
        let brw = |writes, size, offset, check| {
            Ok(Some(Brw {
                writes,
                size,
                offset,
                check,
            }))
        };
        assert_eq!(parsed("PING"), Ok(None));
        assert_eq!(parsed("brw"), brw(false, 4096, 0, Check::None));
        assert_eq!(
            parsed("BRW W s=1M c=Full"),
            brw(true, 1 << 20, 0, Check::Full)
        );
        assert_eq!(
            parsed("brw w r size=0x1bk off=010"),
            brw(false, 27 << 10, 8, Check::None)
        );
    }

    #[test]
    fn nothing_is_guessed_or_wrapped() {
        let brws = [
            "check=none",
            "size=",
            "size=4x",
            "size=4096m",
            "size=08",
            "off=-8",
            "wr",
        ];
        for text in brws
            .map(|word| format!("brw {word}"))
            .into_iter()
            .chain(["ping s=8".into(), "bulk".into()])
        {
            assert!(parsed(&text).is_err(), "{text}");
        }
    }
}
