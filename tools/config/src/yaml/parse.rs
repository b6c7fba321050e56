//! From the parser's events to [`Node`]s, within the limits.

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError};

use super::repair::{Tab, expand_tabs, repair};
use super::{Field, Node, Value};
use crate::draft::Draft;
use crate::limits::{LINE_BYTES, NESTING, NODES};
use crate::{Error, Place};

const TABS: [Tab; 4] = [Tab::Stop(8), Tab::Stop(4), Tab::Stop(2), Tab::Blanks(4)];

/// The documents of a file. Tabs have the first usual width at which it parses.
pub(crate) fn parse(text: &str, file: &Place, draft: &mut Draft) -> Result<Vec<Node>, Error> {
    let text = repair(text, file, draft);
    let read = |tab| documents(&text, tab, file);
    let indents = |line: &str| line.trim_start_matches([' ', '-']).starts_with('\t');
    let first = read(TABS[0]);
    let Some(line) = text.lines().position(indents) else {
        return first;
    };
    let others = TABS[1..].iter();
    let mut others = others.filter_map(|&tab| Some((tab, read(tab).ok()?)));
    let (Tab::Stop(width) | Tab::Blanks(width), chosen) = match first {
        Ok(documents) => (TABS[0], documents),
        Err(mut error) => others.next().ok_or_else(|| {
            error.message += &format!(" (line {} is indented with a tab; use spaces)", line + 1);
            error
        })?,
    };
    if others.any(|(_, documents)| documents != chosen) {
        let why =
            format_args!("the nesting depends on a tab's width, taken as {width}; use spaces");
        draft.warn(file.at(line + 1).says('\t', why));
    }
    Ok(chosen)
}

fn documents(text: &str, tab: Tab, file: &Place) -> Result<Vec<Node>, Error> {
    let line = |number: usize| {
        let line = text.lines().nth(number.saturating_sub(1));
        line.unwrap_or("").trim()
    };
    let syntax = |error: ScanError| {
        let number = error.marker().line().min(text.lines().count());
        let why = format_args!(
            "not valid YAML: {}; check the indentation and quotes here and just above",
            error.info().replace(char::is_control, "?")
        );
        file.at(number).says(line(number), why)
    };
    let mut tree = Tree::default();
    for event in Parser::new_from_iter(expand_tabs(text, tab)) {
        let (event, span) = event.map_err(syntax)?;
        let number = span.start.line();
        let added = tree.add(event, file.at(number));
        added.map_err(|why| file.at(number).says(line(number), why))?;
    }
    Ok(tree.documents)
}

#[derive(Default)]
struct Tree {
    documents: Vec<Node>,
    /// Unfinished lists and maps, each map with the key that awaits its value.
    open: Vec<(Node, Option<(String, Place)>)>,
    count: usize,
}

impl Tree {
    fn add(&mut self, event: Event, place: Place) -> Result<(), String> {
        let value = match event {
            Event::Alias(_) => return Err("YAML aliases are not supported; write it out".into()),
            Event::SequenceStart(..) => return self.begin(Value::List(Vec::new()), place),
            Event::MappingStart(..) => return self.begin(Value::Map(Vec::new()), place),
            Event::SequenceEnd | Event::MappingEnd => {
                let closed = self.open.pop();
                return closed.map_or(Ok(()), |(node, _)| self.attach(node));
            }
            Event::Scalar(text, ..) if text.len() > LINE_BYTES => {
                return Err(format!("a value may be {LINE_BYTES} bytes long"));
            }
            Event::Scalar(text, ScalarStyle::Plain, ..) if ["", "~", "null"].contains(&&*text) => {
                Value::Empty
            }
            Event::Scalar(text, ..) => Value::Text(text.into_owned()),
            _ => return Ok(()),
        };
        self.attach(Node { place, value })
    }

    fn begin(&mut self, value: Value, place: Place) -> Result<(), String> {
        if self.open.len() == NESTING {
            return Err(format!("it is nested more than {NESTING} deep"));
        }
        self.open.push((Node { place, value }, None));
        Ok(())
    }

    fn attach(&mut self, node: Node) -> Result<(), String> {
        self.count += 1;
        if self.count > NODES {
            return Err(format!("the file has more than {NODES} keys and values"));
        }
        let Some((parent, awaiting)) = self.open.last_mut() else {
            self.documents.push(node);
            return Ok(());
        };
        match (&mut parent.value, awaiting.take(), node.value) {
            (Value::List(items), _, value) => items.push(Node { value, ..node }),
            (Value::Map(fields), Some((key, place)), value) => {
                let node = Node { place, value };
                fields.push(Field { key, node });
            }
            (_, _, Value::Text(key)) => *awaiting = Some((key, node.place)),
            _ => return Err("a key must be plain text".into()),
        }
        Ok(())
    }
}
