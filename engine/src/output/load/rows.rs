//! Gathers the rows of a file, in bounded memory.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use rustc_hash::FxHashMap;

use crate::Datum;
use crate::error::{Error, ErrorKind, Result};
use crate::output::profile::INCOMPLETE;
use crate::output::{Header, Origin, Row, Snapshot};
use crate::stack::{Frame, SavedStacks};

const MAX_MEMORY: usize = 2 << 30;
/// With what it takes in Lua.
const ROW_SIZE: usize = 400;
const UNSAVED_REASON: &str = "the file does not say why";

/// Is told of the bytes that loading takes. It ends the work by returning false.
pub(crate) type Meter<'a> = &'a mut dyn FnMut(usize) -> bool;

pub(super) struct Rows<'a> {
    pub stacks: SavedStacks,
    rows: Vec<Row>,
    places: FxHashMap<Vec<Datum>, usize>,
    bytes: usize,
    meter: Meter<'a>,
}

impl<'a> Rows<'a> {
    pub fn new(meter: Meter<'a>) -> Self {
        Self {
            stacks: SavedStacks::default(),
            rows: Vec::new(),
            places: FxHashMap::default(),
            bytes: 0,
            meter,
        }
    }

    pub fn tell_meter(&mut self, bytes: usize) -> Result<()> {
        let stopped = || Error::new(ErrorKind::Interrupted, "interrupted");
        (self.meter)(bytes).then_some(()).ok_or_else(stopped)
    }

    /// Counts these bytes, and those of the frames and stacks that are new.
    pub fn charge(&mut self, bytes: usize) -> Result<()> {
        let bytes = bytes.saturating_add(self.stacks.take_new_bytes());
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > MAX_MEMORY {
            return Err(super::too_large("in memory, it", MAX_MEMORY as u64));
        }
        self.tell_meter(bytes)
    }

    /// The keys for these frames, which are innermost first. A mark of missing frames starts
    /// another stack, as it did when the file was written.
    pub fn stack_keys(&mut self, frames: &[Frame]) -> Vec<Datum> {
        let mut parts = frames.rsplit(|frame| frame.name() == INCOMPLETE);
        let outermost = parts
            .next()
            .filter(|it| !it.is_empty() || frames.is_empty());
        let parts = parts.map(|part| (part, Some(UNSAVED_REASON)));
        (outermost.map(|part| (part, None)).into_iter().chain(parts))
            .map(|(part, reason)| Datum::Stack(self.stacks.stack(part, reason)))
            .collect()
    }

    /// Adds to the row with these keys.
    pub fn add(&mut self, keys: Vec<Datum>, value: i64) -> Result<()> {
        if let Some(&place) = self.places.get(&keys) {
            let sum = &mut self.rows[place].value;
            let overflow = || Error::file("the values add up to more than 64 bits hold");
            *sum = sum.checked_add(value).ok_or_else(overflow)?;
            return self.charge(1);
        }
        self.places.insert(keys.clone(), self.rows.len());
        self.push(Row {
            keys,
            value,
            statistics: None,
        })
    }

    pub fn push(&mut self, row: Row) -> Result<()> {
        self.charge(ROW_SIZE + 2 * Datum::total_size(&row.keys))?;
        self.rows.push(row);
        Ok(())
    }

    /// Its time is unknown.
    pub fn into_snapshot(mut self, header: Header) -> Snapshot {
        // Rows that were pushed keep the order of the file.
        if !self.places.is_empty() {
            self.rows.sort_by_key(|row| Reverse(row.value));
        }
        Snapshot {
            header: Arc::new(header),
            rows: self.rows,
            dropped: 0,
            period: (UNIX_EPOCH, UNIX_EPOCH),
            origin: Origin::default(),
        }
    }
}
