//! The kernel's side of aggregations: updates gather in a table until user space drains them.
//!
//! Aggregations share tables, since a hash map's buckets are paid for up front. A table is only
//! a buffer: a thread drains it when it is half full, and `max_keys` is applied after that, so a
//! histogram's bins and provisional stack ids do not count as keys.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tracelua_probes::abi::{BUSY_KEY_UPDATES, SummaryRow};
use tracelua_probes::{Cell, Map, MapKind, MapSpec, Runtime};

use super::options::DEFAULT_MAX_KEYS;
use super::words::TAGS;
use crate::datum::Word;
use crate::error::{Error, ErrorKind, Result};
use crate::output::Summary;

/// How many keys an update in the kernel can have.
pub(super) const MAX_KEYS_AN_UPDATE: usize = 16;
const FEW_KEYS: usize = 4;
/// A key's first word has the aggregation's id at this bit, and below it each tag plus one.
pub(super) const ID_SHIFT: u32 = 48;
pub(super) const TAG_BITS: u32 = 3;
/// Then comes the bin, and then the keys' bits.
const KEY_HEADER_WORDS: usize = 2;
const VALUE_WORDS: usize = size_of::<SummaryRow>() / 8;
/// Before all that comes the share: 0, or a CPU plus one.
const KEY_START: usize = VALUE_WORDS + 1;

const SPARE_ENTRIES: usize = 16_384;
const WATCH_PERIOD: Duration = Duration::from_millis(20);
/// If Lua is stuck with this many tablefuls waiting, the table fills, and the kernel counts drops.
const LONGEST_BACKLOG: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Size {
    pub keys: usize,
    entries: usize,
}

impl Size {
    pub fn fitting(key_count: usize, max_keys: usize) -> Self {
        Self {
            keys: if key_count <= FEW_KEYS {
                FEW_KEYS
            } else {
                MAX_KEYS_AN_UPDATE
            },
            entries: (max_keys.max(DEFAULT_MAX_KEYS) + SPARE_ENTRIES).next_power_of_two(),
        }
    }

    fn entry_words(self) -> usize {
        KEY_START + KEY_HEADER_WORDS + self.keys
    }
}

pub(super) struct Table {
    shared: Arc<Shared>,
    watcher: Option<(Sender<()>, JoinHandle<()>)>,
}

struct Shared {
    runtime: Arc<Runtime>,
    size: Size,
    halves: [Map; 2],
    epoch: Cell,
    inserted: Cell,
    /// Held for the whole of a drain.
    drained: Mutex<Drained>,
}

#[derive(Default)]
struct Drained {
    /// What `inserted` was just before the last drain.
    inserted: u64,
    backlog: Vec<u64>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Drained> {
        self.drained.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Moves the entries to the backlog, if there may be more than `tolerated`.
    fn drain(&self, drained: &mut Drained, tolerated: usize) -> Result<()> {
        let inserted = self.inserted.get();
        if inserted - drained.inserted <= tolerated as u64 {
            return Ok(());
        }
        let epoch = self.epoch.get();
        self.epoch.set(epoch + 1);
        self.runtime.quiesce();
        self.halves[epoch as usize % 2].drain(|key, value| {
            drained.backlog.extend(words(value).chain(words(key)));
        })?;
        drained.inserted = inserted;
        Ok(())
    }

    fn drain_if_filling(&self) {
        let mut drained = self.lock();
        if drained.backlog.len() < LONGEST_BACKLOG * self.size.entries * self.size.entry_words() {
            // What a failed drain leaves stays in the table, and the next read reports the failure.
            let _ = self.drain(&mut drained, self.size.entries / 2);
        }
    }

    fn take_backlog(&self, drained: &mut Drained) -> Batch {
        Batch {
            words: std::mem::take(&mut drained.backlog),
            entry_words: self.size.entry_words(),
        }
    }
}

pub(super) fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|word| u64::from_ne_bytes(*word))
}

impl Table {
    pub fn new(runtime: &Arc<Runtime>, size: Size) -> Result<Self> {
        let spec = MapSpec {
            name: "aggregations",
            kind: MapKind::Hash,
            key_size: 8 * (size.entry_words() - VALUE_WORDS),
            value_size: 8 * VALUE_WORDS,
            max_entries: size.entries as u32,
        };
        let shared = Arc::new(Shared {
            runtime: runtime.clone(),
            size,
            halves: [Map::create(spec)?, Map::create(spec)?],
            epoch: runtime.cell()?,
            inserted: runtime.cell()?,
            drained: Mutex::default(),
        });
        let (stop, stopped) = mpsc::channel();
        let (muted, is_muted) = mpsc::channel();
        let watched = shared.clone();
        let watch = move || {
            let _muted = watched.runtime.mute_this_thread();
            let _ = muted.send(());
            while stopped.recv_timeout(WATCH_PERIOD) == Err(RecvTimeoutError::Timeout) {
                watched.drain_if_filling();
            }
        };
        let failed =
            |error| Error::new(ErrorKind::Limit, format!("cannot start a thread: {error}"));
        let thread = thread::Builder::new().name(spec.name.into()).spawn(watch);
        let watcher = Some((stop, thread.map_err(failed)?));
        let _ = is_muted.recv();
        Ok(Self { shared, watcher })
    }

    pub fn size(&self) -> Size {
        self.shared.size
    }

    pub fn descriptors(&self) -> [RawFd; 2] {
        self.shared
            .halves
            .each_ref()
            .map(|map| map.as_fd().as_raw_fd())
    }

    /// The indexes of the epoch and of the number of insertions.
    pub fn cells(&self) -> [u32; 2] {
        [self.shared.epoch.index(), self.shared.inserted.index()]
    }

    /// Every update so far.
    pub fn drain(&self) -> Result<Batch> {
        let mut drained = self.shared.lock();
        self.shared.drain(&mut drained, 0)?;
        Ok(self.shared.take_backlog(&mut drained))
    }

    /// What the thread has drained by itself.
    pub fn backlog(&self) -> Batch {
        self.shared.take_backlog(&mut self.shared.lock())
    }

    /// The backlog, and the updates since then to one key. Far cheaper than a drain.
    pub fn peek(&self, aggregation: u16, keys: &[Word]) -> (Batch, Option<Summary>) {
        let mut key = vec![0; KEY_HEADER_WORDS + self.size().keys];
        key[0] = u64::from(aggregation) << ID_SHIFT;
        for (i, word) in keys.iter().enumerate() {
            key[0] |= (word.tag as u64 + 1) << (TAG_BITS * i as u32);
            key[KEY_HEADER_WORDS + i] = word.bits;
        }
        let mut drained = self.shared.lock();
        let half = &self.shared.halves[self.shared.epoch.get() as usize % 2];
        let of_share = |share: usize| {
            let value = half.lookup(bytemuck::cast_slice(&[&[share as u64], &*key].concat()))?;
            Some(TableRow(&Vec::from_iter(words(&value))).summary())
        };
        let mut summary = of_share(0);
        if let Some(busy) = summary.as_mut().filter(|it| it.count >= BUSY_KEY_UPDATES) {
            let shares = (1..=self.shared.runtime.cpu_count()).filter_map(of_share);
            shares
                .filter(|it| it.count > 0)
                .for_each(|it| busy.merge(it));
        }
        let backlog = self.shared.take_backlog(&mut drained);
        (backlog, summary.filter(|summary| summary.count > 0))
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.watcher.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Entries that have left a table.
pub(super) struct Batch {
    words: Vec<u64>,
    entry_words: usize,
}

impl Batch {
    /// In the order in which the kernel first saw them.
    pub fn entries(&self) -> impl Iterator<Item = TableRow<'_>> {
        let entries = self.words.chunks_exact(self.entry_words).map(TableRow);
        let mut entries: Vec<_> = entries.filter(|it| it.summary().count > 0).collect();
        entries.sort_unstable_by_key(|entry| entry.0[0]);
        entries.into_iter()
    }
}

/// A `struct summary`, and then its key.
pub(super) struct TableRow<'a>(&'a [u64]);

impl TableRow<'_> {
    /// Only the parts that the aggregation keeps mean anything.
    pub fn summary(&self) -> Summary {
        let row: &SummaryRow = bytemuck::from_bytes(bytemuck::cast_slice(&self.0[..VALUE_WORDS]));
        Summary {
            count: row.count,
            sum: row.sum as i64,
            min: !row.min as i64 ^ i64::MIN,
            max: row.max as i64 ^ i64::MIN,
        }
    }

    pub fn aggregation(&self) -> u16 {
        (self.0[KEY_START] >> ID_SHIFT) as u16
    }

    /// A histogram's bin, or the value itself for `largest`.
    pub fn bin(&self) -> i64 {
        self.0[KEY_START + 1] as i64
    }

    pub fn keys(&self) -> impl Iterator<Item = Word> {
        let all_bits = &self.0[KEY_START + KEY_HEADER_WORDS..];
        all_bits.iter().zip(0..).map_while(|(&bits, i)| {
            let code = self.0[KEY_START] >> (TAG_BITS * i) & ((1 << TAG_BITS) - 1);
            let tag = *TAGS.get((code as usize).checked_sub(1)?)?;
            Some(Word { tag, bits })
        })
    }
}
