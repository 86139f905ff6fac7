//! Takes the kernel's records as they come, opens their files at once, and queues them by time.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Weak};

use tracelua_probes::family::Newcomers;
use tracelua_probes::mappings::{self, Change, Record, Watcher};
use tracelua_probes::{Runtime, Scope, Waiter};

use super::copies::Copies;
use super::perf_maps::PerfMaps;
use super::{Backing, Mapping, Space};
use crate::binary::{Binaries, Binary};
use crate::budget::Resource;
use crate::error::Result;
use crate::language::{Languages, may_be_runtime, runtime_in};
use crate::notice::Notices;

/// So many wait only if the unwinder is stuck on a file.
const MOST_PENDING: usize = 1 << 19;
/// Few enough to open together.
const UNOPENED_A_CALL: usize = 32;

pub(crate) struct MappingFeed {
    binaries: Arc<Binaries>,
    runtime: Arc<Runtime>,
    watcher: Watcher,
    /// Set once a cgroup is watched.
    newcomers: Option<Newcomers>,
    pub perf_maps: PerfMaps,
    pub languages: Languages,
    /// The processes of interest, unless all are.
    members: Option<HashSet<u32>>,
    pending: VecDeque<Update>,
    latest: u64,
    /// By binary id.
    newly_mapped: HashMap<u32, (u32, Weak<Binary>)>,
    /// Those that were not opened, because files were running short.
    unopened: VecDeque<(u32, Mapping)>,
    /// How many mappings each process has made since the budget was used up.
    past_budget: HashMap<u32, usize>,
    overflows: u64,
}

pub(crate) struct Update {
    pub(super) nsecs: u64,
    pub(super) pid: u32,
    pub(super) step: Step,
}

pub(super) enum Step {
    /// All that a process had when it came under watch, and its copies if they were searched for.
    Begin(Space, Option<Copies>),
    Map(Mapping),
    Fork {
        parent: u32,
    },
    Exec,
    Exit,
    /// The budget had no room for one of its mappings.
    Untracked,
    Lost,
}

impl MappingFeed {
    pub fn new(
        binaries: Arc<Binaries>,
        notices: Notices,
        waiter: Arc<Waiter>,
        runtime: Arc<Runtime>,
    ) -> Result<Self> {
        let bytes_a_thread = binaries.budget().limit(Resource::Watcher) as usize;
        Ok(Self {
            perf_maps: PerfMaps::new(notices, binaries.budget().clone()),
            languages: Languages::new(runtime.clone(), binaries.budget().clone()),
            runtime,
            newcomers: None,
            binaries,
            watcher: Watcher::new(waiter, bytes_a_thread)?,
            members: Some(HashSet::new()),
            pending: VecDeque::new(),
            latest: 0,
            newly_mapped: HashMap::new(),
            unopened: VecDeque::new(),
            past_budget: HashMap::new(),
            overflows: 0,
        })
    }

    pub fn watch(&mut self, scope: Scope) -> Result<()> {
        self.collect();
        if scope == Scope::Cgroup {
            // Those so far are among the cgroup's processes below.
            self.newcomers.insert(Newcomers::of(&self.runtime)?).take();
        }
        for pid in self.watcher.watch(scope, self.runtime.cgroup())? {
            if self.add_member(pid) {
                self.begin(pid, scope);
            }
        }
        if scope == Scope::System {
            self.members = None;
        }
        self.perf_maps.look();
        Ok(())
    }

    /// Whether it was not followed before.
    fn add_member(&mut self, pid: u32) -> bool {
        self.members
            .as_mut()
            .is_some_and(|members| members.insert(pid))
    }

    /// Follows a process from what it has mapped now.
    fn begin(&mut self, pid: u32, scope: Scope) {
        let mappings = mappings::current_mappings(pid);
        if !Mapping::is_room_for(&self.binaries, mappings.len()) {
            return;
        }
        let mappings: Vec<_> = (mappings.into_iter())
            .map(|it| Mapping::new(&self.binaries, pid, it, None))
            .collect();
        let mut space = Space::default().with_only(mappings);
        space.pid = pid;
        for mapping in space.mappings() {
            if scope != Scope::System || may_be_runtime(&mapping.name()) {
                self.look_for_runtime(pid, mapping);
            }
        }
        // Most of a whole system's files never show in a stack.
        let copies = (scope != Scope::System).then(|| {
            space.mappings().for_each(|it| _ = it.open_early());
            let mut copies = Copies::default();
            copies.search(&self.binaries, &space);
            copies.confirm(&mut space, &[], |_| true);
            copies
        });
        if space.mappings().any(Mapping::may_be_copy) {
            self.perf_maps.note_code(pid);
        }
        let (nsecs, step) = (self.latest, Step::Begin(space, copies));
        self.push(Update { nsecs, pid, step });
    }

    /// No record tells of the files that a process brings with it into a cgroup.
    fn note_files_of_newcomer(&mut self, pid: u32) {
        let mappings = mappings::current_mappings(pid).into_iter();
        let of_files = mappings.filter(|it| it.inode != 0);
        let unopened = of_files.map(|it| (pid, Mapping::new(&self.binaries, pid, it, None)));
        self.unopened.extend(unopened);
    }

    /// Of the processes that have mapped a file, one of the target's cgroup is the one to remember.
    fn note_file(&mut self, pid: u32, file: &Arc<Binary>) {
        let is_outside = (self.newcomers.as_ref()).is_some_and(|it| !it.roll().contains(pid));
        if !is_outside || !self.newly_mapped.contains_key(&file.id()) {
            (self.newly_mapped).insert(file.id(), (pid, Arc::downgrade(file)));
        }
    }

    /// Empties the kernel's rings. Gives the time of the latest record so far.
    pub fn collect(&mut self) -> u64 {
        let mut records = Vec::new();
        self.watcher.drain(|record| records.push(record));
        // A child's record can be drained before the fork's, which is then in this second pass.
        if records.iter().any(|record| !self.is_member(record.pid)) {
            self.watcher.drain(|record| records.push(record));
        }
        records.sort_by_key(|record| record.nsecs);
        let mut newcomers = self.newcomers.as_mut().map_or(Vec::new(), Newcomers::take);
        newcomers.iter().for_each(|&pid| _ = self.add_member(pid));
        for record in records {
            // The records that follow an exec say everything.
            if record.change == Change::Exec {
                newcomers.retain(|&pid| pid != record.pid);
            }
            self.queue(record);
        }
        for pid in newcomers {
            self.begin(pid, Scope::Cgroup);
            self.note_files_of_newcomer(pid);
        }
        self.latest
    }

    /// The updates up to a time that has passed, in order.
    pub fn take_until(&mut self, nsecs: u64) -> Vec<Update> {
        self.collect();
        let count = self.pending.partition_point(|update| update.nsecs <= nsecs);
        self.pending.drain(..count).collect()
    }

    /// Whether, by the updates that have not been taken, a process still has what it had in a range.
    pub(super) fn is_untouched(&mut self, pid: u32, range: &Range<u64>) -> bool {
        self.collect();
        self.pending.iter().all(|update| match &update.step {
            Step::Lost => false,
            _ if update.pid != pid => true,
            Step::Map(new) => new.range.end <= range.start || range.end <= new.range.start,
            step => matches!(step, Step::Exit),
        })
    }

    /// The files mapped since the last call, each with a process that did so.
    pub fn take_newly_mapped(&mut self) -> Vec<(u32, Arc<Binary>)> {
        self.collect();
        let count = self.unopened.len().min(UNOPENED_A_CALL);
        let open = |(pid, mapping): (_, Mapping)| Some((pid, mapping.open_for_probes()?));
        let upgrade = |(_, (pid, binary)): (_, (_, Weak<_>))| Some((pid, binary.upgrade()?));
        let opened = self.newly_mapped.drain().filter_map(upgrade);
        opened
            .chain(self.unopened.drain(..count).filter_map(open))
            .collect()
    }

    pub fn discard_newly_mapped(&mut self) {
        self.newly_mapped.clear();
        self.unopened.clear();
    }

    /// Drops what was kept for processes that have gone.
    pub fn forget(&mut self, pids: &[u32]) {
        self.newly_mapped
            .retain(|_, (_, binary)| binary.strong_count() > 0);
        pids.iter().for_each(|pid| _ = self.past_budget.remove(pid));
        for pid in pids.iter().filter(|&&pid| !mappings::exists(pid)) {
            self.members.as_mut().map(|members| members.remove(pid));
            self.perf_maps.forget(*pid);
            self.languages.forget(*pid);
        }
    }

    /// How often a ring was found full.
    pub fn overflows(&self) -> u64 {
        self.overflows
    }

    /// Past the budget each process still gets a usual number, so that one cannot starve the rest.
    fn admits_mapping(&mut self, pid: u32) -> bool {
        let budget = self.binaries.budget();
        if budget.has_room(Resource::Mappings, 0, 100) {
            self.past_budget.clear();
            return true;
        }
        let count = self.past_budget.entry(pid).or_default();
        *count += 1;
        Mapping::is_room_for(&self.binaries, *count)
    }

    fn look_for_runtime(&mut self, pid: u32, mapping: &Mapping) {
        if let Some(Backing::File(binary)) = mapping.open_early()
            && let Some(bias) = mapping.bias_of(binary)
        {
            self.languages.note_file(pid, binary, bias, false);
            if mapping.mapped_at().is_some() && runtime_in(binary).is_some() {
                self.languages.note_starting(pid);
            }
        }
    }

    fn is_member(&self, pid: u32) -> bool {
        self.members
            .as_ref()
            .is_none_or(|members| members.contains(&pid))
    }

    fn queue(&mut self, Record { nsecs, pid, change }: Record) {
        self.latest = self.latest.max(nsecs);
        let step = match change {
            Change::Lost => {
                self.overflows += 1;
                Step::Lost
            }
            Change::Fork { parent } if self.is_member(parent) => {
                self.members.as_mut().map(|members| members.insert(pid));
                Step::Fork { parent }
            }
            _ if !self.is_member(pid) => return,
            Change::Fork { parent } => Step::Fork { parent },
            Change::Exec => Step::Exec,
            Change::Exit => Step::Exit,
            Change::Map(_) if !self.admits_mapping(pid) => Step::Untracked,
            Change::Map(mapped) => {
                let mapping = Mapping::new(&self.binaries, pid, mapped, Some(nsecs));
                self.look_for_runtime(pid, &mapping);
                match mapping.open_early() {
                    Some(Backing::Generated) => self.perf_maps.note_code(pid),
                    Some(backing) => {
                        backing
                            .file_for_probes()
                            .inspect(|it| self.note_file(pid, it));
                    }
                    None => self.unopened.push_back((pid, mapping.clone())),
                }
                Step::Map(mapping)
            }
        };
        match step {
            Step::Fork { parent } => {
                self.perf_maps.note_fork(pid, parent);
                self.languages.note_fork(pid, parent);
            }
            Step::Exec => {
                self.perf_maps.forget(pid);
                self.languages.forget(pid);
            }
            _ => {}
        }
        self.push(Update { nsecs, pid, step });
    }

    fn push(&mut self, update: Update) {
        if self.pending.len() == MOST_PENDING {
            self.overflows += 1;
            self.pending.truncate(1);
            self.pending[0].step = Step::Lost;
        }
        let place = self.pending.partition_point(|it| it.nsecs <= update.nsecs);
        self.pending.insert(place, update);
    }
}
