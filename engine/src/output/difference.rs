//! Flame graphs of the difference between two results.

use std::collections::BTreeMap;
use std::io;

use inferno::flamegraph;
use inferno::flamegraph::color::{Color, StrokeColor};

use super::{Row, Snapshot, escape, flame};
use crate::Datum;

/// Keys that differ from run to run, and would keep equal stacks apart.
const PASSING_LABELS: [&str; 3] = ["pid", "tid", "container"];
/// inferno multiplies values by up to 150.
const MAX_TOTAL: u128 = 1 << 55;

/// The folded stacks of one result.
struct Side {
    values: BTreeMap<Vec<String>, u128>,
    total: u128,
}

impl Side {
    fn of(snapshot: &Snapshot) -> Self {
        let is_lasting = |index: &usize| !PASSING_LABELS.contains(&&*snapshot.label(*index));
        let kept: Vec<usize> = (0..snapshot.key_count()).filter(is_lasting).collect();
        let keys = |row: &Row| -> Vec<Datum> {
            kept.iter()
                .map_while(|&index| row.keys.get(index).cloned())
                .collect()
        };
        let mut lasting = snapshot.clone();
        lasting.rows.iter_mut().for_each(|row| row.keys = keys(row));
        let folded = flame::folded(&lasting);
        let lines = folded.lines().filter_map(|line| {
            let (path, value) = line.rsplit_once(' ')?;
            let value = value.parse().ok().filter(|&it| it > 0)?;
            Some((path.split(';').map(String::from).collect(), value))
        });
        let values: BTreeMap<_, _> = lines.collect();
        let total = values.values().sum();
        Self { values, total }
    }

    fn only_root(&self) -> Option<&String> {
        let (first, last) = (
            self.values.first_key_value()?.0,
            self.values.last_key_value()?.0,
        );
        (first[0] == last[0]).then_some(&first[0])
    }
}

/// Draws `new`, and colours each frame by the change in its own value. Unless `is_absolute`, `base`
/// is first scaled to the same total.
pub(crate) fn graph(
    new: &Snapshot,
    base: &Snapshot,
    title: &str,
    is_absolute: bool,
) -> io::Result<Vec<u8>> {
    let unit = escape::line(new.unit().unwrap_or(new.name()).as_bytes()).into_owned();
    let (new, base) = (Side::of(new), Side::of(base));
    if new.total == 0 || base.total == 0 {
        return Err(io::Error::other("both results need values above zero"));
    }
    if new.total.max(base.total) > MAX_TOTAL {
        return Err(io::Error::other(
            "the values add up to more than 55 bits hold",
        ));
    }
    // Two builds of a program may have different names.
    let shared_root = base.only_root().and(new.only_root()).cloned();
    let mut paths: BTreeMap<_, _> = (new.values.into_iter())
        .map(|(path, value)| (path, (0, value)))
        .collect();
    let mut gone = 0;
    for (mut path, value) in base.values {
        if let Some(root) = &shared_root {
            path[0].clone_from(root);
        }
        let (before, now) = paths.entry(path).or_default();
        gone += if *now == 0 { value } else { 0 };
        *before = match is_absolute {
            true => value,
            false => (value * new.total + base.total / 2) / base.total,
        };
    }
    let lines = paths.iter().rev();
    let lines: Vec<_> = lines
        .map(|(path, (before, now))| format!("{} {before} {now}", path.join(";")))
        .collect();

    let mut options = flamegraph::Options::default();
    options.title = escape::line(title.as_bytes()).into_owned();
    options.count_name = unit;
    options.subtitle = Some(format!(
        "Red grew and blue shrank, by each frame's own {}. {:.1} % of the base is in stacks that are gone.",
        if is_absolute { "value" } else { "share" },
        100.0 * gone as f64 / base.total as f64
    ));
    options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
    // Frames that have not changed are white.
    options.stroke_color = StrokeColor::Color(Color {
        r: 200,
        g: 200,
        b: 200,
    });
    // This keeps our order, reversed. Sorted as text, `f.cold` would part `f` from its callees.
    options.flame_chart = true;
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
    Ok(svg)
}
