//! Ranges of numbers like `4-8/2`, and the bracketed lists of them in NIDs and host names.

use crate::nid::{decimal, number};

/// Where a range is written. The programs that ulnet stands in for differ in what they accept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// A NID pattern: decimal or `0x` hexadecimal.
    Pattern,
    /// A configuration file or an argument of `lnetctl`: the same, with blanks around numbers.
    Config,
    /// The `routes` module parameter: the same again, but a step must land on the range's end, and
    /// an item that is not a range stands for itself.
    Routes,
    /// `lst`: decimal, and the low end must be below the high one.
    Lst,
    /// pdsh and Slurm: decimal, and leading zeros are kept.
    Hosts,
}

impl Syntax {
    fn number(self, text: &str) -> Option<u64> {
        match self {
            Self::Pattern => number(text).map(u64::from),
            Self::Config | Self::Routes => number(text.trim()).map(u64::from),
            Self::Lst => decimal::<u32>(text).map(u64::from),
            Self::Hosts => decimal(text).filter(|_| text.len() < 20),
        }
    }
}

/// `n`, `low-high` or `low-high/step`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    low: u64,
    high: u64,
    step: u64,
    /// The digits to which its numbers are padded.
    width: usize,
}

impl Range {
    /// Every number from 0 to `high`.
    pub(crate) fn up_to(high: u32) -> Self {
        Self {
            low: 0,
            high: high.into(),
            step: 1,
            width: 0,
        }
    }

    fn parse(text: &str, syntax: Syntax) -> Result<Self, String> {
        let (span, step) = text.split_once('/').unwrap_or((text, "1"));
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        let (is_span, is_padded) = (span.contains('-'), syntax == Syntax::Hosts);
        let has_stray_step = span != text && !is_span && !is_padded;
        let numbers = [first, last, step].map(|text| syntax.number(text));
        let ([Some(low), Some(high), Some(step @ 1..)], false) = (numbers, has_stray_step) else {
            let start: String = text.chars().take(60).collect();
            return Err(format!(
                "{start:?} is not a number or a range, like 7, 1-64 or 1-9/2"
            ));
        };
        let width = if is_padded { first.len() } else { 0 };
        if syntax == Syntax::Lst && is_span && low >= high {
            Err(format!("{text} is not LOW-HIGH with LOW below HIGH"))
        } else if low > high {
            Err(format!("the range {text} runs backwards"))
        } else if is_padded && format!("{high:0width$}") != last {
            Err(format!("the ends of {text} are not padded alike"))
        } else {
            Ok(Self {
                low,
                high,
                step,
                width,
            })
        }
    }

    /// Reads one number, or a list like `[1,4-8/2]`, with no number above `max`.
    pub fn parse_list(text: &str, syntax: Syntax, max: u32) -> Option<Vec<Self>> {
        let list = text.strip_prefix('[').and_then(|t| t.strip_suffix(']'));
        let list = list.or(syntax.number(text).map(|_| text))?;
        let parse = |item| {
            Self::parse(item, syntax)
                .ok()
                .filter(|range| range.high <= max.into())
        };
        list.split(',').map(parse).collect()
    }

    /// Whether `value` is one of its numbers.
    pub(crate) fn contains(self, value: u64) -> bool {
        (self.low..=self.high).contains(&value) && (value - self.low).is_multiple_of(self.step)
    }

    /// How many numbers it has.
    pub fn count(self) -> u64 {
        (self.high - self.low) / self.step + 1
    }

    /// Its numbers, ascending.
    pub fn values(self) -> impl Iterator<Item = u64> {
        (0..self.count()).map(move |index| self.low + index * self.step)
    }
}

/// Why [`expand`] failed.
#[derive(Debug, PartialEq, Eq)]
pub enum ExpandError {
    /// There would be more than `max_items` texts.
    TooMany,
    /// A text would be longer than `max_bytes`.
    TooLong,
    /// A list is malformed, for this reason.
    Malformed(String),
}

/// Every text that results from choosing one item of each bracketed list. The last list varies
/// fastest. The limits are checked first, so a slip like `c[1-9999999999]` takes no memory.
pub fn expand(
    text: &str,
    syntax: Syntax,
    max_items: usize,
    max_bytes: usize,
) -> Result<Vec<String>, ExpandError> {
    let longest = |texts: &[String]| texts.iter().map(String::len).max().unwrap_or(0);
    let (mut texts, mut rest) = (vec![String::new()], text);
    while !rest.is_empty() {
        let choices;
        (choices, rest) = if let Some(opened) = rest.strip_prefix('[') {
            let unclosed = || ExpandError::Malformed("a ] is missing".into());
            let (list, after) = opened.split_once(']').ok_or_else(unclosed)?;
            (items(list, syntax, max_items)?, after)
        } else {
            let (plain, after) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
            (vec![plain.into()], after)
        };
        if texts.len().saturating_mul(choices.len()) > max_items {
            return Err(ExpandError::TooMany);
        }
        if longest(&texts) + longest(&choices) > max_bytes {
            return Err(ExpandError::TooLong);
        }
        let longer = |text: String| choices.iter().map(move |choice| text.clone() + choice);
        texts = texts.into_iter().flat_map(longer).collect();
    }
    Ok(texts)
}

fn items(list: &str, syntax: Syntax, max_items: usize) -> Result<Vec<String>, ExpandError> {
    let mut items = Vec::new();
    for item in list.split(',') {
        let item = if syntax == Syntax::Lst {
            item
        } else {
            item.trim()
        };
        match Range::parse(item, syntax) {
            Ok(range) if syntax == Syntax::Routes && !range.contains(range.high) => {
                let why = "in routes, a range's step must land on its end";
                return Err(ExpandError::Malformed(why.into()));
            }
            Ok(range) if items.len() as u64 + range.count() > max_items as u64 => {
                return Err(ExpandError::TooMany);
            }
            Ok(range) => items.extend(range.values().map(|n| format!("{n:00$}", range.width))),
            Err(_) if syntax == Syntax::Routes && !item.is_empty() => items.push(item.into()),
            Err(why) => return Err(ExpandError::Malformed(why)),
        }
    }
    Ok(items)
}

#[cfg(test)]
mod tests {
    use super::Syntax::*;
    use super::*;

    #[test]
    fn each_syntax_accepts_its_own_forms() {
        // For Config, Routes, Lst and Hosts; "-" is a refusal.
        for (list, expected) in [
            ("[1-5/2,9]", ["1 3 5 9"; 4]),
            ("[0xa-0xb]", ["10 11", "10 11", "-", "-"]),
            ("[08-09]", ["8 9", "8 9", "8 9", "08 09"]),
            ("[2-2]", ["2", "2", "-", "2"]),
            ("[1-4/2]", ["1 3", "-", "1 3", "1 3"]),
            ("[4/2]", ["-", "4/2", "-", "4"]),
            ("[1, 2]", ["1 2", "1 2", "-", "1 2"]),
            ("[tcp,1]", ["-", "tcp 1", "-", "-"]),
            ("[1,]", ["-"; 4]),
        ] {
            let found = [Config, Routes, Lst, Hosts].map(|syntax| {
                expand(list, syntax, 10, 10).map_or("-".into(), |texts| texts.join(" "))
            });
            assert_eq!(found, expected, "{list}");
        }
    }

    #[test]
    fn limits_hold_across_lists() {
        assert_eq!(expand("[1-3][1-3]", Lst, 9, 2).unwrap().len(), 9);
        assert_eq!(expand("[1-3][1-3]", Lst, 8, 2), Err(ExpandError::TooMany));
        assert_eq!(expand("[1-3][9-10]", Lst, 9, 2), Err(ExpandError::TooLong));
    }
}
