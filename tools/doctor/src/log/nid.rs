//! Finds NIDs in a message, also where an archive wrote ` at ` for `@`.
//!
//! They stay text, since kernels have addresses and networks that ulnet does not.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use memchr::memchr2_iter;

use super::template::Message;

const NETS: [&[u8]; 8] = [
    b"o2ib", b"tcp", b"gni", b"kfi", b"efa", b"gip", b"ptlf", b"bxi3f",
];
/// The most of the normalized text that one takes.
const LONGEST: usize = 56;

/// Appends the first NID from `at` to `name`, and returns its end.
pub(super) fn next(message: &Message, at: usize, name: &mut Vec<u8>) -> Option<usize> {
    let mut signs = memchr2_iter(b'@', b'a', message.rest(at));
    signs.find_map(|sign| around(message, at, at + sign, name))
}

/// Appends the NID that ends at `end` to `name`.
pub(super) fn ending_at(message: &Message, end: usize, name: &mut Vec<u8>) -> Option<()> {
    let floor = end.saturating_sub(LONGEST).max(message.range.start);
    let mut signs = memchr2_iter(b'@', b'a', &message.normalized.text[floor..end]).rev();
    let found = signs.find_map(|sign| around(message, floor, floor + sign, name))?;
    (found == end).then_some(())
}

/// The NID whose `@` is at `sign`, and that starts no earlier than `floor`.
fn around(message: &Message, floor: usize, sign: usize, name: &mut Vec<u8>) -> Option<usize> {
    let rest = message.rest(sign);
    let after = (rest.strip_prefix(b"@")).or_else(|| rest.strip_prefix(b"at"))?;
    let net = NETS.iter().find(|net| after.starts_with(net))?;
    let number = message.range.end - after.len() + net.len();
    let digits = message.run(number - 1, false, |_| true) - 1;
    let digits = message.rest(number)[..digits].iter().take(5);
    let digits = digits.take_while(|byte| byte.is_ascii_digit()).count();
    let address = address(message, floor..sign, net)?;
    name.extend(address);
    name.push(b'@');
    name.extend(*net);
    name.extend(match &message.rest(number)[..digits] {
        b"0" => &[],
        other => other,
    });
    Some(number + digits)
}

/// The address at the end of `within`.
fn address<'a>(message: &'a Message, within: Range<usize>, net: &[u8]) -> Option<&'a [u8]> {
    let text = &message.normalized.text;
    let tail = |may_wrap: bool, is_in: fn(u8) -> bool| {
        let is_joined = |gap: &[u8]| gap.is_empty() || may_wrap && gap.contains(&b'\n');
        let is_last = |at| at + 1 == within.end;
        let places = within.clone().rev().take(LONGEST);
        let run = places
            .take_while(|&at| is_in(text[at]) && (is_last(at) || is_joined(message.gap(at + 1))));
        str::from_utf8(&text[run.last()?..within.end]).ok()
    };
    let dotted = |may_wrap| tail(may_wrap, |byte| matches!(byte, b'0'..=b'9' | b'.'));
    let is_v4 = |text: &&str| text.parse::<Ipv4Addr>().is_ok();
    let is_number = |text: &&str| !matches!(net, b"o2ib" | b"tcp") && text.parse::<u32>().is_ok();
    let found = (dotted(true).filter(is_v4))
        .or_else(|| dotted(false).filter(|text| is_v4(text) || is_number(text)))
        .or_else(|| {
            let hex = tail(false, |byte| byte == b':' || byte.is_ascii_hexdigit());
            hex.filter(|text| text.parse::<Ipv6Addr>().is_ok())
        });
    found.map(str::as_bytes)
}
