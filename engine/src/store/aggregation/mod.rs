//! One aggregation: what user space holds of it, and how it catches up with the kernel.

mod compile;
mod contents;
mod lua;
mod recording;
pub(crate) mod results;
mod rows;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use tracelua_probes::Counter;
use tracelua_probes::abi::{STORE_DROPPED, STORE_KEYLESS};

use super::Store;
use super::options::Options;
use super::table::{Table, TableRow};
use crate::datum::Datum;
use crate::error::Result;
use crate::loss::Loss;
use crate::lua::Charge;
use crate::output::{AggregationKind as Kind, Header, Origin, Row, Scale, Snapshot, Summary};
pub(super) use compile::recognise;
use contents::{Keyed, Largest};
pub(super) use lua::{create, create_largest, create_linear, register_type};
use recording::Recording;
pub(super) use rows::snapshot as require_snapshot;

pub(super) struct Aggregation {
    pub header: Arc<Header>,
    pub options: Options,
    scale: Scale,
    contents: RefCell<Contents>,
    /// For the rows that Lua has added.
    charge: Charge,
    kernel: OnceCell<InKernel>,
    pub recording: Recording,
    dropped: Cell<u64>,
    /// What `dropped` was when it was last cleared.
    dropped_earlier: Cell<u64>,
}

enum Contents {
    Keyed(Keyed),
    Largest(Largest),
}

/// Made when an action's update is first compiled.
struct InKernel {
    counters: Counter,
    /// The counters' values that user space has taken account of, by offset.
    counted: [Cell<u64>; 2],
    /// For `largest`: the least value worth recording, with its sign bit flipped.
    floor: tracelua_probes::Cell,
    tables: RefCell<Vec<Rc<Table>>>,
}

impl InKernel {
    fn id(&self) -> u16 {
        self.counters.index() as u16
    }

    /// How much a counter has grown since the last call.
    fn growth(&self, offset: u32) -> u64 {
        let now = self.counters.at(offset);
        now.wrapping_sub(self.counted[offset as usize].replace(now))
    }
}

impl Aggregation {
    /// `most` is how many values `largest` keeps.
    fn new(kind: Kind, scale: Scale, most: usize, options: Options, charge: Charge) -> Self {
        let contents = match kind {
            Kind::Largest => Contents::Largest(Largest::new(most)),
            _ => Contents::Keyed(Keyed::new(kind, scale, options.max_keys)),
        };
        let (title, unit) = (options.title.clone(), options.unit.clone());
        let labels = options.labels.clone();
        Self {
            header: Arc::new(Header {
                kind,
                title,
                unit,
                labels,
            }),
            options,
            scale,
            contents: RefCell::new(contents),
            charge,
            kernel: OnceCell::new(),
            recording: Recording::new(),
            dropped: Cell::new(0),
            dropped_earlier: Cell::new(0),
        }
    }

    fn in_kernel(self: &Rc<Self>, store: &Store) -> Result<&InKernel> {
        if let Some(kernel) = self.kernel.get() {
            return Ok(kernel);
        }
        let runtime = store.host.runtime()?;
        let kernel = InKernel {
            counters: runtime.counter()?,
            counted: Default::default(),
            floor: runtime.cell()?,
            tables: RefCell::default(),
        };
        store
            .in_kernel
            .borrow_mut()
            .insert(kernel.id(), self.clone());
        Ok(self.kernel.get_or_init(|| kernel))
    }

    fn add(&self, keys: &[Datum], value: i64) -> mlua::Result<()> {
        let bytes = || match &*self.contents.borrow() {
            Contents::Keyed(keyed) => keyed.bytes,
            Contents::Largest(largest) => largest.bytes,
        };
        self.charge.check_room(Datum::total_size(keys))?;
        let before = bytes();
        self.merge(keys, self.scale.bin(value), Summary::of(value));
        self.charge
            .set((self.charge.bytes() + bytes()).saturating_sub(before));
        Ok(())
    }

    fn merge(&self, keys: &[Datum], bin: i32, values: Summary) {
        match &mut *self.contents.borrow_mut() {
            Contents::Largest(largest) => largest.add(keys, values.max, values.count),
            Contents::Keyed(keyed) => {
                if !keyed.merge(keys, bin, values) {
                    self.dropped.update(|dropped| dropped + values.count);
                }
            }
        }
    }

    /// Takes in an entry that was drained from a table.
    pub fn absorb(&self, store: &Store, entry: &TableRow) {
        let mut values = entry.summary();
        if let Contents::Largest(largest) = &*self.contents.borrow() {
            values.max = entry.bin();
            // Naming a stack is costly, so it is left undone for what would not get in.
            if values.max < largest.floor() {
                return;
            }
        }
        let keys: Vec<_> = entry.keys().map(|word| store.datum(word)).collect();
        self.merge(&keys, entry.bin() as i32, values);
    }

    pub fn publish_floor(&self) {
        if let (Some(kernel), Contents::Largest(it)) = (self.kernel.get(), &*self.contents.borrow())
        {
            kernel.floor.set((it.floor() ^ i64::MIN) as u64);
        }
    }

    /// Takes in every update that the kernel has made so far.
    pub fn refresh(&self, store: &Store) -> Result<()> {
        let Some(kernel) = self.kernel.get() else {
            return Ok(());
        };
        self.absorb_keyless(kernel);
        for table in kernel.tables.borrow().iter() {
            store.absorb(table.drain()?);
        }
        self.dropped
            .update(|dropped| dropped + kernel.growth(STORE_DROPPED));
        Ok(())
    }

    fn absorb_keyless(&self, kernel: &InKernel) {
        if let count @ 1.. = kernel.growth(STORE_KEYLESS) {
            self.merge(
                &[],
                0,
                Summary {
                    count,
                    ..Summary::of(0)
                },
            );
        }
    }

    fn get(&self, store: &Store, keys: &[Datum]) -> Result<Option<Row>> {
        let unmerged = self.catch_up_on(store, keys)?;
        Ok(match &*self.contents.borrow() {
            Contents::Keyed(keyed) => keyed.get(keys, unmerged),
            Contents::Largest(largest) => largest.rows().find(|row| row.keys == keys),
        })
    }

    /// Catches up on one row, and gives what it leaves in the kernel. An action may read a row at
    /// every event, so this avoids a drain where the row is one word of one entry.
    fn catch_up_on(&self, store: &Store, keys: &[Datum]) -> Result<Option<Summary>> {
        let is_one_word = matches!(
            self.header.kind,
            Kind::Count | Kind::Sum | Kind::Min | Kind::Max
        );
        let is_one_entry = !keys.iter().any(Datum::has_stack);
        let Some(kernel) = self.kernel.get().filter(|_| is_one_word && is_one_entry) else {
            return self.refresh(store).map(|()| None);
        };
        if keys.is_empty() {
            self.absorb_keyless(kernel);
        }
        let size = super::table::Size::fitting(keys.len(), self.options.max_keys);
        let tables = kernel.tables.borrow();
        let table = tables
            .iter()
            .find(|it| it.size() == size && keys.len() <= size.keys);
        Ok(table.and_then(|table| {
            let words: Vec<_> = keys.iter().map(|key| store.word(key)).collect();
            let (backlog, unmerged) = table.peek(kernel.id(), &words);
            store.absorb(backlog);
            unmerged
        }))
    }

    /// Its largest rows.
    pub fn snapshot(&self, store: &Store, most: usize) -> Result<Snapshot> {
        self.snapshot_until(store, most, recording::now(&store.host))
    }

    fn snapshot_until(&self, store: &Store, most: usize, end: u64) -> Result<Snapshot> {
        self.refresh(store)?;
        let rows = match &*self.contents.borrow() {
            Contents::Keyed(keyed) => keyed.rows(most),
            Contents::Largest(largest) => largest.rows().take(most).collect(),
        };
        let is_traced = store.host.runtime_if_made().is_some() || self.recording.has_events();
        let is_count = self.header.kind == Kind::Count;
        Ok(Snapshot {
            header: self.header.clone(),
            rows,
            dropped: self.dropped.get() - self.dropped_earlier.get(),
            period: self.recording.period_until(end),
            origin: Origin {
                subject: is_traced.then(|| store.subject.clone()),
                cpu_period: self.recording.cpu_period().filter(|_| is_count),
            },
        })
    }

    /// Clears it, and gives the largest rows that it had. Later updates all count towards the next.
    fn take(&self, store: &Store, most: usize) -> Result<Snapshot> {
        if let Some(kernel) = self.kernel.get() {
            kernel.floor.set(0);
        }
        let end = recording::now(&store.host);
        let snapshot = self.snapshot_until(store, most, end)?;
        match &mut *self.contents.borrow_mut() {
            Contents::Keyed(keyed) => keyed.clear(),
            Contents::Largest(largest) => largest.clear(),
        }
        self.charge.set(0);
        store.stacks.note_release();
        self.recording.restart(end);
        self.dropped_earlier.set(self.dropped.get());
        Ok(snapshot)
    }

    pub fn loss(&self) -> Option<Loss> {
        self.options.loss(self.dropped.get())
    }
}
