//! Named settings: what may be asked for, and what came of it.

use std::ops::RangeInclusive;

use crate::Error;
use crate::invalid;

/// The range of a kernel parameter that takes any `int`.
pub const ANY_INT: RangeInclusive<i64> = i32::MIN as i64..=i32::MAX as i64;

/// A setting that a node can be given by name. Where the kernel has it, the name is the kernel's.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tunable {
    /// What to call it.
    pub name: &'static str,
    /// Its value when none is asked for.
    pub default: i64,
    /// What may be asked for.
    pub range: RangeInclusive<i64>,
    /// What it does, with its unit.
    pub help: &'static str,
    /// The names of its values from 0 up, if it is a choice. Otherwise empty.
    pub choices: &'static [&'static str],
    /// Whether it cannot change once the node is built.
    pub is_fixed: bool,
    /// Whether a change also reaches the interfaces that are already running.
    pub is_live: bool,
}

impl Tunable {
    /// Sets [`is_fixed`](Self::is_fixed), in a declaration.
    #[doc(hidden)]
    pub const fn fixed(mut self) -> Self {
        self.is_fixed = true;
        self
    }

    /// Sets [`is_live`](Self::is_live), in a declaration.
    #[doc(hidden)]
    pub const fn live(mut self) -> Self {
        self.is_live = true;
        self
    }

    /// Reads a value as people write it: the name of a choice, or else a number in range.
    pub fn parse(&self, text: &str) -> Result<i64, Error> {
        let (name, low, high) = (self.name, self.range.start(), self.range.end());
        let (value, wanted) = match self.choices {
            [] => (text.parse().ok(), format!("{low} to {high}")),
            choices => {
                let index = choices.iter().position(|&choice| choice == text);
                let wanted = format!("one of {}", choices.join(", "));
                (index.map(|index| index as i64), wanted)
            }
        };
        (value.filter(|value| self.range.contains(value)))
            .ok_or_else(|| invalid(format_args!("{name} is {text:?}, and must be {wanted}")))
    }

    /// Writes a value as [`parse`](Self::parse) reads it.
    pub fn format(&self, value: i64) -> String {
        let choice = (usize::try_from(value).ok()).and_then(|index| self.choices.get(index));
        choice.map_or_else(|| value.to_string(), ToString::to_string)
    }
}

/// Declares one layer's tunables: a static for each, and `ALL`, which lists them in this order.
///
/// The node, the configuration files, `--set` and `ulnet ctl` all learn the names from those lists.
#[macro_export]
macro_rules! tunables {
    ($($(#[$doc:meta])* $visibility:vis $name:ident = $row:expr;)*) => {
        $($(#[$doc])* $visibility static $name: $crate::tunable::Tunable = $row;)*

        /// This layer's tunables, in the order in which they are shown.
        pub static ALL: [&$crate::tunable::Tunable; [$(stringify!($name)),*].len()] = [$(&$name),*];
    };
}

/// One row of a table of tunables.
pub const fn tunable(
    name: &'static str,
    default: i64,
    range: RangeInclusive<i64>,
    help: &'static str,
) -> Tunable {
    Tunable {
        name,
        default,
        range,
        help,
        choices: &[],
        is_fixed: false,
        is_live: false,
    }
}

/// A row whose values have names. The first is the default.
pub const fn choice(
    name: &'static str,
    choices: &'static [&'static str],
    help: &'static str,
) -> Tunable {
    Tunable {
        choices,
        ..tunable(name, 0, 0..=choices.len() as i64 - 1, help)
    }
}

/// A tunable's value on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// The tunable's name.
    pub name: &'static str,
    /// What was asked for, if anything.
    pub asked: Option<i64>,
    /// What is in force.
    pub effective: i64,
    /// Why that is neither what was asked for nor the default.
    pub reason: Option<String>,
}

/// The values of a set of tunables, which each layer adjusts to its rules.
#[derive(Clone, Debug)]
pub struct Settings(Vec<Setting>);

impl Settings {
    /// Checks names and ranges. The last value asked for a name counts.
    pub fn new(tunables: &[&Tunable], asked: &[(String, i64)]) -> Result<Self, Error> {
        let defaults = tunables.iter().map(|tunable| Setting {
            name: tunable.name,
            asked: None,
            effective: tunable.default,
            reason: None,
        });
        let mut settings: Vec<_> = defaults.collect();
        for (name, value) in asked {
            let Some(index) = tunables.iter().position(|tunable| tunable.name == name) else {
                let names: Vec<_> = tunables.iter().map(|tunable| tunable.name).collect();
                let names = names.join(", ");
                return Err(invalid(format_args!("{name:?} is not one of {names}")));
            };
            let range = &tunables[index].range;
            if !range.contains(value) {
                let (low, high) = (range.start(), range.end());
                return Err(invalid(format_args!(
                    "{name} is {value}, and must be {low} to {high}"
                )));
            }
            settings[index].asked = Some(*value);
            settings[index].effective = *value;
        }
        Ok(Self(settings))
    }

    /// The effective value of a tunable that is in the set.
    pub fn get(&self, tunable: &Tunable) -> i64 {
        self.0[self.index(tunable)].effective
    }

    /// Whether a value was asked for.
    pub fn was_asked(&self, tunable: &Tunable) -> bool {
        self.0[self.index(tunable)].asked.is_some()
    }

    /// Forces a value into `low..=high`, noting the reason if that changes it, and returns it.
    pub fn force(&mut self, tunable: &Tunable, low: i64, high: i64, reason: &str) -> i64 {
        let index = self.index(tunable);
        let setting = &mut self.0[index];
        let forced = setting.effective.clamp(low, high);
        if forced != setting.effective {
            setting.effective = forced;
            setting.reason = Some(reason.into());
        }
        forced
    }

    /// Asks for another value, which is in range. Returns `false` if the set has no such name.
    pub fn ask(&mut self, name: &str, value: i64) -> bool {
        let found = self.0.iter_mut().find(|setting| setting.name == name);
        let Some(setting) = found else { return false };
        (setting.asked, setting.effective, setting.reason) = (Some(value), value, None);
        true
    }

    /// Undoes what was forced.
    pub fn reset(&mut self, tunable: &Tunable) {
        let index = self.index(tunable);
        let setting = &mut self.0[index];
        (setting.effective, setting.reason) = (setting.asked.unwrap_or(tunable.default), None);
    }

    /// What was asked for, to build on.
    pub fn asked(&self) -> Vec<(String, i64)> {
        let asked = |setting: &Setting| Some((setting.name.into(), setting.asked?));
        self.0.iter().filter_map(asked).collect()
    }

    /// Every setting, in the order of the tunables.
    pub fn all(&self) -> &[Setting] {
        &self.0
    }

    fn index(&self, tunable: &Tunable) -> usize {
        let found = self.0.iter().position(|known| known.name == tunable.name);
        found.expect("the tunable is in the set")
    }
}
