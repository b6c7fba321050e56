//! Lists of nodes as `lst` writes them: `192.0.2.[1-9/2,20]@o2ib`.

use ulnet_selftest::console::{Id, MAX_NODES};

use super::link::Exit;

pub fn require(text: &str) -> Result<Vec<Id>, Exit> {
    parse(text).map_err(|why| Exit::Local(format!("Invalid id list {text}: {why}")))
}

/// Expands every bracket, the first one slowest.
pub fn parse(text: &str) -> Result<Vec<Id>, String> {
    let (mut names, mut rest) = (vec![String::new()], text);
    while let Some((before, after)) = rest.split_once('[') {
        let (list, after) = after.split_once(']').ok_or("a [ has no ]")?;
        let numbers = numbers(list)?;
        if names.len() * numbers.len() > MAX_NODES {
            return Err(too_many());
        }
        let longer = |name| {
            numbers
                .iter()
                .map(move |number| format!("{name}{before}{number}"))
        };
        names = names.iter().flat_map(longer).collect();
        rest = after;
    }
    let id = |name| format!("{name}{rest}").parse().map(Id);
    (names.iter().map(id).collect::<Result<_, _>>()).map_err(|cause| cause.to_string())
}

fn numbers(list: &str) -> Result<Vec<u32>, String> {
    let mut numbers = Vec::new();
    for item in list.split(',') {
        let (low, high, step) = range(item).ok_or_else(|| {
            format!("{item:?} is not a number, LOW-HIGH or LOW-HIGH/STEP, with LOW below HIGH")
        })?;
        numbers.extend((low..=high).step_by(step as usize).take(MAX_NODES + 1));
        if numbers.len() > MAX_NODES {
            return Err(too_many());
        }
    }
    Ok(numbers)
}

fn range(item: &str) -> Option<(u32, u32, u32)> {
    let number = |text: &str| text.parse().ok().filter(|_| !text.starts_with('+'));
    let Some((low, rest)) = item.split_once('-') else {
        return number(item).map(|only| (only, only, 1));
    };
    let (high, step) = rest.split_once('/').unwrap_or((rest, "1"));
    Some((number(low)?, number(high)?, number(step)?))
        .filter(|&(low, high, step)| low < high && step > 0)
}

fn too_many() -> String {
    format!("it names more than {MAX_NODES} nodes")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> String {
        let ids: Vec<_> = parse(text).unwrap().iter().map(Id::to_string).collect();
        ids.join(" ").replace("12345-192.0.", "")
    }

    #[test]
    fn brackets_expand_anywhere_and_in_order() {
        assert_eq!(
            expanded("192.0.2.[1-6/2,20]@tcp"),
            "2.1@tcp 2.3@tcp 2.5@tcp 2.20@tcp"
        );
        assert_eq!(
            expanded("192.0.[2,1].1[0-1]@o2ib"),
            "2.10@o2ib 2.11@o2ib 1.10@o2ib 1.11@o2ib"
        );
        assert_eq!(
            expanded("U[7-8]-127.0.0.1@o2ib"),
            "U7-127.0.0.1@o2ib U8-127.0.0.1@o2ib"
        );
    }

    #[test]
    fn nothing_is_guessed() {
        let lasts = [
            "[", "]", "[]", "[1,]", "[2-2]", "[3-1]", "[1-4/0]", "[4/2]", "*", "[[1]]",
        ];
        let too_big = [
            "[255-256]",
            "[0-4294967295]",
            "[4294967296]",
            "[0-99][0-99]",
        ];
        for last in lasts.into_iter().chain(too_big) {
            assert!(parse(&format!("192.0.2.{last}@o2ib")).is_err(), "{last}");
        }
    }
}
