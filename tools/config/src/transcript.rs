//! What comes along when a file is pasted from a terminal or a ticket: prompts, commands and fences.

use crate::draft::Draft;
use crate::{Error, Place, modprobe};

/// Programs with which people show, write or load a configuration.
const PROGRAMS: [&str; 16] = [
    "lnetctl",
    "lctl",
    "cat",
    "tee",
    "more",
    "less",
    "head",
    "tail",
    "grep",
    "echo",
    "sudo",
    "ssh",
    "pdsh",
    "clush",
    "modprobe",
    "systemctl",
];
const PROMPT_ENDS: [char; 5] = ['$', '#', '%', '>', '❯'];
/// Markdown's and Jira's.
const FENCES: [&str; 3] = ["```", "{code", "{noformat}"];

/// Empties those lines, with a warning, so that the others keep their numbers.
pub(crate) fn strip(text: &str, file: &Place, draft: &mut Draft) -> Result<String, Error> {
    let mut kept = String::with_capacity(text.len());
    let (mut first, mut here_document_end) = (None, None);
    // Whether the line above was left out, if it ends in a backslash.
    let mut continued = None;
    for (number, line) in (1..).zip(text.lines()) {
        let words = line.trim();
        let is_end = here_document_end.take_if(|end| *end == words).is_some();
        let is_fence = FENCES.iter().any(|fence| words.starts_with(fence));
        let is_new = continued.is_none() && (is_fence || is_command_line(words));
        if is_new {
            let why = "a shell prompt, command or fence of pasted text, ignored";
            draft.warn_with(|| file.at(number).says(words, why));
            first.get_or_insert((number, words));
            here_document_end = here_document(words).or(here_document_end);
        }
        let is_left_out = continued.unwrap_or(is_new || is_end);
        continued = words.ends_with('\\').then_some(is_left_out);
        kept += if is_left_out { "" } else { line };
        kept.push('\n');
    }
    let is_blank = |line: &str| line.trim().is_empty() || line.trim().starts_with('#');
    match first.filter(|_| kept.lines().all(is_blank)) {
        Some((number, words)) => {
            let why = "the file has only shell commands, which are never run; give their output";
            Err(file.at(number).says(words, why))
        }
        None => Ok(kept),
    }
}

/// The word that ends the text of `cat <<'EOF'`.
fn here_document(command: &str) -> Option<&str> {
    let after = command.split_once("<<")?.1.trim_start_matches('-');
    Some(after.split_whitespace().next()?.trim_matches(['\'', '"']))
}

fn is_command_line(line: &str) -> bool {
    let first = line.split_whitespace().next().unwrap_or("-");
    if first == "-" || first.starts_with(['#', '{', '"', '\'']) || modprobe::is_command(first) {
        return false;
    }
    // Lustre 2.17 folds the quoted text of an error, whose last line may have any words.
    if line.ends_with('"') && line.matches('"').count() % 2 == 1 {
        return false;
    }
    // After a key, or after a value and its `#`, a program's name is only text.
    let words = line.split_whitespace();
    let mut leading = words.take_while(|word| !word.ends_with(':') && !word.starts_with('#'));
    let has_prompt = line.split_once(PROMPT_ENDS).is_some_and(|(start, rest)| {
        let is_quoted_mail = start.is_empty() && line.starts_with('>');
        (rest.is_empty() || rest.starts_with([' ', '\t'])) && !is_quoted_mail && is_prompt(start)
    });
    has_prompt || leading.any(is_program)
}

/// It may have its directory, or the prompt, right before it.
fn is_program(word: &str) -> bool {
    let name = word.rsplit(|c| c == '/' || PROMPT_ENDS.contains(&c)).next();
    name.is_some_and(|name| PROGRAMS.contains(&name))
}

/// What precedes the `$` of `[root@c01 ~]$`, `root@c01:~$`, `bash-5.1$` or `(env) c01:/etc $`.
fn is_prompt(start: &str) -> bool {
    let after_environment = start
        .strip_prefix('(')
        .and_then(|rest| rest.split_once(") "));
    let start = after_environment.map_or(start, |(_, rest)| rest);
    let words = Vec::from_iter(start.split_whitespace());
    let is_directory = |word: &str| word.contains(['~', '/']) && !word.contains('[');
    match words[..] {
        _ if start.starts_with('[') && start.ends_with(']') => true,
        _ if words.iter().any(|word| word.ends_with(':')) => false,
        [] => true,
        [word] => word == start || is_directory(word),
        [_, last] => is_directory(last),
        _ => false,
    }
}
