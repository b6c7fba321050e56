//! The parameters of `options` lines.

use super::line::{Assignment, Line};
use super::{canonical, networks, routes};
use crate::diagnostic::unknown;
use crate::draft::Draft;
use crate::{Error, Module, Parameters, parse_integer, parse_interfaces};

/// Parameters that are not numbers, with their modules.
const TEXT: [(&str, &str); 9] = [
    ("lnet", "networks"),
    ("lnet", "ip2nets"),
    ("lnet", "routes"),
    ("lnet", "forwarding"),
    ("lnet", "accept"),
    ("lnet", "cpu_pattern"),
    ("libcfs", "cpu_pattern"),
    ("libcfs", "libcfs_debug_file_path"),
    ("ko2iblnd", "ipif_name"),
];
/// The longest text that the kernel takes as a parameter (Linux: `param_set_charp`).
const KERNEL_TEXT_BYTES: usize = 1024;

type Value<'a> = Option<(&'a Line, &'a str)>;

/// The last value of each parameter.
#[derive(Default)]
pub(super) struct Options<'a> {
    pub(super) parameters: Parameters,
    networks: Value<'a>,
    ip2nets: Value<'a>,
    routes: Value<'a>,
    forwarding: Value<'a>,
}

impl<'a> Options<'a> {
    /// `owner` is the module as named: `libcfs` has few of [`Module::Lnet`]'s parameters.
    pub(super) fn read(
        &mut self,
        owner: &str,
        module: Module,
        assignments: &[Assignment<'a>],
        draft: &mut Draft,
    ) -> Result<(), Error> {
        let texts = || TEXT.iter().filter(|row| row.0 == owner).map(|row| row.1);
        let has = |name: &&str| owner != "libcfs" || name.starts_with("cpu_");
        let known = || texts().chain(module.names().filter(has));
        let mut in_comment = false;
        for &Assignment {
            line,
            name: word,
            value,
            single_quoted,
        } in assignments
        {
            in_comment |= word.starts_with('#');
            let name = canonical(word);
            let Some(name) = known().find(|known| *known == name) else {
                if !in_comment {
                    let what = format!("parameter of {owner}");
                    draft.warn_with(|| line.says(word, unknown(&what, word, known())));
                }
                continue;
            };
            let value = match value {
                Some(value) => value,
                None if in_comment => {
                    let why = "ignored, but # starts no comment here: a kernel would take this \
                               for a parameter without its value";
                    draft.warn(line.says(word, why));
                    continue;
                }
                None => return Err(line.says(word, "write name=value, with no blank around =")),
            };
            if in_comment {
                let why = "this takes effect: # starts a comment only at the start of a line";
                draft.warn(line.says(word, why));
            }
            if single_quoted {
                let why = "accepted, but single quotes are ordinary characters to the kernel; \
                           write name=\"value\"";
                draft.warn(line.says(word, why));
            }
            match module.parameter(name) {
                Some(parameter) => {
                    let number = match parameter.choice(value) {
                        Some(choice) => choice.map_err(|why| line.says(value, why))?,
                        None => integer(name, line, value, draft)?,
                    };
                    let tunables = self.parameters.of_mut(module);
                    if let Some(earlier) = tunables.get(name).filter(|old| old.value != number) {
                        let why = format_args!("replaces {} from {}", earlier.value, earlier.place);
                        draft.warn(line.says(word, why));
                    }
                    tunables.set(parameter, number, line.place(value))?;
                }
                None => self.set_text(name, line, value, draft)?,
            }
        }
        Ok(())
    }

    fn set_text(
        &mut self,
        name: &'static str,
        line: &'a Line,
        value: &'a str,
        draft: &mut Draft,
    ) -> Result<(), Error> {
        let place = line.place(value);
        if value.len() > KERNEL_TEXT_BYTES {
            let why = format_args!("accepted, but a kernel takes only {KERNEL_TEXT_BYTES} bytes");
            draft.warn(place.says(name, why));
        }
        let slot = match name {
            "networks" => &mut self.networks,
            "ip2nets" => &mut self.ip2nets,
            "routes" => &mut self.routes,
            "forwarding" => &mut self.forwarding,
            "accept" if !["secure", "all", "none"].contains(&value) => {
                return Err(place.says(value, "accept must be secure, all or none"));
            }
            "ipif_name" if parse_interfaces(value, &place)?.len() > 1 => {
                return Err(place.says(value, "ipif_name takes one interface"));
            }
            _ => {
                self.parameters.text.insert(name, value.into());
                return Ok(());
            }
        };
        if let Some((earlier, old)) = slot.filter(|(_, old)| *old != value) {
            let why = format_args!("replaces the value from {}", earlier.place(old));
            draft.warn(place.says(name, why));
        }
        *slot = Some((line, value)).filter(|_| !value.trim().is_empty());
        Ok(())
    }

    /// What YAML has said of nets, routes or routing stands in place of the parameter for it.
    pub(super) fn apply(self, draft: &mut Draft) -> Result<(), Error> {
        if let (Some(_), Some((line, value))) = (self.networks, self.ip2nets) {
            let why = "networks is set too, and LNet starts with only one of them; remove one";
            return Err(line.place(value).says("ip2nets", why));
        }
        type Read = fn(&Line, &str, &mut Draft) -> Result<(), Error>;
        let config = &draft.config;
        let has_nets = config.possible_networks().next().is_some();
        let (has_routes, has_routing) = (!config.routes.is_empty(), config.routing.is_some());
        let parameters: [(_, _, _, Read); 4] = [
            ("networks", self.networks, has_nets, networks::read),
            ("ip2nets", self.ip2nets, has_nets, networks::read_rules),
            ("routes", self.routes, has_routes, routes::read),
            ("forwarding", self.forwarding, has_routing, forwarding),
        ];
        for (name, value, overridden, read) in parameters {
            let Some((line, value)) = value else { continue };
            if overridden {
                read(line, value, &mut draft.scratch())?;
                let why = "not used, as with lnet.service: the YAML takes its place";
                draft.warn(line.place(value).says(name, why));
            } else {
                read(line, value, draft)?;
            }
        }
        draft.config.parameters = self.parameters;
        Ok(())
    }
}

fn forwarding(line: &Line, value: &str, draft: &mut Draft) -> Result<(), Error> {
    if !["enabled", "disabled"].contains(&value) {
        return Err(line.says(value, "forwarding must be enabled or disabled"));
    }
    draft.config.routing = Some(value == "enabled");
    Ok(())
}

fn integer(name: &str, line: &Line, text: &str, draft: &mut Draft) -> Result<i64, Error> {
    let value = parse_integer(text).map_err(|why| line.says(text, format_args!("{name} {why}")))?;
    if text.parse().is_ok_and(|decimal: i64| decimal != value) {
        let why = format_args!("a leading 0 means octal, so {name} is {value}");
        draft.warn(line.says(text, why));
    }
    Ok(value)
}
