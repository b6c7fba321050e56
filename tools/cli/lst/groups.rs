//! `add_group`, `del_group`, `update_group` and `list_group`.

use ulnet_selftest::console::{Answer, Member, Refusal, Request, Selection, State};

use super::client::{Client, Exit, print_error, say};
use super::ids;

pub const TITLES: &str = "\tACTIVE\tBUSY\tDOWN\tUNKNOWN\tTOTAL";

/// The numbers under [`TITLES`].
pub fn state_counts(members: &[Member]) -> String {
    let count = |state| members.iter().filter(|one| one.state == state).count();
    let [active, busy, down, unknown] = State::ALL.map(count);
    format!("\t{active}\t{busy}\t{down}\t{unknown}\t{}", members.len())
}

/// Prints the members whose state is wanted, and returns how many those are.
pub fn print_members(members: &[Member], is_wanted: impl Fn(State) -> bool) -> Result<usize, Exit> {
    let mut count = 0;
    for Member { id, state } in members.iter().filter(|member| is_wanted(member.state)) {
        say(format_args!("\t{id}: {state}"))?;
        count += 1;
    }
    Ok(count)
}

fn members(client: &Client, group: &str) -> Result<Vec<Member>, Exit> {
    match client.ask(Request::ShowGroup {
        group: group.into(),
    })? {
        Answer::Members(members) => Ok(members),
        _ => Err(Exit::mismatch()),
    }
}

#[derive(Debug, clap::Args)]
pub struct Add {
    /// The group, which is made if it is new
    name: String,
    /// Its nodes
    #[arg(required = true)]
    ids: Vec<String>,
}

impl Add {
    pub fn run(self, client: &Client) -> Result<(), Exit> {
        // A group that was there before keeps its nodes, whatever happens to the new ones.
        let mut is_kept = match members(client, &self.name) {
            Err(Exit::Console(Refusal::NotFound(_))) => false,
            found => found.map(|_| true)?,
        };
        let mut outcome = Err(Exit::Local("No nodes added successfully".into()));
        for text in &self.ids {
            let ids = ids::parse(text);
            let ids = ids.inspect_err(|why| {
                print_error(format_args!("Ignore invalid id list {text}: {why}"))
            });
            let Ok(ids) = ids else { continue };
            let group = self.name.clone();
            outcome = client.command("create session", Request::AddNodes { group, ids });
            if outcome.is_err() {
                break;
            }
            is_kept = true;
            say(format_args!("{text} are added to session"))?;
        }
        if !is_kept && matches!(outcome, Err(Exit::Status(_))) {
            let group = self.name;
            print_error(format_args!(
                "No nodes added successfully, deleting group {group}"
            ));
            client.ask(Request::RemoveNodes {
                group,
                which: Selection::All,
            })?;
        }
        outcome
    }
}

pub fn delete(client: &Client, group: String) -> Result<(), Exit> {
    let which = Selection::All;
    client.command("end session", Request::RemoveNodes { group, which })?;
    say("Group is deleted")
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true))]
pub struct Update {
    /// The group
    name: String,
    /// Invite the nodes that are not active again
    #[arg(short = 'f', long, group = "change")]
    refresh: bool,
    /// Remove these nodes
    #[arg(short, long, value_name = "IDS", group = "change")]
    remove: Option<String>,
    /// Remove the nodes in this state
    #[arg(
        short,
        long,
        value_name = "STATE",
        group = "change",
        ignore_case = true
    )]
    clean: Option<Clean>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Clean {
    Active,
    Busy,
    Down,
    Unknown,
    /// Any but active
    Invalid,
}

impl Update {
    pub fn run(self, client: &Client) -> Result<(), Exit> {
        let group = self.name;
        let which = match (self.remove, self.clean) {
            (Some(text), _) => Selection::Ids(ids::require(&text)?),
            (_, Some(clean)) => Selection::States(match clean {
                Clean::Active => vec![State::Active],
                Clean::Busy => vec![State::Busy],
                Clean::Down => vec![State::Down],
                Clean::Unknown => vec![State::Unknown],
                Clean::Invalid => vec![State::Busy, State::Down, State::Unknown],
            }),
            _ => return client.command("create session", Request::Refresh { group }),
        };
        client.command("end session", Request::RemoveNodes { group, which })
    }
}

#[derive(Debug, clap::Args)]
pub struct List {
    /// The groups whose nodes to count or list
    names: Vec<String>,
    /// List the nodes that are in this session
    #[arg(short, long)]
    active: bool,
    /// List those in another
    #[arg(short, long)]
    busy: bool,
    /// List those that do not answer
    #[arg(short, long)]
    down: bool,
    /// List those in no session
    #[arg(short, long)]
    unknown: bool,
    /// List all
    #[arg(short = 'l', long)]
    all: bool,
}

impl List {
    fn is_wanted(&self, state: State) -> bool {
        self.all
            || match state {
                State::Active => self.active,
                State::Busy => self.busy,
                State::Down => self.down,
                State::Unknown => self.unknown,
            }
    }

    pub fn run(self, client: &Client) -> Result<(), Exit> {
        if self.names.is_empty() {
            return client.list(Request::ListGroups, "groups");
        }
        let lists_nodes = State::ALL.into_iter().any(|state| self.is_wanted(state));
        let mut titles = Some(TITLES);
        for name in &self.names {
            let members = match members(client, name) {
                // Lustre's own tests ask for a group that is not there, and expect success.
                Err(Exit::Console(refusal @ Refusal::NotFound(_))) => {
                    print_error(refusal);
                    continue;
                }
                members => members?,
            };
            if lists_nodes {
                say(format_args!("Group [ {name} ]"))?;
                let count = print_members(&members, |state| self.is_wanted(state))?;
                say(format_args!("Total {count} nodes [ {name} ]"))?;
            } else {
                titles.take().map(say).transpose()?;
                say(format_args!("{}\t{name}", state_counts(&members)))?;
            }
        }
        Ok(())
    }
}
