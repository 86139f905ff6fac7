//! Folded stacks, and flame graphs of them.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::io;
use std::time::UNIX_EPOCH;

use inferno::flamegraph;
use inferno::flamegraph::color::{Color, PaletteMap};
use rustc_hash::FxBuildHasher;

use super::profile::INCOMPLETE;
use super::{Row, Snapshot, escape, text};
use crate::language::FrameKind;

/// For each kind but native, which has warm colours: a suffix that inferno does not show, which
/// keeps equal names apart, and the darkest shade.
const COLOURS: [(FrameKind, &str, [u8; 3]); 4] = [
    (FrameKind::Kernel, "_[k]", [175, 135, 205]),
    (FrameKind::Jit, "_[i]", [70, 185, 185]),
    (FrameKind::Python, "_[w]", [95, 150, 205]),
    (FrameKind::Java, "_[j]", [80, 190, 80]),
];
const SHADES: u64 = 50;
/// In characters. With the date and duration, that fills the graph's width.
const LONGEST_COMMAND: usize = 90;

/// A row's path from the root: its plain keys, and then its stacks.
fn path(
    snapshot: &Snapshot,
    row: &Row,
    mark: &mut impl FnMut(String, FrameKind) -> String,
) -> String {
    let mut names: Vec<String> = row
        .plain_keys()
        .map(|(_, key)| frame(&text::key(key)))
        .collect();
    for stack in row.stacks() {
        names.extend((!stack.is_complete()).then(|| INCOMPLETE.into()));
        let frames = stack.frames().iter().rev();
        names.extend(frames.map(|it| mark(frame(&escape::line(it.name().as_bytes())), it.kind())));
    }
    if names.is_empty() {
        names.push(frame(&escape::line(snapshot.name().as_bytes())));
    }
    names.join(";")
}

fn coloured(name: String, kind: FrameKind, palette: &mut PaletteMap) -> String {
    let Some((_, suffix, darkest)) = COLOURS.iter().find(|it| it.0 == kind) else {
        return name;
    };
    let shade = (FxBuildHasher.hash_one(&name) % SHADES) as u8;
    let ([r, g, b], name) = (darkest.map(|it| it + shade), name + suffix);
    palette.insert(&name, Color { r, g, b });
    name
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
fn totals(
    snapshot: &Snapshot,
    mut mark: impl FnMut(String, FrameKind) -> String,
) -> BTreeMap<String, i64> {
    let mut totals = BTreeMap::new();
    for row in snapshot.rows() {
        let total: &mut i64 = totals.entry(path(snapshot, row, &mut mark)).or_default();
        *total = total.saturating_add(row.value);
    }
    totals
}

pub(super) fn folded(snapshot: &Snapshot) -> String {
    totals(snapshot, |name, _| name)
        .iter()
        .map(|(path, total)| format!("{path} {total}\n"))
        .collect()
}

pub(super) fn graph(snapshot: &Snapshot) -> io::Result<Vec<u8>> {
    let mut palette = PaletteMap::default();
    let mut totals = totals(snapshot, |name, kind| coloured(name, kind, &mut palette));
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
    options.palette_map = Some(&mut palette);
    options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
    options.subtitle = subtitle(snapshot);
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
    Ok(svg)
}

/// What was traced, when and for how long, and what is missing.
fn subtitle(snapshot: &Snapshot) -> Option<String> {
    let mut parts = Vec::new();
    if let Some(subject) = &snapshot.origin.subject {
        let mut command = escape::line(&subject.description).into_owned();
        if let Some((end, _)) = command.char_indices().nth(LONGEST_COMMAND) {
            command.replace_range(end.., "...");
        }
        parts.extend([
            command,
            httpdate::fmt_http_date(UNIX_EPOCH + snapshot.start()),
            format!("{:.2} s", snapshot.duration().as_secs_f64()),
        ]);
    }
    let dropped = snapshot.dropped;
    parts.extend((dropped > 0).then(|| format!("{dropped} updates did not fit: raise max_keys")));
    parts.retain(|part| !part.is_empty());
    (!parts.is_empty()).then(|| parts.join(" | "))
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
