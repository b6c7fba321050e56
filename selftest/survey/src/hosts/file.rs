//! A file of hosts: lists on lines, or a host file of Open MPI, MPICH, PBS or Slurm.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::{MAX_MEMBERS, Member, ReadMember, identity, quoted, ranges};

const MAX_BYTES: u64 = 8 << 20;

/// Appends the file's members, of which there must be some. One that it repeats counts once, since
/// PBS and Slurm name a host for each of its tasks.
pub fn read(path: &Path, member: ReadMember, members: &mut Vec<Member>) -> Result<(), String> {
    let before = members.len();
    let (mut items, mut known) = (HashSet::new(), HashSet::new());
    // Bounds the work that overlapping ranges make.
    let mut room = 4 * MAX_MEMBERS;
    each_line(path, |line| {
        for item in line_items(line)? {
            if !items.insert(item.clone()) {
                continue;
            }
            for name in ranges::expand(&item, room.min(MAX_MEMBERS))? {
                room -= 1;
                let found = member(&name)?;
                // A host with two users is left in, to be refused.
                let user = match &found {
                    Member::Host(host) => host.user.clone(),
                    Member::Running(_) => None,
                };
                members.extend(known.insert((identity(&found), user)).then_some(found));
            }
            if members.len() > MAX_MEMBERS {
                return Err(format!("this makes more than {MAX_MEMBERS} hosts"));
            }
        }
        Ok(())
    })?;
    if members.len() == before {
        return Err(format!("{} names no host", path.display()));
    }
    Ok(())
}

/// Gives each line without its comment, and puts the line's number before an error.
pub(super) fn each_line(
    path: &Path,
    mut take: impl FnMut(&str) -> Result<(), String>,
) -> Result<(), String> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| format!("cannot read hosts from {name}: {cause}"))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(format!("{name} is larger than {} MiB", MAX_BYTES >> 20));
    }
    // Only comments can be other than ASCII, so their encoding does not matter.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(format!("{name} is binary or UTF-16; save it as UTF-8"));
    }
    let lines = text.lines().flat_map(|line| line.split('\r'));
    for (index, line) in lines.enumerate() {
        let line = line.trim_start_matches('\u{feff}');
        take(line.split('#').next().unwrap_or(line))
            .map_err(|cause| format!("{name}:{}: {cause}", index + 1))?;
    }
    Ok(())
}

/// The items of the list that starts a line, each with the user that the line gives.
fn line_items(line: &str) -> Result<Vec<String>, String> {
    // Blanks beside these do not part columns.
    let mut line = Vec::from_iter(line.split_whitespace()).join(" ");
    for mark in [",", "="] {
        line = line.replace(&format!(" {mark}"), mark);
        line = line.replace(&format!("{mark} "), mark);
    }
    let mut columns = line.split(' ');
    let list = columns.next().unwrap_or_default();
    let user = user(&Vec::from_iter(columns))?;
    let items = ranges::items(list)?.into_iter().map(without_count);
    let with_user = |item: &str| match user {
        Some(user) if !item.contains('@') => format!("{user}@{item}"),
        _ => item.into(),
    };
    Ok(items.map(with_user).collect())
}

/// Checks the columns after the hosts. Of all that they say, only whom to log in as matters here.
fn user<'a>(columns: &[&'a str]) -> Result<Option<&'a str>, String> {
    let (mut user, mut has_properties) = (None, false);
    for column in columns {
        match column.split_once('=') {
            Some(("user" | "username" | "user-name" | "user_name", name)) => user = Some(name),
            Some(("port", _)) => return Err("give the port in ssh's configuration or --ssh".into()),
            // Torque's list of nodes has bare words after this.
            Some((key, _)) => has_properties |= key == "np",
            None if has_properties || (columns.len() == 1 && is_count(column)) => {}
            // It may be another host, or another name of this one, as in "192.0.2.1 c01".
            None => {
                return Err(format!(
                    "{} is neither a count nor KEY=VALUE; put commas between hosts",
                    quoted(column)
                ));
            }
        }
    }
    Ok(user)
}

/// MPICH writes `c01:4`, MVAPICH `c01:4:mlx5_0`, and Slurm `c01*4`.
fn without_count(item: &str) -> &str {
    // An IPv6 address has more parts, or an empty one.
    match Vec::from_iter(item.split([':', '*']))[..] {
        [name, count] | [name, count, _] if is_count(count) => name,
        _ => item,
    }
}

fn is_count(text: &str) -> bool {
    text.parse::<u32>().is_ok()
}
