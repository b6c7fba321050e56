//! Who takes part in a survey: hosts to start agents on, and nodes that are running already.

mod file;
mod ranges;
#[cfg(test)]
mod tests;
mod topology;

use std::collections::HashSet;
use std::fmt;
use std::net::Ipv6Addr;
use std::path::Path;
use std::str::FromStr;

use itertools::Itertools;
pub(crate) use ranges::fold;
pub use topology::Topology;
use ulnet::{Net, ProcessId};

/// The most members of a group.
pub const MAX_MEMBERS: usize = 16_384;
/// As in the DNS.
const MAX_NAME_BYTES: usize = 253;

/// A host to start an agent on. No shell or program can take its name for anything but a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    user: Option<String>,
    name: String,
}

impl Host {
    /// The name or address, without the user.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whom to log in as, if that was given.
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (user, name) = match text.rsplit_once('@') {
            Some((user, name)) => (Some(user), name),
            None => (None, text),
        };
        let is_host = is_name(name) || name.parse::<Ipv6Addr>().is_ok();
        if !is_host || !user.is_none_or(|user| user.split('@').all(is_name)) {
            return Err(format!(
                "{} is not HOST or USER@HOST: a name has 1 to {MAX_NAME_BYTES} letters, digits, \
                 '.', '-' and '_', and starts with neither '-' nor '.'",
                quoted(text)
            ));
        }
        Ok(Self {
            user: user.map(Into::into),
            name: name.into(),
        })
    }
}

fn is_name(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=MAX_NAME_BYTES).contains(&text.len())
        && !text.starts_with(['-', '.'])
        && text.bytes().all(is_allowed)
}

/// One of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Member {
    /// A host that needs an agent.
    Host(Host),
    /// A node that is running already, ours or a kernel's.
    Running(ProcessId),
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host) => host.fmt(f),
            Self::Running(id) => id.fmt(f),
        }
    }
}

impl FromStr for Member {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if is_nid(text) {
            (text.parse().map(Self::Running)).map_err(|cause| cause.to_string())
        } else {
            text.parse().map(Self::Host)
        }
    }
}

/// Either half tells a mistyped NID from USER@HOST.
fn is_nid(text: &str) -> bool {
    text.split_once('@').is_some_and(|(left, right)| {
        let address = left.rsplit('-').next().unwrap_or(left);
        let is_numeric = address.chars().all(|c| c.is_ascii_digit() || c == '.');
        (is_numeric && address.contains('.')) || right.parse::<Net>().is_ok()
    })
}

/// One or more members, each named once, in the order given.
///
/// It is read from a list like `c[01-64],root@oss[1-4,7],192.0.2.[1-4]@o2ib`, in which `^FILE`, or
/// a path with a `/`, stands for the lists in that file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group(Vec<Member>);

impl Group {
    /// The nodes of the Slurm allocation that this process is in, if it is in one.
    pub fn allocation() -> Result<Option<Self>, String> {
        let list = std::env::var("SLURM_JOB_NODELIST").ok();
        let group = list
            .filter(|list| !list.is_empty())
            .map(|list| list.parse());
        (group.transpose()).map_err(|cause| format!("SLURM_JOB_NODELIST: {cause}"))
    }

    /// Its members that are not in `other`.
    pub fn without(&self, other: &Self) -> Vec<Member> {
        let others = HashSet::<String>::from_iter(other.0.iter().map(identity));
        let members = self.0.iter().filter(|own| !others.contains(&identity(own)));
        members.cloned().collect()
    }

    /// Never empty.
    pub fn members(&self) -> &[Member] {
        &self.0
    }
}

/// Reads one name. The two that there are differ in whether they look up a NID's host.
type ReadMember = fn(&str) -> Result<Member, String>;

impl FromStr for Group {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        Self::read(list, str::parse)
    }
}

impl Group {
    /// As `parse`, but a NID may have a host name, as in `oss[1-4]@o2ib`. It blocks to look them up.
    pub fn resolve(list: &str) -> Result<Self, String> {
        Self::read(list, |name| {
            if !is_nid(name) {
                return name.parse();
            }
            (ProcessId::resolve(name).map(Member::Running)).map_err(|cause| cause.to_string())
        })
    }

    fn read(list: &str, member: ReadMember) -> Result<Self, String> {
        let mut members = Vec::new();
        match as_path(list) {
            // A path by itself may have spaces, commas and brackets.
            Some(path) if path.exists() => file::read(path, member, &mut members)?,
            _ => {
                for item in ranges::items(list)? {
                    match as_path(item) {
                        Some(path) => file::read(path, member, &mut members)?,
                        None => add(item, member, &mut members)?,
                    }
                }
            }
        }
        if members.is_empty() {
            return Err("the group is empty; name hosts, like c[01-64]".into());
        }
        for member in &members {
            if matches!(member, Member::Running(id) if id.nid().is_large()) {
                return Err(format!(
                    "{member} is an IPv6 NID, for which lst's protocol has no room; load it with `ulnet selftest --to`"
                ));
            }
        }
        distinct(&members)?;
        Ok(Self(members))
    }
}

/// pdsh marks a file with `^`, and Slurm knows one by its `/`. Inside brackets that is a stride.
fn as_path(item: &str) -> Option<&Path> {
    let has_slash = (item.split('[').next()).is_some_and(|start| start.contains('/'));
    let path = item.strip_prefix('^').or(has_slash.then_some(item));
    path.map(Path::new)
}

fn add(item: &str, member: ReadMember, members: &mut Vec<Member>) -> Result<(), String> {
    for name in ranges::expand(item, MAX_MEMBERS - members.len())? {
        members.push(member(&name)?);
    }
    Ok(())
}

fn identity(member: &Member) -> String {
    member.to_string().to_ascii_lowercase()
}

/// Refuses a member that is named twice, whatever the user or the case.
pub fn distinct<'a>(members: impl IntoIterator<Item = &'a Member>) -> Result<(), String> {
    let mut repeats = members.into_iter().duplicates_by(|own| identity(own));
    match repeats.next() {
        Some(member) => Err(format!("{member} is named twice")),
        None => Ok(()),
    }
}

/// Enough of a user's text to recognise it by.
fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
