//! Sizes as people write them: `4096`, `4K`, `1MiB`, `160,4K` and `0-4M`.

const UNITS: [(&str, u32); 4] = [("T", 40), ("G", 30), ("M", 20), ("K", 10)];

/// Reads one size. Every suffix is a power of 1024, in either case.
pub fn parse(text: &str) -> Result<u64, String> {
    parse_in_radix(text, 10)
}

/// The same as `lst` reads it, where `0x` starts a hexadecimal number and `0` an octal one.
pub fn parse_c_style(text: &str) -> Result<u64, String> {
    let text = text.strip_prefix('+').unwrap_or(text);
    match text.strip_prefix("0x") {
        Some(hex) => parse_in_radix(hex, 16),
        None => parse_in_radix(text, if text.starts_with('0') { 8 } else { 10 }),
    }
}

fn parse_in_radix(text: &str, radix: u32) -> Result<u64, String> {
    let digits = text.chars().take_while(|c| c.is_digit(radix)).count();
    let (number, suffix) = text.split_at(digits);
    let suffix = suffix.to_ascii_uppercase();
    let names = |unit| matches!(suffix.strip_prefix(unit), Some("" | "B" | "IB"));
    let shift = match suffix.as_str() {
        "" | "B" => Some(0),
        _ => (UNITS.iter().find(|(unit, _)| names(*unit))).map(|(_, shift)| *shift),
    };
    let Some(shift) = shift.filter(|_| digits > 0) else {
        return Err(format!("{text:?} is not a size like 4096, 4K or 1MiB"));
    };
    let bytes = u64::from_str_radix(number, radix).ok();
    (bytes.and_then(|bytes| bytes.checked_mul(1 << shift))).ok_or(format!("{text} is too large"))
}

/// Reads sizes and ranges between commas. A range is its two ends and the powers of two between.
pub fn parse_list(text: &str) -> Result<Vec<u64>, String> {
    let mut sizes = Vec::new();
    for item in text.split(',') {
        let range = item.split_once('-');
        let Some((low, high)) = range.filter(|(low, high)| !low.is_empty() && !high.is_empty())
        else {
            sizes.push(parse(item)?);
            continue;
        };
        let (low, high) = (parse(low)?, parse(high)?);
        if low > high {
            return Err(format!("the range {item} must start at its smaller end"));
        }
        let powers = (0..u64::BITS).map(|shift| 1 << shift);
        sizes.push(low);
        sizes.extend(powers.filter(|&size| low < size && size < high));
        sizes.extend((low < high).then_some(high));
    }
    Ok(sizes)
}

/// Writes a size exactly, in the largest unit that divides it.
pub fn format(bytes: u64) -> String {
    let divides = |(_, shift): &&(&str, u32)| bytes > 0 && bytes.trailing_zeros() >= *shift;
    match UNITS.iter().find(divides) {
        Some((unit, shift)) => format!("{} {unit}iB", bytes >> shift),
        None => format!("{bytes} B"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_are_binary_in_either_case() {
        for text in [
            "1048576", "1048576b", "1024k", "1M", "1m", "1MB", "1MiB", "1mib",
        ] {
            assert_eq!(parse(text), Ok(1 << 20), "{text}");
        }
    }

    #[test]
    fn nothing_is_guessed_or_wrapped() {
        let malformed = [
            "",
            "K",
            "-1",
            "+1",
            "1.5M",
            "4 K",
            "4X",
            "4Ki",
            "0x10",
            "4\u{212a}",
        ];
        let too_large = ["18446744073709551616", "16777216T"];
        let bad_lists = ["1,", ",1", "1-", "4-2", "1-2-4"];
        for text in malformed.into_iter().chain(too_large).chain(bad_lists) {
            assert!(parse_list(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_range_is_its_ends_and_the_powers_of_two_between() {
        assert_eq!(parse_list("0-8").unwrap(), [0, 1, 2, 4, 8]);
        assert_eq!(parse_list("3-9,5-5,1K").unwrap(), [3, 4, 8, 9, 5, 1024]);
        assert_eq!(parse_list("0-4M").unwrap().len(), 24);
    }

    #[test]
    fn formatting_is_exact() {
        let texts = [0, 160, 4096, (1 << 20) + 1, 3 << 30].map(format);
        assert_eq!(texts, ["0 B", "160 B", "4 KiB", "1048577 B", "3 GiB"]);
    }
}
