//! Folded stacks, and flame graphs of them.

use std::collections::BTreeMap;
use std::io;

use inferno::flamegraph;

use super::{Row, Snapshot, escape, text};

/// The root of stacks that lack their outermost frames.
const INCOMPLETE: &str = "[incomplete]";

/// A row's path from the root: its plain keys, and then its stacks.
fn path(snapshot: &Snapshot, row: &Row) -> String {
    let mut names: Vec<String> = row.plain_keys().map(|(_, key)| text::key(key)).collect();
    for stack in row.stacks() {
        names.extend((!stack.is_complete()).then(|| INCOMPLETE.into()));
        let frames = stack.frames().iter().rev();
        names.extend(frames.map(|frame| escape::line(frame.name().as_bytes()).into()));
    }
    if names.is_empty() {
        names.push(escape::line(snapshot.name().as_bytes()).into());
    }
    names
        .iter()
        .map(|name| frame(name))
        .collect::<Vec<_>>()
        .join(";")
}

/// The format has no escapes, so what its readers would take for syntax is replaced: a
/// separator, a comment, or a second count.
fn frame(name: &str) -> String {
    let mut name = name.trim().replace(';', ":");
    if name.starts_with("# ") {
        name.replace_range(1..2, "_");
    }
    if let Some(space) = name.rfind(' ')
        && name[space + 1..]
            .bytes()
            .all(|c| c.is_ascii_digit() || c == b'.')
    {
        name.replace_range(space..=space, "_");
    }
    if name.is_empty() {
        "[empty]".into()
    } else {
        name
    }
}

/// Stacks that differ only in offsets are one line.
fn totals(snapshot: &Snapshot) -> BTreeMap<String, i64> {
    let mut totals = BTreeMap::new();
    for row in snapshot.rows() {
        let total: &mut i64 = totals.entry(path(snapshot, row)).or_default();
        *total = total.saturating_add(row.value);
    }
    totals
}

pub(super) fn folded(snapshot: &Snapshot) -> String {
    totals(snapshot)
        .iter()
        .map(|(path, total)| format!("{path} {total}\n"))
        .collect()
}

pub(super) fn graph(snapshot: &Snapshot) -> io::Result<Vec<u8>> {
    let mut totals = totals(snapshot);
    totals.retain(|_, total| *total > 0);
    if totals
        .values()
        .try_fold(0i64, |sum, total| sum.checked_add(*total))
        .is_none()
    {
        return Err(io::Error::other(
            "the values add up to more than 64 bits hold",
        ));
    }
    let title = escape::line(snapshot.name().as_bytes()).into_owned();
    if totals.is_empty() {
        return Ok(EMPTY_GRAPH.into());
    }
    let lines: Vec<_> = totals
        .iter()
        .map(|(path, total)| format!("{path} {total}"))
        .collect();

    let mut options = flamegraph::Options::default();
    let unit = snapshot
        .unit()
        .map(|unit| escape::line(unit.as_bytes()).into());
    options.count_name = unit.unwrap_or_else(|| title.clone());
    options.title = title;
    options.deterministic = true;
    options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
    options.subtitle = (snapshot.dropped > 0)
        .then(|| format!("{} updates did not fit: raise max_keys", snapshot.dropped));
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
    Ok(svg)
}

const EMPTY_GRAPH: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="400" height="40">
<text x="10" y="25">Nothing was recorded.</text>
</svg>
"#;

#[cfg(test)]
mod tests {
    use super::frame;

    #[test]
    fn names_cannot_pass_for_syntax() {
        let names = ["a;b", "# x", "worker 12", " ", "operator new"].map(frame);
        assert_eq!(
            names,
            ["a:b", "#_x", "worker_12", "[empty]", "operator new"]
        );
    }
}
