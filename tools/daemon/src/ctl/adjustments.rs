//! Says which tunables did not get the value that was asked for, and why.

use ulnet::{Nid, Node, Setting};

/// A tunable's value as people write it.
pub fn value_text(name: &str, value: i64) -> String {
    ulnet::tunable(name).map_or_else(|| value.to_string(), |tunable| tunable.format(value))
}

/// A line for each.
pub fn adjustments(node: &Node) -> Vec<String> {
    Adjustments::default().news(node, |_| false)
}

/// Those in force before a change: of the node, or of an interface.
#[derive(Default)]
pub(super) struct Adjustments(Vec<(Option<Nid>, &'static str, String)>);

impl Adjustments {
    pub(super) fn of(node: &Node) -> Self {
        let own = node.settings().iter().map(|one| (None, one.clone()));
        let interfaces = node.interfaces().into_iter();
        let of_interfaces =
            interfaces.flat_map(|ni| ni.settings.into_iter().map(move |one| (Some(ni.nid), one)));
        let all = own.chain(of_interfaces);
        Self(Vec::from_iter(
            all.filter_map(|(nid, one)| Some((nid, one.name, note(&one)?))),
        ))
    }

    /// A line for each that the change has made, or whose value it has asked for again.
    pub(super) fn news(&self, node: &Node, is_asked: impl Fn(&str) -> bool) -> Vec<String> {
        let mut notes = Vec::new();
        for one in Self::of(node).0 {
            if (is_asked(one.1) || !self.0.contains(&one)) && !notes.contains(&one.2) {
                notes.push(one.2);
            }
        }
        notes
    }
}

fn note(setting: &Setting) -> Option<String> {
    // 0 asks for the automatic value.
    let (name, asked) = (setting.name, setting.asked.filter(|&asked| asked > 0)?);
    let reason = setting.reason.as_ref()?;
    let [effective, asked] = [setting.effective, asked].map(|value| value_text(name, value));
    Some(format!("{name} is {effective}, not {asked}: {reason}"))
}
