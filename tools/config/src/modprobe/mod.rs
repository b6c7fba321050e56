//! modprobe files, by the rules of modprobe.d(5).

mod line;
mod networks;
mod options;
mod routes;

use std::collections::HashMap;

use self::line::{Line, first_word};
use self::options::Options;
use crate::diagnostic::unknown;
use crate::draft::Draft;
use crate::limits::{ALIASES, NODES};
use crate::{Alias, Error, Module, Place, nearest};

const COMMANDS: [&str; 7] = [
    "options",
    "alias",
    "install",
    "remove",
    "softdep",
    "weakdep",
    "blacklist",
];
const MODULES: [(&str, Module); 4] = [
    ("lnet", Module::Lnet),
    ("libcfs", Module::Lnet),
    ("ko2iblnd", Module::O2ib),
    ("ksocklnd", Module::Tcp),
];

/// Whether this is a modprobe file. In YAML, a first word like these has a colon after it.
pub(crate) fn recognises(text: &str) -> bool {
    text.lines().map(first_word).any(|(word, rest)| {
        let misspelt = || !word.contains([':', '#']) && nearest(word, ["options"]).is_some();
        (is_command(word) || (rest.contains('=') && misspelt()))
            && !rest.trim_start().starts_with(':')
    })
}

pub(crate) fn is_command(word: &str) -> bool {
    COMMANDS.contains(&word)
}

/// The lines of all files, kept until every alias is known.
#[derive(Debug, Default)]
pub(crate) struct Modprobe {
    pub(crate) loaded_as: Vec<String>,
    options: Vec<Line>,
    aliases: HashMap<String, String>,
}

impl Modprobe {
    pub(crate) fn read(
        &mut self,
        text: &str,
        file: &Place,
        draft: &mut Draft,
    ) -> Result<(), Error> {
        let mut lines = (1..).zip(text.lines());
        while let Some(line) = Line::next(&mut lines, file, draft)? {
            let (command, subject, rest) = line.words();
            match command {
                _ if command.is_empty() || line.is_comment() => {}
                "options" | "alias" if subject.contains('=') || subject.is_empty() => {
                    let why = "a module's name must follow, as in: options lnet networks=o2ib";
                    return Err(line.says(command, why));
                }
                "options" | "alias" if rest.trim().is_empty() => {
                    draft.warn(line.says(subject, "nothing follows, so the line is ignored"));
                }
                "options" => self.options.push(line),
                "alias" => {
                    let module = canonical(first_word(rest).0);
                    self.aliases.insert(canonical(subject), module);
                }
                _ if is_command(command) => {}
                _ => draft.warn_with(|| line.says(command, unknown("command", command, COMMANDS))),
            }
        }
        Ok(())
    }

    /// Puts the options beneath whatever YAML has said.
    pub(crate) fn apply(&self, draft: &mut Draft) -> Result<(), Error> {
        let mut applied = Options::default();
        let mut aliased: Vec<(&str, Module, Options)> = Vec::new();
        let mut count = 0;
        for line in &self.options {
            let (_, subject, rest) = line.words();
            let name = canonical(subject);
            let target = self.aliases.get(&name).filter(|&target| *target != name);
            let real = target.unwrap_or(&name);
            let Some(&(real, module)) = MODULES.iter().find(|(known, _)| known == real) else {
                warn_if_meant_for_lnet(line, real, draft);
                continue;
            };
            let options = if target.is_none() || self.is_loaded_as(&name) {
                &mut applied
            } else {
                options_of_alias(&mut aliased, line, module, draft)?
            };
            let assignments = line.assignments(rest)?;
            count += assignments.len();
            if count > NODES {
                return Err(line.says(subject, format_args!("more than {NODES} parameters")));
            }
            options.read(real, module, &assignments, draft)?;
        }
        let unknown = |alias: &&String| !self.aliases.contains_key(&canonical(alias));
        if let Some(alias) = self.loaded_as.iter().find(unknown) {
            return Err(Place::named("alias").says(alias, "no file defines this alias"));
        }
        let alias = |(name, module, options): (&str, Module, Options)| Alias {
            name: name.into(),
            tunables: options.parameters.of(module).clone(),
        };
        draft.config.aliases = aliased.into_iter().map(alias).collect();
        applied.apply(draft)
    }

    fn is_loaded_as(&self, name: &str) -> bool {
        self.loaded_as.iter().any(|alias| canonical(alias) == name)
    }
}

/// Sites keep the options of `ptlrpc`, `mlx5_core` and others in the same files.
fn warn_if_meant_for_lnet(line: &Line, module: &str, draft: &mut Draft) {
    let (_, subject, rest) = line.words();
    let known = MODULES.map(|(name, _)| name);
    let is_like_alias = |name: &&str| name.ends_with("lnd") && module.starts_with(name);
    let names_nets = |word: &str| {
        let name = word.split('=').next().unwrap_or(word);
        ["networks", "ip2nets", "routes"].contains(&name)
    };
    if rest.split_whitespace().any(names_nets) {
        draft.warn(line.says(subject, "ignored: nets and routes go under options lnet"));
    } else if nearest(module, known).is_some() || known.iter().any(is_like_alias) {
        draft.warn_with(|| line.says(subject, unknown("LNet module", subject, known)));
    }
}

fn options_of_alias<'a, 'b>(
    aliased: &'b mut Vec<(&'a str, Module, Options<'a>)>,
    line: &'a Line,
    module: Module,
    draft: &mut Draft,
) -> Result<&'b mut Options<'a>, Error> {
    let name = line.words().1;
    let same = |known: &(&str, _, _)| canonical(known.0) == canonical(name);
    let index = aliased.iter().position(same).unwrap_or(aliased.len());
    if index == ALIASES {
        let why = format_args!("more than {ALIASES} aliases with options");
        return Err(line.says(name, why));
    }
    if index == aliased.len() {
        let why = format_args!(
            "not applied: an alias's options hold only where {} is loaded by that name",
            module.name()
        );
        draft.warn(line.says(name, why));
        aliased.push((name, module, Options::default()));
    }
    Ok(&mut aliased[index].2)
}

/// `-` and `_` are the same in the names of modules and parameters.
fn canonical(name: &str) -> String {
    name.replace('-', "_")
}
