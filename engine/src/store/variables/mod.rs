//! Lua's own variables, where the kernel keeps them: counters, and tables by thread.
//!
//! No action looks at Lua's copy of one, so the copy is brought up to date only for other code.

mod compile;
mod counter;
mod shape;
mod thread_table;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use mlua::{Lua, Value};
use rustc_hash::FxHashMap;
use tracelua_probes::abi::CaptureKind;

use super::Store;
use super::table::TableRow;
use super::words::TAGS;
use crate::datum::{Datum, Tag, Word};
use crate::error::Result;
use crate::event::Event;
use crate::loss::Loss;
pub(super) use compile::KernelVariables;
use counter::Counter;
use thread_table::ThreadTable;

#[derive(Default)]
pub(super) struct Variables {
    counters: RefCell<Vec<Rc<Counter>>>,
    thread_tables: RefCell<Vec<Rc<ThreadTable>>>,
    /// Those that have a part in the kernel, by the index of their kernel counters.
    in_kernel: RefCell<FxHashMap<u32, Kept>>,
    /// Moves on whenever Lua looks at the counters.
    period: OnceCell<tracelua_probes::Cell>,
    pending: RefCell<Vec<Pending>>,
}

#[derive(Clone)]
enum Kept {
    Counter(Rc<Counter>),
    ThreadTable(Rc<ThreadTable>),
}

/// A sum that has left the kernel, and is yet to be added to a table's entry.
struct Pending {
    counter: Rc<Counter>,
    period: u64,
    key: Datum,
    sum: i64,
}

impl Variables {
    /// Takes in an entry that was drained from a table, if it is a counter's.
    pub fn absorb(&self, store: &Store, entry: &TableRow) {
        let kept = self.find(entry.aggregation().into());
        if let (Some(Kept::Counter(counter)), Some(key)) = (kept, entry.keys().next()) {
            let pending = Pending {
                counter,
                period: entry.bin() as u64,
                key: store.datum(key),
                sum: entry.summary().sum,
            };
            self.pending.borrow_mut().push(pending);
        }
    }

    /// Visits the bits of every value with this tag that the kernel holds.
    pub fn each_id(&self, store: &Store, tag: Tag, mut visit: impl FnMut(u64)) -> Result<()> {
        let tables = self.thread_tables();
        tables
            .iter()
            .try_for_each(|it| it.each_id(store, tag, &mut visit))
    }

    pub fn losses(&self) -> Vec<Loss> {
        let (counters, tables) = (self.counters.borrow(), self.thread_tables.borrow());
        let of_counters = counters.iter().flat_map(|it| it.losses());
        (of_counters.chain(tables.iter().flat_map(|it| it.losses()))).collect()
    }

    fn find(&self, id: u32) -> Option<Kept> {
        self.in_kernel.borrow().get(&id).cloned()
    }

    fn thread_tables(&self) -> Vec<Rc<ThreadTable>> {
        self.thread_tables.borrow().clone()
    }
}

impl Store {
    /// Runs code that is no action of a probe, and so may look at any variable or change it.
    pub fn with_variables<T>(&self, lua: &Lua, code: impl FnOnce() -> T) -> T {
        self.update_variables(lua);
        let result = code();
        for table in self.variables.thread_tables() {
            self.warn_if_failed(table.write_back(lua, self));
        }
        result
    }

    /// Gives Lua's variables the values that the hits so far have left them with.
    pub fn update_variables(&self, lua: &Lua) {
        self.warn_if_failed(self.end_period(lua));
        for table in self.variables.thread_tables() {
            self.warn_if_failed(table.fill(lua, self));
        }
    }

    /// Hands Lua the variables that the programs which were just replaced kept in the kernel.
    pub fn follow_plans(&self, lua: &Lua) {
        self.note_attachment();
        self.warn_if_failed(self.end_period(lua));
        for table in self.variables.thread_tables() {
            self.warn_if_failed(table.release_if_unused(lua, self));
        }
    }

    /// Adds the sums that have left the kernel, so that they do not pile up until Lua looks.
    pub fn add_pending(&self, lua: &Lua) {
        self.add_pending_before(lua, u64::MAX);
    }

    /// Runs an event's action, which finds its thread's entries as the kernel did, and whose
    /// changes are taken back where the kernel has made them.
    pub fn replay_variables<T>(&self, lua: &Lua, event: &Event, action: impl FnOnce() -> T) -> T {
        if self.variables.in_kernel.borrow().is_empty() {
            return action();
        }
        let replay = self.prepare_replay(lua, event);
        let result = action();
        self.warn_if_failed(replay.and_then(|replay| replay.take_back(lua)));
        result
    }

    fn prepare_replay(&self, lua: &Lua, event: &Event) -> Result<Replay> {
        use CaptureKind::{Increment, MapEntry, ThreadWrite};
        let mut replay = Replay::default();
        let kinds = [Increment, MapEntry, ThreadWrite].map(|kind| kind as u16);
        for capture in event.captures.iter().filter(|it| kinds.contains(&it.kind)) {
            let [name, bits] = capture.key;
            if let Some(increment) = replay.increments.get_mut(&capture.key) {
                increment.sum = increment.sum.wrapping_add(capture.word() as i64);
                continue;
            }
            match self.variables.find((name >> 8) as u32) {
                Some(Kept::Counter(counter)) => {
                    let tag = TAGS.get(name as u8 as usize).copied().unwrap_or(Tag::Nil);
                    let key = self.lua_value(lua, &self.datum(Word { tag, bits }))?;
                    let increment = Repeated {
                        was_nil: counter.value(lua, &key).is_none_or(|it| it.is_nil()),
                        sum: capture.word() as i64,
                        counter,
                        key,
                    };
                    replay.increments.insert(capture.key, increment);
                }
                // Later reads follow from the first, or from the action's own writes.
                Some(Kept::ThreadTable(table)) if !replay.entries.contains_key(&name) => {
                    let Some(real) = table.real(lua) else {
                        continue;
                    };
                    (replay.entries).insert(name, (real.clone(), bits, real.raw_get(bits)?));
                    if capture.kind == MapEntry as u16 {
                        real.raw_set(bits, table.decode(lua, self, capture.bytes)?)?;
                    }
                }
                _ => {}
            }
        }
        Ok(replay)
    }

    fn end_period(&self, lua: &Lua) -> Result<()> {
        let Some(period) = self.variables.period.get() else {
            return Ok(());
        };
        let ended = period.get();
        period.set(ended + 1);
        self.host.runtime()?.quiesce();
        let counters = self.variables.counters.borrow().clone();
        for counter in counters {
            counter.collect(lua, self, ended)?;
        }
        self.add_pending_before(lua, ended + 1);
        Ok(())
    }

    fn add_pending_before(&self, lua: &Lua, period: u64) {
        let is_due = |it: &mut Pending| it.period < period;
        let due = Vec::from_iter(self.variables.pending.borrow_mut().extract_if(.., is_due));
        for pending in due {
            let key = self.lua_value(lua, &pending.key);
            pending.counter.add(lua, key, pending.sum);
        }
    }

    fn warn_if_failed(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            let message = format!("a variable that the kernel keeps may be wrong: {error}");
            self.host.notices.warn(message);
        }
    }
}

/// What Lua is about to do for a second time.
#[derive(Default)]
struct Replay {
    /// By the key of their captures.
    increments: FxHashMap<[u64; 2], Repeated>,
    /// For each table by thread: the table, the thread, and what Lua's copy held.
    entries: FxHashMap<u64, (mlua::Table, u64, Value)>,
}

struct Repeated {
    counter: Rc<Counter>,
    key: Value,
    sum: i64,
    was_nil: bool,
}

impl Replay {
    fn take_back(self, lua: &Lua) -> Result<()> {
        for it in self.increments.into_values() {
            it.counter.take_back(lua, it.key, it.sum, it.was_nil)?;
        }
        for (table, thread, value) in self.entries.into_values() {
            table.raw_set(thread, value)?;
        }
        Ok(())
    }
}
