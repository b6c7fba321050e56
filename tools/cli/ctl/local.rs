//! The commands that need no daemon. Each returns what to print.

use clap::Subcommand;
use ulnet::NidPattern;
use ulnet_config::values;
use ulnet_daemon::ctl::Problem;

use super::arguments::Top;

/// `--list-commands`.
pub fn commands() -> String {
    fn names(command: &clap::Command) -> Vec<String> {
        let within = |one: &clap::Command| match names(one) {
            inner if inner.is_empty() => vec![one.get_name().to_string()],
            inner => Vec::from_iter(
                inner
                    .iter()
                    .map(|name| format!("{} {name}", one.get_name())),
            ),
        };
        command.get_subcommands().flat_map(within).collect()
    }
    names(&Top::augment_subcommands(clap::Command::new("ctl"))).join("\n")
}

/// `debug nidlist`.
pub fn nidlist(list: &str, nid: &Option<String>) -> Result<String, Problem> {
    let patterns: Vec<NidPattern> =
        (list.split_whitespace().map(str::parse)).collect::<Result<_, _>>()?;
    if patterns.is_empty() {
        return Err(Problem::invalid("the list has no pattern"));
    }
    let parsed = Vec::from_iter(patterns.iter().map(ToString::to_string));
    let mut text = format!("nidlist parsed to: {}", parsed.join(" "));
    if let Some(nid) = values::nid("nidlist", nid)? {
        let matches = patterns.iter().any(|pattern| pattern.matches(nid));
        let verb = if matches { "matches" } else { "does not match" };
        text += &format!("\n{nid} {verb} nidlist {list}");
    }
    Ok(text)
}
