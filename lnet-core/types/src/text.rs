//! Text that is safe to print, lists and figures in words, and the names of devices.

/// Puts text on one line, without anything that a terminal would obey or that reorders the line.
pub fn printable(text: &str) -> String {
    let is_hidden = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}')
            || matches!(c, '\u{2066}'..='\u{2069}' | '\u{feff}')
    };
    let words: Vec<_> = text.split_whitespace().collect();
    words.join(" ").replace(is_hidden, "\u{fffd}")
}

/// The same, for bytes that may not be UTF-8.
pub fn printable_bytes(bytes: &[u8]) -> String {
    printable(&String::from_utf8_lossy(bytes))
}

/// `a`, `a and b`, or `a, b, c and 7 more`.
pub fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let named = items.by_ref().take(3);
    let mut named: Vec<String> = named.map(|item| item.as_ref().into()).collect();
    match items.count() {
        0 => {}
        more => named.push(format!("{more} more")),
    }
    match named.split_last() {
        Some((last, rest @ [_, ..])) => format!("{} and {last}", rest.join(", ")),
        _ => named.concat(),
    }
}

/// `once`, or `3 times`.
pub fn times(count: u64) -> String {
    match count {
        1 => "once".into(),
        _ => format!("{count} times"),
    }
}

/// At least three significant digits, with commas between thousands.
pub fn figure(value: f64) -> String {
    let decimals = match value {
        ..1.0 => 3,
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    let mut text = format!("{value:.decimals$}");
    if decimals == 0 {
        for at in (1..text.len().saturating_sub(2)).rev().step_by(3) {
            text.insert(at, ',');
        }
    }
    text
}

/// The network device that an interface's name stands for: `ib0:1` is a label on `ib0`.
pub fn device_name(interface: &str) -> &str {
    interface
        .split_once(':')
        .map_or(interface, |(device, _)| device)
}

#[cfg(test)]
mod tests {
    #[test]
    fn figures_keep_three_digits_and_group_thousands() {
        let values = [0.2504, 1.5, 12.34, 999.4, 1000.0, 123_456.0, 12_345_678.0];
        let expected = "0.250 1.50 12.3 999 1,000 123,456 12,345,678";
        assert_eq!(values.map(super::figure).join(" "), expected);
    }
}
