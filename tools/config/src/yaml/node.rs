//! A parsed document, in which every key and value knows its line.

use crate::{Error, Place};

/// Scripts look for `lnetctl`'s words: "no value" here, and "invalid value" for a malformed number.
pub(crate) const NO_VALUE: &str = "no value is given for this key";

#[derive(Debug, PartialEq)]
pub(crate) struct Node {
    pub(crate) place: Place,
    pub(crate) value: Value,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Value {
    Empty,
    Text(String),
    List(Vec<Node>),
    /// In order, with any repeats.
    Map(Vec<Field>),
}

/// A key and its value. The node's place is the key's.
#[derive(Debug, PartialEq)]
pub(crate) struct Field {
    pub(crate) key: String,
    pub(crate) node: Node,
}

impl Node {
    /// The keys of a map, which is part of what `owner` names.
    pub(crate) fn fields(&self, owner: &str) -> Result<&[Field], Error> {
        let why = format_args!("expected lines of key: value under {owner:?}");
        match &self.value {
            Value::Empty => Ok(&[]),
            Value::Map(fields) => Ok(fields),
            Value::Text(text) => Err(self.place.says(text, why)),
            Value::List(_) => Err(self.place.says('-', why)),
        }
    }
}

impl Field {
    pub(crate) fn place(&self) -> &Place {
        &self.node.place
    }

    /// The items of a list. Anything else is a list of itself.
    pub(crate) fn items(&self) -> impl Iterator<Item = &Node> {
        let items = match &self.node.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(&self.node),
        };
        items.iter().filter(|item| item.value != Value::Empty)
    }

    /// The keys of a map, or of all the maps in a list.
    pub(crate) fn fields(&self) -> Result<Vec<&Field>, Error> {
        let mut all = Vec::new();
        for item in self.items() {
            all.extend(item.fields(&self.key)?);
        }
        Ok(all)
    }

    /// The fields under these keys, if it is a map or a list with maps.
    pub(crate) fn nested(&self, keys: &[&str]) -> impl Iterator<Item = &Field> {
        let fields = self.items().flat_map(|item| item.fields("").unwrap_or(&[]));
        fields.filter(|field| keys.contains(&field.key.as_str()))
    }

    /// The values of a map keyed 0, 1 and so on, or of a list, or a single one.
    pub(crate) fn texts(&self) -> Result<Vec<(&str, &Place)>, Error> {
        self.texts_beside(&[])
    }

    /// The same, where the map may also have the keys `others`.
    pub(crate) fn texts_beside(&self, others: &[&str]) -> Result<Vec<(&str, &Place)>, Error> {
        let mut all = Vec::new();
        for item in self.items() {
            if let Value::Text(text) = &item.value {
                all.push((text.trim(), &item.place));
                continue;
            }
            for field in item.fields(&self.key)? {
                if others.contains(&field.key.as_str()) {
                    continue;
                }
                if field.key.parse::<u32>().is_err() {
                    let why = format_args!(
                        "the keys under {:?} must be 0, 1 and so on; check the indentation",
                        self.key
                    );
                    return Err(field.place().says(&field.key, why));
                }
                all.push((field.text()?, field.place()));
            }
        }
        Ok(all)
    }

    pub(crate) fn text(&self) -> Result<&str, Error> {
        let why = match &self.node.value {
            Value::Text(text) if !text.trim().is_empty() => return Ok(text.trim()),
            Value::Text(_) | Value::Empty => NO_VALUE,
            _ => "expected one value here, not a list or map",
        };
        Err(self.place().says(&self.key, why))
    }

    /// The value as `parse` reads it.
    pub(crate) fn parse<T>(&self, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, Error> {
        let text = self.text()?;
        parse(text).map_err(|why| self.place().says(text, why))
    }

    /// Lustre 2.17 prints some numbers as `true` and `false`.
    pub(crate) fn integer(&self) -> Result<i64, Error> {
        self.parse(|text| {
            let text = text.to_ascii_lowercase();
            let parsed = match (text.as_str(), text.strip_prefix("0x")) {
                ("true" | "yes" | "on", _) => Ok(1),
                ("false" | "no" | "off", _) => Ok(0),
                (_, Some(hex)) if !hex.starts_with(['-', '+']) => i64::from_str_radix(hex, 16),
                _ => text.parse(),
            };
            parsed.map_err(|_| {
                format!(
                    "invalid value: {} must be a whole number, of 64 bits at most",
                    self.key
                )
            })
        })
    }

    pub(crate) fn switch(&self) -> Result<bool, Error> {
        match self.integer() {
            Ok(value @ (0 | 1)) => Ok(value == 1),
            _ => self.parse(|_| {
                Err(format!(
                    "invalid value: {} must be 0, 1, True or False",
                    self.key
                ))
            }),
        }
    }

    /// A number in `low..=high`, or none for -1, which is how `lnetctl` prints an unset one.
    pub(crate) fn optional(&self, low: u32, high: u32) -> Result<Option<u32>, Error> {
        let value = self.integer()?;
        let valid = u32::try_from(value).ok();
        let valid = valid.filter(|value| (low..=high).contains(value));
        if valid.is_none() && value != -1 {
            let why = format_args!("{} must be {low} to {high}, or -1 for unset", self.key);
            return Err(self.place().says(self.text()?, why));
        }
        Ok(valid)
    }
}
