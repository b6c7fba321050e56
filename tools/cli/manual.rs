//! `ulnet man` and `ulnet completions`: what a package installs, made from the commands' own help.

use std::io;
use std::path::{Path, PathBuf};

use clap::{Arg, Args, Command, CommandFactory};
use clap_complete::Shell;
use ulnet_types::Failure;

use crate::{lst, output};

#[derive(Debug, Args)]
pub struct Man {
    /// Where to write them, such as /usr/local/share/man/man1
    directory: PathBuf,
}

#[derive(Debug, Args)]
pub struct Completions {
    /// The shell that will read the script
    shell: Shell,
}

/// Every command. `lst` has a parser of its own, for which the program's has only a placeholder.
fn commands() -> Command {
    let whole = crate::Command::command().mut_subcommands(|one| match one.get_name() {
        "lst" => lst::definition(),
        _ => one,
    });
    named(whole, "ulnet")
}

/// Names each command by its path, which `ctl` and `lst` do not do when they stand in for Lustre's.
fn named(command: Command, path: &str) -> Command {
    let command = command.bin_name(path).display_name(path.replace(' ', "-"));
    let command = command.mut_args(with_rows_apart);
    (command.disable_help_subcommand(true)).mut_subcommands(|inner| {
        let path = format!("{path} {}", inner.get_name());
        named(inner, &path)
    })
}

/// roff would run the rows of a table together.
fn with_rows_apart(option: Arg) -> Arg {
    let Some(help) = option.get_long_help().map(ToString::to_string) else {
        return option;
    };
    let rows: Vec<_> = help.lines().filter(|row| !row.is_empty()).collect();
    option.long_help(rows.join("\n\n"))
}

fn write_pages(command: &Command, directory: &Path) -> io::Result<()> {
    let page = clap_mangen::Man::new(command.clone());
    (page.source(concat!("ulnet ", env!("CARGO_PKG_VERSION")))).generate_to(directory)?;
    let mut shown = command.get_subcommands().filter(|one| !one.is_hide_set());
    shown.try_for_each(|inner| write_pages(inner, directory))
}

impl Man {
    pub fn run(&self) -> Result<(), Failure> {
        let (directory, mut whole) = (&self.directory, commands());
        // Hands the global options down.
        whole.build();
        (std::fs::create_dir_all(directory))
            .and_then(|()| write_pages(&whole, directory))
            .map_err(|cause| Failure::Run(format!("cannot write to {directory:?}: {cause}")))
    }
}

impl Completions {
    pub fn run(&self) -> Result<(), Failure> {
        // Not straight to the output, where the generator would panic at a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut commands(), "ulnet", &mut script);
        output::line(String::from_utf8_lossy(&script).trim_end()).map(drop)
    }
}
