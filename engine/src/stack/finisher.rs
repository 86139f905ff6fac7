//! Walks the stacks that the kernel could not.

mod jit_rules;

use std::sync::{Arc, Mutex};

use tracelua_probes::abi::{Goroutine, StackSnapshot};

use self::jit_rules::{JitRules, LiveCode};
use super::backlog::Job;
use super::collector::Shared;
use super::publisher::Publisher;
use super::trace::{Trace, UserTrace, Words};
use super::{Request, lock, weave};
use crate::language::{Stopped, Walker, runtime_in};
use crate::space::{Backing, FrameWord, Module, Modules};
use crate::unwind::{
    self, Arch, CodeKind, JitPlace, ManagedFrame, Registers, Rule, StoppedThread, Walk, WalkEnd,
};

pub(super) struct Finisher {
    shared: Arc<Shared>,
    /// `None` while generations are not kept, so that the kernel must not trust any rule.
    pub publisher: Option<Publisher>,
    jit_rules: JitRules,
}

impl Finisher {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (publisher, jit_rules) = (None, JitRules::default());
        Self {
            shared,
            publisher,
            jit_rules,
        }
    }

    pub fn finish(&mut self, job: Job) {
        let id = job.snapshot.id;
        let trace = Trace::User(self.trace(job));
        lock(&self.shared.traces).insert(id, trace);
    }

    pub fn trace(&mut self, mut job: Job) -> UserTrace {
        let shared = &*self.shared.clone();
        shared.prepare(job.snapshot.pid, &job.languages);
        let mut walk = self.walk(&job);
        // No record tells of code that `mremap` has moved.
        if walk.ending == WalkEnd::NotCode
            && let Some(process) = lock(&shared.processes).owner(&job.space)
        {
            process.consult_proc(&shared.binaries, job.snapshot.generation);
            job.space = process.space.filling_gaps_of(&job.space);
            walk = self.walk(&job);
        }
        self.look_for_runtimes(&job, &walk);
        for (key, rule) in self.jit_rules.used.drain(..) {
            if let Some(publisher) = &mut self.publisher {
                publisher.jit_rule(key, rule);
            }
        }
        let mut thread = Copied::new(&job, &shared.modules, &mut self.jit_rules);
        let mut frames = Vec::with_capacity(walk.frames.len());
        for frame in &walk.frames {
            if let Some(location) = frame.location {
                frames.push((FrameWord(location), *frame));
                continue;
            }
            let Some((location, module)) = thread.locate(frame.address) else {
                break;
            };
            frames.push((location.with_role(frame.role), *frame));
            if let Some(publisher) = &mut self.publisher {
                publisher.rule(location.with_role(frame.role), module);
            }
        }
        drop(thread);
        if let Some(publisher) = &self.publisher
            && let Some(process) = lock(&shared.processes).owner(&job.space)
        {
            publisher.space(
                &mut process.published,
                &job,
                &mut lock(&shared.modules),
                &walk,
            );
        }
        let all = weave::merge(&job.python.all, frames.into_iter());
        UserTrace {
            inner: None,
            words: Words { all, ..job.python },
            ending: walk.ending,
            request: request_of(&job.snapshot),
        }
    }

    fn walk(&mut self, job: &Job) -> Walk {
        let mut thread = Copied::new(job, &self.shared.modules, &mut self.jit_rules);
        for (serial, instance) in job.languages.iter() {
            if let Some((names, lease)) = instance.generated_names()
                && let Some(first) = lock(thread.modules).locate_managed(serial, names, lease)
            {
                thread
                    .walkers
                    .extend(instance.walker(first.0, job.snapshot.nsecs));
            }
        }
        let (request, registers) = (request_of(&job.snapshot), thread.registers());
        let walk = unwind::walk(
            Arch::HOST,
            registers,
            &mut thread,
            request.mode,
            request.reach(),
        );
        if let Some(publisher) = &mut self.publisher {
            let places = thread.walkers.iter_mut().flat_map(|it| it.take_places());
            places.for_each(|place| publisher.java_place(&place));
        }
        walk
    }

    /// For those in files that were not opened when they were mapped.
    fn look_for_runtimes(&self, job: &Job, walk: &Walk) {
        let mut last = 0..0;
        for frame in &walk.frames {
            if !last.contains(&frame.address)
                && let Some(mapping) = job.space.mapping_at(frame.address)
            {
                last = mapping.range.clone();
                if let Some(Backing::File(binary)) = mapping.backing_if_open()
                    && runtime_in(binary).is_some()
                    && let Some(bias) = mapping.bias_of(binary)
                    && lock(&self.shared.processes).owner(&job.space).is_some()
                {
                    let pid = job.space.pid;
                    (self.shared)
                        .with_feed(|feed| feed.languages.note_file(pid, binary, bias, true));
                }
            }
        }
    }
}

fn request_of(snapshot: &StackSnapshot) -> Request {
    Request::from_codes(snapshot.request, snapshot.limit)
}

/// A thread as its snapshot has it.
struct Copied<'a> {
    job: &'a Job,
    modules: &'a Mutex<Modules>,
    jit_rules: &'a mut JitRules,
    live: LiveCode,
    walkers: Vec<Box<dyn Walker + 'a>>,
    /// The mapping of the last address, which is mostly that of the next: its start, size,
    /// first location and module.
    last: Option<(u64, u64, FrameWord, Module)>,
}

impl<'a> Copied<'a> {
    fn new(job: &'a Job, modules: &'a Mutex<Modules>, jit_rules: &'a mut JitRules) -> Self {
        let (live, last) = (LiveCode::new(job.space.pid), None);
        Self {
            job,
            modules,
            jit_rules,
            live,
            walkers: Vec::new(),
            last,
        }
    }

    fn registers(&self) -> Registers {
        Registers::from_pt_regs(Arch::HOST, &self.job.snapshot.regs)
    }

    fn locate(&mut self, address: u64) -> Option<(FrameWord, &Module)> {
        if !matches!(self.last, Some((start, size, ..)) if address.wrapping_sub(start) < size) {
            let (space, mut modules) = (&self.job.space, lock(self.modules));
            let mapping = space.mapping_at(address)?;
            let (start, end) = (mapping.range.start, mapping.range.end);
            let first = modules.locate(space, mapping, start)?;
            self.last = Some((start, end - start, first, modules.of(first)?.clone()));
        }
        let (start, _, first, module) = self.last.as_ref()?;
        Some((first.plus(address - start)?, module))
    }
}

impl StoppedThread for Copied<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        self.job.stack.word(address)
    }

    fn code(&mut self, address: u64) -> CodeKind {
        match self.locate(address) {
            Some((location, Module::File(tables))) => {
                let address = tables.binary().offset_to_address(location.offset());
                address.map_or(CodeKind::Unmapped, |address| {
                    CodeKind::File(tables.clone(), address)
                })
            }
            Some((_, Module::Gone(_))) => CodeKind::Gone,
            Some((_, Module::Generated { .. })) => CodeKind::Generated,
            Some((_, Module::Managed(_))) | None => CodeKind::Unmapped,
        }
    }

    fn instructions(&mut self, address: u64) -> Vec<u8> {
        let snapshot = &self.job.snapshot;
        let code = snapshot.code.get(..snapshot.code_size as usize);
        code.filter(|_| address == self.registers().ip)
            .unwrap_or_default()
            .to_vec()
    }

    fn generated_code(&mut self, address: u64, reach: u64) -> Option<(u64, Vec<u8>)> {
        let mapping = &self.job.space.mapping_at(address)?.range;
        let low = address.saturating_sub(reach).max(mapping.start);
        let high = address.saturating_add(reach).min(mapping.end);
        self.live.around(address, low, high)
    }

    fn known_rule(&mut self, place: JitPlace) -> Option<Rule> {
        self.jit_rules.get(self.live.key(place)?, place)
    }

    fn learn_rule(&mut self, place: JitPlace, rule: Rule) {
        if let Some(key) = self.live.key(place) {
            self.jit_rules.learn(key, place, rule);
        }
    }

    fn leave_managed(&mut self, registers: Registers, interrupted: bool) -> Option<ManagedFrame> {
        let (job, instructions) = (
            self.job,
            interrupted.then(|| self.instructions(registers.ip)),
        );
        let frame = Stopped {
            registers,
            instructions: instructions.as_deref(),
            stack: &|address| job.stack.word(address),
        };
        self.walkers.iter_mut().find_map(|it| it.leave(&frame))
    }

    fn goroutine(&self) -> Option<Goroutine> {
        Some(self.job.snapshot.goroutine).filter(|it| it.address != 0)
    }

    fn original_return_address(&mut self, address: u64, frame: u64) -> u64 {
        // The trampoline may lie above 48 bits, where signatures go.
        let bare = |address| Arch::HOST.without_signature(address);
        if bare(address) != bare(self.job.snapshot.trampoline) {
            return address;
        }
        let hijack = self.job.hijacks.iter().find(|[at, _]| *at == frame);
        hijack.map_or(address, |[_, original]| *original)
    }

    fn starts_after_return(&self) -> bool {
        self.job.snapshot.has_returned != 0
    }
}
