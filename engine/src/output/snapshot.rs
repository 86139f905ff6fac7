//! An aggregation's contents at one moment.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Origin, Statistics};
use crate::{Datum, Stack};

/// Which function made an aggregation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AggregationKind {
    /// `count`
    Count,
    /// `sum`
    Sum,
    /// `min`
    Min,
    /// `max`
    Max,
    /// `avg`
    Avg,
    /// `stats`
    Stats,
    /// `hist`
    Hist,
    /// `lhist`
    LinearHist,
    /// `largest`
    Largest,
}

impl AggregationKind {
    /// The function's name in Lua.
    pub fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
            Self::Avg => "avg",
            Self::Stats => "stats",
            Self::Hist => "hist",
            Self::LinearHist => "lhist",
            Self::Largest => "largest",
        }
    }
}

/// What an aggregation says about itself.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Header {
    pub kind: AggregationKind,
    pub title: Option<String>,
    pub unit: Option<String>,
    /// The names of the first keys.
    pub labels: Vec<String>,
}

/// An aggregation's contents at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub(crate) header: Arc<Header>,
    pub(crate) rows: Vec<Row>,
    pub(crate) dropped: u64,
    /// From when its probes started or it was last cleared, to this moment or the end of the run.
    pub(crate) period: (SystemTime, SystemTime),
    pub(crate) origin: Origin,
}

impl Snapshot {
    /// About how many bytes it takes, if none of its strings is shared.
    pub(crate) fn size(&self) -> usize {
        let row_size = |row: &Row| Datum::total_size(&row.keys) + row.statistics_size();
        let Header {
            title,
            unit,
            labels,
            ..
        } = &*self.header;
        let texts = title.iter().chain(unit).chain(labels).map(String::len);
        texts.chain(self.rows.iter().map(row_size)).sum()
    }

    /// Which function made the aggregation.
    pub fn kind(&self) -> AggregationKind {
        self.header.kind
    }

    /// Its title, if it was given one.
    pub fn title(&self) -> Option<&str> {
        self.header.title.as_deref()
    }

    /// The unit of its values, if it was given one.
    pub fn unit(&self) -> Option<&str> {
        self.header.unit.as_deref()
    }

    /// Its rows, largest first.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// The row with these keys.
    pub fn get(&self, keys: &[Datum]) -> Option<&Row> {
        self.rows.iter().find(|row| row.keys == keys)
    }

    /// How many updates the rows lack because the aggregation was full.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    pub(crate) fn name(&self) -> &str {
        self.title().unwrap_or(self.kind().name())
    }

    /// The name of the key at `index`.
    pub(crate) fn label(&self, index: usize) -> String {
        let given = self.header.labels.get(index).cloned();
        given.unwrap_or_else(|| format!("key{}", index + 1))
    }

    /// When its period began, as the time since 1970.
    pub(super) fn start(&self) -> Duration {
        self.period.0.duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    pub(super) fn duration(&self) -> Duration {
        let (start, end) = self.period;
        end.duration_since(start).unwrap_or_default()
    }

    pub(crate) fn key_count(&self) -> usize {
        self.rows
            .iter()
            .map(|row| row.keys.len())
            .max()
            .unwrap_or(0)
    }
}

/// As `print` shows it.
impl std::fmt::Display for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&super::text::snapshot(self))
    }
}

/// What was recorded under one list of keys.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// The keys, as they were given to `add`.
    pub keys: Vec<Datum>,
    /// The aggregation's value. For `stats`, `hist` and `lhist` it is the number of values.
    pub value: i64,
    /// The rest, for `stats`, `hist` and `lhist`.
    pub statistics: Option<Box<Statistics>>,
}

impl Row {
    pub(crate) fn statistics_size(&self) -> usize {
        self.statistics.as_ref().map_or(0, |it| it.size())
    }

    /// The keys that are not stacks, with their indexes.
    pub(super) fn plain_keys(&self) -> impl Iterator<Item = (usize, &Datum)> {
        let keys = self.keys.iter().enumerate();
        keys.filter(|(_, key)| !matches!(key, Datum::Stack(_)))
    }

    /// The keys that are stacks, from the root: in order, but the kernel's after the others.
    pub(super) fn stacks(&self) -> Vec<&Stack> {
        let stacks = self.keys.iter().filter_map(|key| match key {
            Datum::Stack(stack) => Some(stack),
            _ => None,
        });
        let mut stacks: Vec<_> = stacks.collect();
        stacks.sort_by_key(|it| {
            it.frames()
                .first()
                .is_some_and(|top| (top.address() as i64) < 0)
        });
        stacks
    }
}
