//! What each host's `sh` is told to do.
//!
//! A shell reads ahead, so nothing follows the script until the shell has printed a mark.

use std::borrow::Cow;
use std::rc::Rc;

use super::{Launch, Program};

/// The shell waits for the program's bytes.
pub const SEND: &str = "ulnet-launch-send";
/// On both outputs: what came before was the login's, and what follows is the agent's.
pub const STARTED: &str = "ulnet-launch-started";

/// The file loses its name before it has a byte, so no way of ending leaves it behind. `-x` is
/// false where a file system is mounted noexec.
const OPEN_NAMELESS_FILE: &str = r#"program=
for directory in "${TMPDIR:-/tmp}" /tmp /dev/shm /var/tmp; do
  file=$(mktemp "$directory/ulnet.XXXXXXXX" 2>/dev/null) || continue
  exec 3>"$file" 4<"$file"
  chmod 700 "$file" && [ -x "$file" ] && program=/proc/self/fd/4
  rm -f "$file"
  [ -z "$program" ] || break
done
[ -n "$program" ] || fail "no temporary directory can hold a program; give --program""#;

#[derive(Debug)]
pub struct Script {
    pub text: Rc<[u8]>,
    /// Empty, unless it is to be copied.
    pub program: Rc<[u8]>,
}

impl Script {
    pub fn new(launch: &Launch, arguments: &[String]) -> Result<Self, String> {
        let unknown = |cause| format!("cannot find this program's file: {cause}");
        let mut program = Vec::new();
        let prepare = match &launch.program {
            Program::At(path) => find(path)?,
            Program::Same => {
                let path = std::env::current_exe().map_err(unknown)?;
                find((path.to_str()).ok_or("this program's path is not UTF-8; give --copy")?)?
            }
            Program::Copy => {
                program = std::fs::read("/proc/self/exe").map_err(unknown)?;
                receive(program.len(), launch.timeout.as_secs() + 1)
            }
        };
        let arguments = arguments.iter().map(|argument| quote(argument));
        let arguments = arguments.collect::<Result<Vec<_>, _>>()?.join(" ");
        // The braces make the shell read all of it before it runs any.
        let text = format!(
            r#"{{
fail() {{ printf '%s\n' "$1" >&2; exit 127; }}
{prepare}
echo {STARTED} >&2
echo {STARTED}
exec "$program" {arguments}
}}
"#
        );
        Ok(Self {
            text: text.as_bytes().into(),
            program: program.into(),
        })
    }
}

fn find(path: &str) -> Result<String, String> {
    if path.is_empty() || path.starts_with('-') {
        return Err(format!("{path:?} is not the path of a program"));
    }
    Ok(format!(
        r#"program={}
command -v "$program" >/dev/null || fail "$program: command not found; give --copy or --program""#,
        quote(path)?
    ))
}

/// With a time limit, since the end of the input never comes over a network that is cut.
fn receive(bytes: usize, seconds: u64) -> String {
    format!(
        r#"{OPEN_NAMELESS_FILE}
echo {SEND}
timeout {seconds} head -c {bytes} >&3 || exit
exec 3>&-
[ "$(wc -c <&4)" -eq {bytes} ] || fail "the copy of the program was cut short""#
    )
}

fn quote(word: &str) -> Result<Cow<'_, str>, String> {
    shlex::try_quote(word).map_err(|_| format!("{word:?} cannot be an argument"))
}
