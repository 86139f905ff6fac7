//! Aggregations as metrics, in Prometheus's text format.

mod server;

use std::collections::HashSet;
use std::fmt::Write;

use super::{AggregationKind as Kind, Row, Snapshot, Statistics, escape, text};
use crate::Datum;
pub(crate) use server::Server;

const DROPPED: &str = "tracelua_dropped_updates_total";
/// Label names that the format, or `labels`, gives a meaning.
const RESERVED: [&str; 3] = ["le", "quantile", "nth"];

pub(crate) fn render(snapshots: &[Snapshot]) -> String {
    let mut text = String::new();
    let mut names = HashSet::from([DROPPED.to_string()]);
    for snapshot in snapshots {
        let (kind, suffix) = match snapshot.kind() {
            Kind::Count => ("counter", "_total"),
            Kind::Stats => ("summary", ""),
            Kind::Hist | Kind::LinearHist => ("histogram", ""),
            _ => ("gauge", ""),
        };
        let name = unique(&mut names, &metric_name(snapshot), suffix);
        let help = escape::line(snapshot.name().as_bytes()).replace('\\', r"\\");
        let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        push_rows(&mut text, &name, snapshot);
    }
    let dropped: u64 = snapshots.iter().map(Snapshot::dropped).sum();
    let help = "Updates that did not fit their aggregation";
    let _ = writeln!(
        text,
        "# HELP {DROPPED} {help}\n# TYPE {DROPPED} counter\n{DROPPED} {dropped}"
    );
    text
}

/// Lower case, with one `_` for each run of anything but letters and digits.
pub(super) fn identifier(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join("_").to_ascii_lowercase()
}

fn metric_name(snapshot: &Snapshot) -> String {
    let (title, unit) = (identifier(snapshot.name()), snapshot.unit().map(identifier));
    let unit = unit.filter(|unit| !title.split('_').any(|word| word == unit));
    let title = title.strip_suffix("_total").unwrap_or(&title);
    identifier(&format!("tracelua {title} {}", unit.unwrap_or_default()))
}

fn unique(taken: &mut HashSet<String>, stem: &str, suffix: &str) -> String {
    let (mut name, mut number) = (format!("{stem}{suffix}"), 1);
    while !taken.insert(name.clone()) {
        number += 1;
        name = format!("{stem}_{number}{suffix}");
    }
    name
}

fn label_names(snapshot: &Snapshot) -> Vec<String> {
    let mut taken = RESERVED.map(String::from).into();
    let name = |index| {
        let name = identifier(&snapshot.label(index));
        let is_valid = name.starts_with(|c: char| c.is_ascii_alphabetic());
        unique(
            &mut taken,
            &if is_valid { name } else { format!("key{name}") },
            "",
        )
    };
    (0..snapshot.key_count()).map(name).collect()
}

fn labels(names: &[String], row: &Row) -> String {
    let mut labels = String::new();
    for (name, key) in names.iter().zip(&row.keys) {
        let value = match key {
            Datum::Nil => continue,
            // With offsets, as stacks that differ only in them are rows of their own.
            Datum::Stack(stack) => {
                let frames = stack.frames().iter().rev();
                let frames = frames.map(|frame| format!("{}+{}", frame.name(), frame.offset()));
                escape::line(frames.collect::<Vec<_>>().join(";").as_bytes()).into_owned()
            }
            _ => text::key(key),
        };
        if !value.is_empty() {
            let value = value.replace('\\', r"\\").replace('"', "\\\"");
            let _ = write!(labels, "{name}=\"{value}\",");
        }
    }
    labels
}

fn push_rows(text: &mut String, name: &str, snapshot: &Snapshot) {
    let names = label_names(snapshot);
    let first = snapshot.rows().first();
    let statistics = first.and_then(|row| row.statistics.as_deref());
    let bounds = statistics.map(Statistics::all_bounds).unwrap_or_default();

    let mut seen = std::collections::HashMap::new();
    for row in snapshot.rows() {
        let mut labels = labels(&names, row);
        // Rows of `largest` may repeat their keys, and 1 and "1" are spelt alike.
        let nth = seen
            .entry(labels.clone())
            .and_modify(|n| *n += 1)
            .or_insert(1);
        if *nth > 1 {
            let _ = write!(labels, "nth=\"{nth}\",");
        }
        let mut push = |suffix: &str, extra: &str, value: i64| {
            let labels = format!("{labels}{extra}");
            let _ = match labels.strip_suffix(',').unwrap_or(&labels) {
                "" => writeln!(text, "{name}{suffix} {value}"),
                labels => writeln!(text, "{name}{suffix}{{{labels}}} {value}"),
            };
        };
        let Some(statistics) = &row.statistics else {
            push("", "", row.value);
            continue;
        };
        if snapshot.kind() != Kind::Stats {
            let (mut buckets, mut below) = (statistics.buckets().into_iter().peekable(), 0);
            for bound in &bounds {
                while let Some(bucket) = buckets.next_if(|it| it.high <= *bound) {
                    below += bucket.count;
                }
                push("_bucket", &format!("le=\"{bound}\""), below as i64);
            }
            push("_bucket", "le=\"+Inf\"", row.value);
        }
        push("_sum", "", statistics.sum());
        push("_count", "", row.value);
    }
}
