//! One tracer's stacks, as the Lua thread uses them.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tracelua_probes::Scope;
use tracelua_probes::abi::{FixedCounter, LOST_STACK, PROVISIONAL_STACK};
use tracelua_probes::thread_inspector::ThreadInspector;

use super::collection::Schedule;
use super::collector::{Collector, Shared};
use super::kernel::KernelNamer;
use super::naming::Namer;
use super::trace::{Trace, UserTrace};
use super::traces::Known;
use super::weave::{self, Interpreted};
use super::{Frame, Interner, Request, Stack, lock};
use crate::binary::{Binaries, Binary};
use crate::budget::Resource;
use crate::error::Result;
use crate::language::FrameKind;
use crate::loss::{Loss, LossKind};
use crate::notice::Notices;
use crate::runtime::LazyRuntime;
use crate::space::{Backing, FrameWord, Mapping, MappingFeed, Module};
use crate::symbols::Symbolizer;
use crate::unwind::{Limit, Mode, Role, WalkEnd};

const CORRUPT_PYTHON: &str = "a Python process has a circle of frames, or a name of over 64 KB; \
                              such stacks have only their native frames";

/// Gives the stack of a sample of an outside guest.
type GuestSample = Rc<dyn Fn(Mode, Limit) -> Stack>;

pub(crate) struct Stacks {
    pub(super) binaries: Arc<Binaries>,
    notices: Notices,
    pub(super) runtime: Rc<LazyRuntime>,
    pub(super) target_pid: Option<u32>,
    pub(super) shared: Arc<Shared>,
    pub(super) collector: RefCell<Option<Collector>>,
    has_stopped: Cell<bool>,
    pub(super) namer: RefCell<Namer>,
    pub(super) kernel: RefCell<KernelNamer>,
    pub(super) interner: RefCell<Interner>,
    pub(super) schedule: RefCell<Schedule>,
    /// Whether an aggregation was cleared since the last collection.
    pub(super) has_released: Cell<bool>,
    /// Ids that were asked for and are not known.
    forgotten: Cell<u64>,
    overflows: Cell<u64>,
    guest_sample: RefCell<Option<GuestSample>>,
    pub(super) inspector: OnceCell<ThreadInspector>,
}

impl Stacks {
    pub fn new(
        binaries: Arc<Binaries>,
        notices: Notices,
        runtime: Rc<LazyRuntime>,
        target_pid: Option<u32>,
    ) -> Self {
        let budget = binaries.budget();
        Self {
            shared: Arc::new(Shared::new(binaries.clone(), notices.clone())),
            collector: RefCell::default(),
            has_stopped: Cell::new(false),
            namer: RefCell::new(Namer::new(notices.clone(), budget)),
            kernel: RefCell::new(KernelNamer::new(notices.clone())),
            interner: RefCell::new(Interner::new(budget)),
            schedule: RefCell::default(),
            has_released: Cell::new(false),
            forgotten: Cell::new(0),
            overflows: Cell::new(0),
            guest_sample: RefCell::default(),
            inspector: OnceCell::new(),
            binaries,
            notices,
            runtime,
            target_pid,
        }
    }

    /// Follows what a scope's processes map. Must come before any probe that takes their stacks.
    pub fn start(&self, scope: Scope) -> Result<()> {
        if self.has_stopped.get() {
            return Ok(());
        }
        match &mut *self.collector.borrow_mut() {
            Some(collector) => collector.watch(scope),
            none => {
                let collector = Collector::start(&self.shared, self.runtime.get()?)?;
                none.insert(collector).watch(scope)
            }
        }
    }

    /// Like `start`, for a probe that takes user stacks.
    pub fn start_walking(&self, scope: Scope) -> Result<()> {
        self.start(scope)?;
        if let Some(collector) = &mut *self.collector.borrow_mut() {
            collector.start_walking(&self.notices);
        }
        Ok(())
    }

    /// For good, once every probe is detached. Stacks can still be resolved.
    pub fn stop(&self) {
        self.overflows.set(self.overflows());
        self.collector.take();
        self.has_stopped.set(true);
    }

    /// Reads a file's unwind tables now, so that the first hit in it does not wait for them.
    pub fn preload(&self, binary: &Arc<Binary>) {
        self.shared.preload(binary);
    }

    /// Has frames use the name by which a function was probed, of all its aliases.
    pub fn prefer(&self, binary: &Binary, address: u64, probed_name: &str) {
        self.namer
            .borrow_mut()
            .symbolizer
            .prefer(binary, address, probed_name);
    }

    /// The files that were mapped since the last call, each with a process that did so.
    pub fn newly_mapped(&self, is_wanted: bool) -> Vec<(u32, Arc<Binary>)> {
        if !is_wanted {
            self.shared.with_feed(MappingFeed::discard_newly_mapped);
            return Vec::new();
        }
        self.shared.with_feed(MappingFeed::take_newly_mapped)
    }

    /// The stack that has this id.
    pub fn resolve(&self, id: u64) -> Stack {
        let find = || lock(&self.shared.traces).get(id).cloned();
        let known = find().or_else(|| {
            let collector = self.collector.borrow();
            collector.as_ref()?.flush();
            if id & PROVISIONAL_STACK != 0 {
                collector.as_ref()?.finish(id);
            }
            find()
        });
        let stack = known.and_then(|known| self.named(&known));
        stack.unwrap_or_else(|| self.intern(Vec::new(), self.count_missing(id), Limit::DEFAULT))
    }

    /// Has an id of the caller's choice stand for a stack, for as long as a map holds it.
    pub fn lend(&self, id: u64, stack: &Stack) {
        lock(&self.shared.traces).insert(id, Trace::Named(stack.clone()));
    }

    /// Brings the next collection forward.
    pub fn note_release(&self) {
        self.has_released.set(true);
    }

    /// The frames at a file offset, from which one was taken if it is a return address.
    pub fn frames_in(&self, binary: &Arc<Binary>, offset: u64, role: Role) -> Vec<Frame> {
        let location = lock(&self.shared.modules).locate_in_file(binary, offset);
        self.frames_at(location.map(|it| it.with_role(role)))
            .unwrap_or_default()
    }

    pub fn intern(&self, frames: Vec<Frame>, ending: WalkEnd, limit: Limit) -> Stack {
        self.interner.borrow_mut().intern(frames, ending, limit)
    }

    /// The same stack under a lower limit, and perhaps with only one kind of frame.
    pub fn narrow(&self, stack: &Stack, request: Request) -> Stack {
        self.select(stack.frames().to_vec(), stack.ending(), request)
    }

    fn select(&self, mut frames: Vec<Frame>, ending: WalkEnd, request: Request) -> Stack {
        frames.retain(|it| weave::needs(request.only, it.kind()));
        self.intern(frames, ending, request.limit)
    }

    /// While one is set, `kstack` asks it instead of the event.
    pub fn set_guest_sample(&self, sample: Option<GuestSample>) {
        self.guest_sample.replace(sample);
    }

    pub fn guest_sample(&self) -> Option<GuestSample> {
        self.guest_sample.borrow().clone()
    }

    pub fn kernel_name(&self, address: u64) -> Option<String> {
        self.kernel.borrow().name(address)
    }

    /// The function or variable that a process had at an address, at a time not long ago,
    /// or else when it last had something there.
    pub fn user_name(&self, pid: u32, nsecs: Option<u64>, address: u64) -> Option<String> {
        if nsecs.is_none() {
            self.start(Scope::Family(pid)).ok()?;
        }
        let horizon = nsecs.unwrap_or_else(|| self.shared.with_feed(MappingFeed::collect));
        self.flush();
        let mut processes = self.shared.processes_as_of(horizon);
        if let Some(process) = processes.find(pid) {
            process.confirm_copies(&self.binaries, &self.shared.feed, &[]);
        }
        let spaces: Vec<_> = match nsecs {
            Some(nsecs) => processes.since(pid, nsecs).collect(),
            None => processes.since(pid, 0).rev().collect(),
        };
        let existed = |mapping: &&Mapping| mapping.existed_at(nsecs.unwrap_or(u64::MAX));
        let mut holders =
            (spaces.iter()).filter_map(|it| Some((*it, it.mapping_at(address).filter(existed)?)));
        let Some((space, mapping)) = holders.next() else {
            let mappings = spaces.iter().flat_map(|it| it.mappings());
            return mappings
                .filter(existed)
                .find_map(|it| variable_near(it, address));
        };
        // A file's first segment is mapped over all of it, and nothing records that it is cut back.
        if let Some(variable) = variable_near(mapping, address) {
            return Some(variable);
        }
        let mut space = space.clone();
        space.perf_map_size = Some(u64::MAX);
        let location = lock(&self.shared.modules).locate(&space, mapping, address)?;
        drop(processes);
        let role = Role {
            interrupted: true,
            is_signal: false,
        };
        Some(
            self.frames_at([location.with_role(role)])?
                .last()?
                .name()
                .into(),
        )
    }

    pub fn losses(&self) -> Vec<Loss> {
        let runtime = self.runtime.if_loaded();
        let lost = runtime.map_or(0, |it| it.fixed_count(FixedCounter::LostStacks));
        let causes = [
            (
                LossKind::LostStacks,
                lost + self.forgotten.get(),
                "stacks were lost, because they came faster than they could be read",
            ),
            (
                LossKind::MissedCodeChanges,
                self.shared.unnoticed_changes.load(Ordering::Relaxed),
                "times, the kernel may have missed that code was replaced; some frames may be misnamed",
            ),
            (
                LossKind::LostMappings,
                self.overflows(),
                "times, records of mapped files were lost; some stacks are incomplete",
            ),
        ];
        let limits = self.binaries.budget().losses().into_iter();
        (causes.into_iter())
            .filter_map(|(kind, count, what)| Loss::counted(kind, count, format!("{count} {what}")))
            .chain(limits.map(|line| Loss::new(LossKind::LimitReached, line)))
            .collect()
    }

    fn overflows(&self) -> u64 {
        self.overflows
            .get()
            .max(self.shared.with_feed(|feed| feed.overflows()))
    }

    pub(super) fn flush(&self) {
        self.collector.borrow().as_ref().map(Collector::flush);
    }

    pub(super) fn module(&self, location: FrameWord) -> Option<Module> {
        lock(&self.shared.modules).of(location).cloned()
    }

    fn frames_at(&self, locations: impl IntoIterator<Item = FrameWord>) -> Option<Vec<Frame>> {
        let locations = Vec::from_iter(locations);
        let stack = (self.namer.borrow_mut()).stack(&locations, |it| self.module(it))?;
        Some(stack.into_iter().flat_map(|it| it.frames).collect())
    }

    pub(super) fn user_stack(&self, trace: &UserTrace) -> Option<Stack> {
        let (words, request) = (lock(&self.shared.traces).words(trace)?, trace.request);
        let (mut namer, mut codes) = (self.namer.borrow_mut(), words.codes.iter());
        let physical = namer.stack(&Vec::from_iter(words.physical()), |it| self.module(it))?;
        let name = |word| namer.python_frame(word, codes.next()?.as_ref()?);
        let mut python = Interpreted::read(&words.all, name);
        let mut outcome = Ok(());
        if request.mode == Mode::Auto && weave::needs(request.only, FrameKind::Python) {
            outcome = python.place(&physical, trace.ending, request.limit.frames());
        }
        if request.mode == Mode::Auto && weave::needs(request.only, FrameKind::Java) {
            outcome = outcome.and(weave::check_generated(&physical));
        }
        match outcome {
            Err((WalkEnd::RuntimeCorrupt, _)) => self.notices.warn(CORRUPT_PYTHON),
            Err((_, Some(file))) => _ = file.refusal().inspect(|it| self.notices.warn(*it)),
            _ => {}
        }
        let ending = outcome.map_or_else(|gap| gap.0, |()| trace.ending);
        Some(self.select(python.weave(&physical), ending, request))
    }

    fn named(&self, known: &Known) -> Option<Stack> {
        if let Some(stack) = known.named.get() {
            return Some(stack.clone());
        }
        let stack = match &known.trace {
            Trace::User(trace) => self.user_stack(trace)?,
            Trace::Kernel(trace) => {
                let (frames, ending) = self.kernel.borrow_mut().frames(trace);
                self.intern(frames, ending, trace.limit)
            }
            Trace::Named(stack) => stack.clone(),
        };
        // There may be room by the next time.
        if stack.reason() != WalkEnd::OverBudget.reason() {
            known.named.get_or_init(|| stack.clone());
        }
        Some(stack)
    }

    /// Counts an id that is not known, and says why it is not.
    fn count_missing(&self, id: u64) -> WalkEnd {
        if id == LOST_STACK {
            return WalkEnd::Lost;
        }
        if lock(&self.shared.traces).has_overflowed {
            self.binaries.budget().refuse(Resource::Stacks);
            return WalkEnd::OverBudget;
        }
        self.forgotten.update(|count| count + 1);
        WalkEnd::Lost
    }
}

/// Only code is followed, but a file's data lies at a fixed distance from its code.
fn variable_near(mapping: &Mapping, address: u64) -> Option<String> {
    let Backing::File(binary) = mapping.backing() else {
        return None;
    };
    let offsets = mapping.offset_of(mapping.range.start)..mapping.offset_of(mapping.range.end);
    let mut segments = binary.segments().iter();
    let code = segments.find(|it| it.executable && offsets.contains(&it.offset))?;
    let in_file = code
        .address
        .wrapping_add(mapping.offset_of(address).wrapping_sub(code.offset));
    binary
        .segments()
        .iter()
        .find(|it| in_file.wrapping_sub(it.address) < it.memory_size)?;
    Some(Symbolizer::variable(&binary, in_file)?.0)
}
