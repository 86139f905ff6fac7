//! Aggregations and maps: their halves in user space and in the kernel, and the traffic between.

mod aggregation;
mod builtins;
mod copy;
mod map;
mod options;
mod push;
mod strings;
mod table;
mod tuple;
mod variables;
mod words;

use std::cell::{Cell, RefCell};
use std::hash::RandomState;
use std::rc::Rc;
use std::sync::Arc;

use mlua::Lua;
use rustc_hash::FxHashMap;

use crate::compile::Registry;
use crate::datum::Tag;
use crate::error::Result;
use crate::host::{Host, TargetState};
use crate::loss::{Loss, LossKind};
use crate::lua::Watchdog;
use crate::output::metrics::Server;
use crate::output::otlp::Exporter;
use crate::output::{self, Output, Snapshot, Subject};
use crate::stack::Stacks;
use aggregation::Aggregation;
pub(crate) use aggregation::results;
pub(crate) use builtins::BUILTINS;
use map::Map;
use map::entries_of;
use strings::Strings;
use table::{Batch, Table};
use variables::{KernelVariables, Variables};

/// One tracer's aggregations and maps.
pub(crate) struct Store {
    pub watchdog: Rc<Watchdog>,
    stacks: Rc<Stacks>,
    host: Rc<Host>,
    strings: Strings,
    tuples: mlua::Table,
    /// Gives ids to the stacks that Lua stores in kernel maps.
    stack_hasher: RandomState,
    aggregations: RefCell<Vec<Rc<Aggregation>>>,
    /// The aggregations that the kernel updates, by their id there.
    in_kernel: RefCell<FxHashMap<u16, Rc<Aggregation>>>,
    floors_are_stale: Cell<bool>,
    tables: RefCell<Vec<Rc<Table>>>,
    /// The maps that the kernel has held, or that have dropped something.
    maps: RefCell<Vec<Rc<Map>>>,
    variables: Variables,
    servers: RefCell<Vec<Server>>,
    exporters: RefCell<Vec<Exporter>>,
    subject: Arc<Subject>,
    failed_saves: RefCell<Vec<Loss>>,
}

pub(crate) fn install(
    lua: &Lua,
    host: &Rc<Host>,
    watchdog: &Rc<Watchdog>,
    stacks: &Rc<Stacks>,
    registry: &Registry,
) -> mlua::Result<Rc<Store>> {
    let store = Rc::new(Store {
        watchdog: watchdog.clone(),
        stacks: stacks.clone(),
        host: host.clone(),
        strings: Strings::new(host.binaries.budget()),
        tuples: tuple::weak_table(lua)?,
        stack_hasher: RandomState::new(),
        aggregations: RefCell::default(),
        in_kernel: RefCell::default(),
        floors_are_stale: Cell::new(false),
        tables: RefCell::default(),
        maps: RefCell::default(),
        variables: Variables::default(),
        servers: RefCell::default(),
        exporters: RefCell::default(),
        subject: Arc::new(Subject::of(host.target.as_ref())),
        failed_saves: RefCell::default(),
    });
    registry.register_userdata(aggregation::recognise);
    registry.register_userdata(map::recognise);
    registry.register_userdata(tuple::recognise);
    registry.register_variable_store(Rc::new(KernelVariables(store.clone())));
    aggregation::register_type(&store, lua)?;
    Ok(store)
}

impl Store {
    /// The id by which generated code knows a constant string, from now on.
    pub fn string_id(&self, bytes: &[u8]) -> u64 {
        if let Some(runtime) = self.host.runtime_if_made() {
            self.strings.share_seed(runtime);
        }
        self.strings.pin(bytes)
    }

    /// The string of an id that the kernel has.
    pub fn string(&self, id: u64) -> Arc<[u8]> {
        self.strings.resolve(id)
    }

    /// Does the work that only the Lua thread can. Wants calling every 100 ms or so.
    pub fn tick(&self) {
        self.report_on_pushes();
        if let Err(error) = self.try_tick() {
            self.host.notices.warn(error.to_string());
        }
    }

    /// Starts the clock of each aggregation that has waited for the run to start.
    pub fn note_start(&self) {
        let aggregations = self.aggregations.borrow();
        aggregations.iter().for_each(|it| it.recording.note_start());
    }

    /// The same, for those whose first probes have just been attached.
    fn note_attachment(&self) {
        if self.host.target_state.get() != TargetState::Held {
            let aggregations = self.aggregations.borrow();
            (aggregations.iter()).for_each(|it| it.recording.note_attachment());
        }
    }

    fn try_tick(&self) -> Result<()> {
        for table in self.tables.borrow().iter() {
            self.absorb(table.backlog());
        }
        if self.floors_are_stale.replace(false) {
            let in_kernel = self.in_kernel.borrow();
            in_kernel.values().for_each(|it| it.publish_floor());
        }
        if self.strings.wants_collection() {
            self.collect_strings()?;
        }
        for server in self.servers.borrow().iter() {
            server.answer(|| self.metrics())?;
        }
        Ok(())
    }

    fn collect_strings(&self) -> Result<()> {
        self.strings.next_generation();
        // Maps first: an id that leaves a map during the scan is in a table by the time it drains.
        for map in self.maps.borrow().iter() {
            map.each_id(self, Tag::String, |id| self.strings.touch(id))?;
        }
        (self.variables).each_id(self, Tag::String, |id| self.strings.touch(id))?;
        self.drain_tables()?;
        self.strings.sweep();
        Ok(())
    }

    pub fn stack_ids_in_maps(&self) -> Result<Vec<u64>> {
        let mut ids = Vec::new();
        for map in self.maps.borrow().iter() {
            map.each_id(self, Tag::Stack, |id| ids.push(id))?;
        }
        self.variables
            .each_id(self, Tag::Stack, |id| ids.push(id))?;
        Ok(ids)
    }

    /// Takes in every update so far, so that no table holds an earlier id of a stack or a string.
    pub fn drain_tables(&self) -> Result<()> {
        for table in self.tables.borrow().iter() {
            self.absorb(table.drain()?);
        }
        Ok(())
    }

    fn metrics(&self) -> Result<String> {
        let aggregations = self.aggregations.borrow();
        let titled = aggregations.iter().filter(|it| it.header.title.is_some());
        let snapshots: Result<Vec<_>> = titled.map(|it| it.snapshot(self, usize::MAX)).collect();
        Ok(output::metrics::render(&snapshots?))
    }

    /// What prints at the end of the run. Aggregations with `save=` are written instead.
    pub fn results(&self) -> Result<Vec<Output>> {
        let mut results = Vec::new();
        for aggregation in self.aggregations.borrow().iter() {
            let options = &aggregation.options;
            if options.quiet && options.save.is_none() {
                aggregation.refresh(self)?;
                continue;
            }
            let snapshot = aggregation.snapshot(self, usize::MAX)?;
            if let Some(path) = &options.save {
                match snapshot.save(path) {
                    Ok(()) => continue,
                    // The data is printed, so that a long run is not for nothing.
                    Err(error) => {
                        self.host.failed_saves.update(|count| count + 1);
                        let loss = Loss::new(LossKind::FailedSave, error);
                        self.failed_saves.borrow_mut().push(loss);
                    }
                }
            }
            if !snapshot.rows().is_empty() {
                results.push(Output::Result(snapshot));
            }
        }
        Ok(results)
    }

    /// The newest aggregation with this title.
    pub fn find(&self, title: &str) -> Option<Snapshot> {
        let aggregations = self.aggregations.borrow();
        let is_wanted = |it: &&Rc<Aggregation>| it.header.title.as_deref() == Some(title);
        let snapshot = aggregations
            .iter()
            .rfind(is_wanted)?
            .snapshot(self, usize::MAX);
        let warn = |error: &crate::Error| self.host.notices.warn(error.to_string());
        snapshot.inspect_err(warn).ok()
    }

    pub fn losses(&self) -> Vec<Loss> {
        let (aggregations, maps) = (self.aggregations.borrow(), self.maps.borrow());
        let aggregations = aggregations.iter().filter_map(|it| it.loss());
        let maps = maps.iter().filter_map(|it| it.loss());
        aggregations
            .chain(maps)
            .chain(self.variables.losses())
            .chain(self.strings.loss())
            .chain(self.failed_saves.borrow().clone())
            .collect()
    }

    /// The runtime, ready to take strings.
    fn runtime(&self) -> Result<Arc<tracelua_probes::Runtime>> {
        let runtime = self.host.runtime()?;
        self.strings.listen(&runtime)?;
        Ok(runtime)
    }

    /// What a thread of the tracer's needs to mute itself, if probes would otherwise hear it.
    fn runtime_to_mute(&self) -> Result<Option<Arc<tracelua_probes::Runtime>>> {
        let traces_itself = self.host.target_pid() == Some(std::process::id());
        traces_itself.then(|| self.host.runtime()).transpose()
    }

    /// The table for so many keys in an update, and so many different updates.
    fn table(&self, key_count: usize, max_keys: usize) -> Result<Rc<Table>> {
        let size = table::Size::fitting(key_count, max_keys);
        let mut tables = self.tables.borrow_mut();
        if let Some(table) = tables.iter().find(|table| table.size() == size) {
            return Ok(table.clone());
        }
        let table = Rc::new(Table::new(&self.runtime()?, size)?);
        tables.push(table.clone());
        Ok(table)
    }

    /// Moves what was drained from a table to the aggregations that it belongs to.
    fn absorb(&self, batch: Batch) {
        let in_kernel = self.in_kernel.borrow();
        for entry in batch.entries() {
            if let Some(aggregation) = in_kernel.get(&entry.aggregation()) {
                aggregation.absorb(self, &entry);
                self.floors_are_stale.set(true);
            } else {
                self.variables.absorb(self, &entry);
            }
        }
    }
}
