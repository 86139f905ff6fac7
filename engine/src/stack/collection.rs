//! Frees the stacks, names and files that nothing refers to.
//!
//! An id may be in a map, in a table of aggregations, or in an event on its way to Lua. So a
//! collection takes these steps:
//!
//! 1. Condemn every id, and have the kernel send anew each that it makes or stores from now on.
//! 2. Scan the maps. An id that left them too early to be seen is now in a table or an event.
//! 3. Wait until Lua has had those events, and drain the tables. Their stacks now have names.
//! 4. Drop the condemned ids that no map holds. Name what the others have in files that no process
//!    maps, and close those files.

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use tracelua_probes::monotonic_nsecs;

use super::collector::Collector;
use super::trace::Trace;
use super::{Stacks, lock};
use crate::budget::{self, Resource};
use crate::error::Result;
use crate::space::{FrameWord, Module};

const CHECK_PERIOD: Duration = Duration::from_millis(50);
/// Less than this is not worth a collection.
const LEAST_BYTES: u64 = 8 << 20;
const LEAST_MODULES: usize = 64;
/// How often to look for what a script has let go of, unless that takes over 2 % of the time.
const IDLE_PERIOD: Duration = Duration::from_secs(5);

/// All that may hold a stack's id, or the last reference to a stack.
pub(crate) trait Holders {
    /// Whether Lua has had every event that the kernel had written by this time.
    fn has_delivered(&self, nsecs: u64) -> bool;
    fn ids_in_maps(&self) -> Result<Vec<u64>>;
    fn drain_tables(&self) -> Result<()>;
    fn collect_lua_garbage(&self);
}

/// When to collect, and how far a collection has come.
pub(super) struct Schedule {
    phase: Phase,
    checked: Instant,
    ended: Instant,
    cost: Duration,
    kept_bytes: u64,
    /// Once Lua is past this time, it cannot ask for mappings that had gone by then.
    horizon: u64,
}

enum Phase {
    Idle,
    Scanning,
    Waiting { until: u64, held: Vec<u64> },
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            phase: Phase::Idle,
            checked: Instant::now(),
            ended: Instant::now(),
            cost: Duration::ZERO,
            kept_bytes: 0,
            horizon: 0,
        }
    }
}

impl Stacks {
    /// Takes a collection as far as it can go, if one is due. After an error it can be taken up.
    pub fn collect(&self, holders: &impl Holders) -> Result<()> {
        let schedule = &mut *self.schedule.borrow_mut();
        if schedule.checked.elapsed() < CHECK_PERIOD || self.collector.borrow().is_none() {
            return Ok(());
        }
        schedule.checked = Instant::now();
        let budget = self.binaries.budget();
        if holders.has_delivered(schedule.horizon) {
            // Outside of events, `usym` can still ask about the target itself.
            let target = self.target_pid;
            lock(&self.shared.processes).drop_retired(schedule.horizon, target);
            schedule.horizon = monotonic_nsecs();
        }
        self.binaries.close_unused();
        if matches!(schedule.phase, Phase::Idle) && self.is_due(schedule) {
            self.with_collector(Collector::begin_collection);
            (schedule.phase, schedule.cost) = (Phase::Scanning, Duration::ZERO);
        }
        if matches!(schedule.phase, Phase::Scanning) {
            let held = holders.ids_in_maps()?;
            self.with_collector(Collector::quiesce);
            let until = monotonic_nsecs();
            schedule.phase = Phase::Waiting { until, held };
            schedule.cost += schedule.checked.elapsed();
        }
        if let Phase::Waiting { until, held } = &schedule.phase
            && holders.has_delivered(*until)
        {
            holders.drain_tables()?;
            let start = Instant::now();
            self.has_released.set(false);
            self.sweep(held, holders);
            schedule.phase = Phase::Idle;
            schedule.kept_bytes = budget.used(Resource::Stacks);
            schedule.cost += start.elapsed();
            schedule.ended = Instant::now();
        }
        Ok(())
    }

    fn is_due(&self, schedule: &Schedule) -> bool {
        let budget = self.binaries.budget();
        let (used, limit) = (
            budget.used(Resource::Stacks),
            budget.limit(Resource::Stacks),
        );
        let step = (schedule.kept_bytes / 2).max(LEAST_BYTES).min(limit / 8);
        let unmapped = lock(&self.shared.modules).count_unmapped();
        let rest = schedule.ended.elapsed();
        let is_large = used >= LEAST_BYTES.min(limit / 8);
        used > schedule.kept_bytes + step
            || (unmapped >= LEAST_MODULES && rest > 4 * schedule.cost)
            || (unmapped > 0 && budget.is_short_of_files() && rest > schedule.cost)
            || (is_large && self.has_released.get() && rest > schedule.cost)
            || ((is_large || unmapped > 0) && rest > IDLE_PERIOD.max(50 * schedule.cost))
    }

    fn sweep(&self, held: &[u64], holders: &impl Holders) {
        let budget = self.binaries.budget();
        let used = || budget.used(Resource::Stacks) + budget.used(Resource::FileMemory);
        let before = used();
        self.with_collector(Collector::flush);
        let stored = lock(&self.shared.traces).take_stored();
        let kept = Vec::from_iter(held.iter().copied().chain(stored));
        let unnamed = self.keep(kept.iter().copied());
        let condemned = lock(&self.shared.traces).take_condemned();
        drop(condemned);
        self.close_orphans(&kept, &unnamed);

        if self.interner.borrow().bytes() >= LEAST_BYTES.min(budget.limit(Resource::Stacks) / 8) {
            // Lua does not know how much memory hangs on its stacks, so it is in no hurry.
            holders.collect_lua_garbage();
        }
        self.interner.borrow_mut().sweep();
        let open = lock(&self.shared.modules).all();
        self.namer.borrow_mut().sweep(
            |it| {
                unnamed
                    .get(&it.module())
                    .is_some_and(|all| all.contains(&it))
            },
            |it| open.contains_key(&it.module()),
        );
        self.kernel.borrow_mut().sweep();
        for module in open.values() {
            if let Module::File(tables) = module {
                tables.forget_steps();
            }
        }
        if before > used() + LEAST_BYTES {
            budget::return_free_memory();
        }
    }

    /// Has these ids outlive the collection. Gives their locations, by module.
    fn keep(&self, ids: impl Iterator<Item = u64>) -> FxHashMap<usize, FxHashSet<FrameWord>> {
        let (mut locations, mut seen) = (
            FxHashMap::<_, FxHashSet<_>>::default(),
            FxHashSet::default(),
        );
        for id in ids {
            let mut next = Some(id);
            while let Some(id) = next.take().filter(|id| seen.insert(*id)) {
                let known = lock(&self.shared.traces).keep(id);
                if let Some(Trace::User(trace)) = known.as_ref().map(|it| &it.trace) {
                    for location in trace.words.physical() {
                        (locations.entry(location.module()).or_default()).insert(location);
                    }
                    next = trace.inner;
                }
            }
        }
        locations
    }

    fn close_orphans(&self, kept: &[u64], unnamed: &FxHashMap<usize, FxHashSet<FrameWord>>) {
        let orphans = lock(&self.shared.modules).close_orphans(unnamed.keys().copied().collect());
        let numbers = orphans.iter().map(|(number, _)| *number).collect();
        self.with_collector(|collector| collector.withdraw_rules(&numbers));
        self.name_before_closing(orphans, kept, unnamed);
    }

    fn with_collector(&self, work: impl FnOnce(&Collector)) {
        self.collector.borrow().as_ref().map(work);
    }
}
