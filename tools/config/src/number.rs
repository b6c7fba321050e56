//! Whole numbers as the kernel and `lnetctl` read them.

/// Decimal, `0x` hexadecimal or `0` octal, after any sign (Linux: `kstrtoint`).
///
/// The error completes a sentence that starts with the value's name.
pub fn parse_integer(text: &str) -> Result<i64, &'static str> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (digits, radix) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&unsigned[2..], 16),
        [b'0', _, ..] => (unsigned, 8),
        _ => (unsigned, 10),
    };
    if digits.is_empty() || !digits.chars().all(|c| c.is_digit(radix)) {
        return Err(match radix {
            8 => "must be a whole number (a leading 0 means octal)",
            _ => "must be a whole number",
        });
    }
    let size = i64::from_str_radix(digits, radix).map_err(|_| "is too large")?;
    Ok(if text.starts_with('-') { -size } else { size })
}
