//! The stacks of threads as they are now.
//!
//! A thread that is off its CPU is walked from outside, and the walk counts only if the thread has
//! not run meanwhile. Any other is made to walk itself, as at a sampler's tick.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use tracelua_probes::abi::{self, PythonNote, StackSnapshot, ThreadFacts};
use tracelua_probes::thread_inspector::{Look, ThreadInspector};
use tracelua_probes::{Scope, mappings, tasks};

use super::backlog::Job;
use super::finisher::Finisher;
use super::pieces::StackCopy;
use super::trace::{KernelTrace, UserTrace, Words};
use super::{Request, Stack, Stacks, goroutine, weave};
use crate::error::{Error, Result};
use crate::language::cpython::{Step, ThreadStates};
use crate::language::{FrameKind, Instances};
use crate::live_memory::LiveMemory;
use crate::space::FrameWord;
use crate::unwind::{Arch, Limit, Mode, Registers, WalkEnd};

/// The first walk in a file reads its tables, which gives the thread time to move.
const TRIES_FROM_OUTSIDE: usize = 2;
const POLL_PERIOD: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Thread {
    pub tid: u32,
    pub facts: ThreadFacts,
    pub ustack: Stack,
    pub kstack: Stack,
}

enum Attempt {
    Found(Thread),
    Gone,
    Moving(ThreadFacts),
}

/// The search of one process.
struct Survey<'a> {
    stacks: &'a Stacks,
    inspector: &'a ThreadInspector,
    /// It publishes nothing: the kernel may never walk these frames.
    finisher: Finisher,
    request: Request,
    pid: u32,
    /// With the start of the stack of the program that it was opened for.
    memory: Option<(u64, Arc<File>)>,
    python: ThreadStates,
}

impl Stacks {
    /// The threads of some of a target's processes, oldest first.
    pub fn threads(
        &self,
        target: Scope,
        pids: &[u32],
        request: Request,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Vec<Thread>> {
        self.start_walking(target)?;
        if self.collector.borrow().is_none() {
            return Err(Error::script("threads: the run has ended"));
        }
        let inspector = match self.inspector.get() {
            Some(inspector) => inspector,
            None => {
                let loaded = ThreadInspector::new(self.runtime.get()?)?;
                self.inspector.get_or_init(|| loaded)
            }
        };
        let mut threads = Vec::new();
        for &pid in pids {
            let mut survey = Survey {
                stacks: self,
                inspector,
                finisher: Finisher::new(self.shared.clone()),
                request,
                pid,
                memory: None,
                python: ThreadStates::default(),
            };
            for tids in tasks::threads(pid).chunks(abi::WANTED_THREADS) {
                if is_cancelled() {
                    return Err(Error::script("threads: interrupted"));
                }
                survey.add(tids, &mut threads)?;
            }
        }
        threads.sort_by_key(|it| (it.facts.start_time, it.tid));
        Ok(threads)
    }
}

impl Survey<'_> {
    fn add(&mut self, tids: &[u32], threads: &mut Vec<Thread>) -> Result<()> {
        let mut moving = tids.to_vec();
        for _ in 0..TRIES_FROM_OUTSIDE {
            for tid in std::mem::take(&mut moving) {
                match self.try_from_outside(tid)? {
                    Attempt::Found(thread) => threads.push(thread),
                    Attempt::Gone => {}
                    Attempt::Moving(_) => moving.push(tid),
                }
            }
        }
        self.sample(&moving, threads)
    }

    /// A thread may come to rest before its trap is set, so the other way is still tried.
    fn sample(&mut self, tids: &[u32], threads: &mut Vec<Thread>) -> Result<()> {
        let (stacks, inspector, request) = (self.stacks, self.inspector, self.request);
        let set = |&tid| {
            Ok((
                tid,
                inspector.trap(tid, request.code(), request.limit.code())?,
            ))
        };
        let mut traps = tids.iter().map(set).collect::<Result<Vec<_>>>()?;
        let start = Instant::now();
        while !traps.is_empty() {
            std::thread::sleep(POLL_PERIOD);
            let is_late = start.elapsed() > PATIENCE;
            for (tid, trap) in std::mem::take(&mut traps) {
                let attempt = match trap.caught() {
                    Some(facts) => {
                        drop(trap);
                        let [ustack, kstack] =
                            [facts.ustack, facts.kstack].map(|id| stacks.resolve(id));
                        threads.push(Thread {
                            tid,
                            facts,
                            ustack,
                            kstack,
                        });
                        continue;
                    }
                    None => self.try_from_outside(tid)?,
                };
                match attempt {
                    Attempt::Found(thread) => threads.push(thread),
                    Attempt::Gone => {}
                    Attempt::Moving(facts) if is_late => {
                        let [ustack, kstack] = [WalkEnd::Restless; 2].map(|it| self.empty(it));
                        threads.push(Thread {
                            tid,
                            facts,
                            ustack,
                            kstack,
                        });
                    }
                    Attempt::Moving(_) => traps.push((tid, trap)),
                }
            }
        }
        Ok(())
    }

    fn try_from_outside(&mut self, tid: u32) -> Result<Attempt> {
        let Some(look) = self
            .inspector
            .look(tid)?
            .filter(|it| it.facts.pid == self.pid)
        else {
            return Ok(Attempt::Gone);
        };
        let facts = look.facts;
        if facts.is_on_cpu != 0 {
            return Ok(Attempt::Moving(facts));
        }
        let trace = (facts.ending == abi::ENDING_NOT_YET).then(|| self.walk(&look));
        match self.inspector.look(tid)? {
            None => return Ok(Attempt::Gone),
            Some(later) if !later.has_rested_since(&facts) => {
                return Ok(Attempt::Moving(later.facts));
            }
            Some(_) => {}
        }
        let ustack = match trace {
            Some(trace) => {
                (self.stacks.user_stack(&trace)).unwrap_or_else(|| self.empty(WalkEnd::Lost))
            }
            None => self.empty(WalkEnd::from_code(facts.ending)),
        };
        let has_stack = facts.state & abi::STATE_EXITED == 0;
        let is_unread = has_stack && look.kernel_stack.is_empty();
        let (frames, ending) = self.stacks.kernel.borrow_mut().frames(&KernelTrace {
            addresses: look.kernel_stack,
            origin: abi::ORIGIN_KERNEL_ARGUMENTS,
            link_register: 0,
            limit: Limit::DEFAULT,
        });
        let ending = if is_unread {
            WalkEnd::Unreadable
        } else {
            ending
        };
        let kstack = self.stacks.intern(frames, ending, Limit::DEFAULT);
        Ok(Attempt::Found(Thread {
            tid,
            facts,
            ustack,
            kstack,
        }))
    }

    fn empty(&self, ending: WalkEnd) -> Stack {
        self.stacks.intern(Vec::new(), ending, Limit::DEFAULT)
    }

    fn walk(&mut self, look: &Look) -> UserTrace {
        let (seen, thread_pointer) = (&look.snapshot, look.facts.thread_pointer);
        let mut memory = self.memory_of_program(seen.start_stack);
        let mut snapshot = StackSnapshot {
            nsecs: seen.nsecs,
            generation: seen.generation,
            start_stack: seen.start_stack,
            regs: seen.regs,
            trampoline: seen.trampoline,
            pid: self.pid,
            request: self.request.code(),
            limit: self.request.limit.code(),
            goroutine: goroutine::find(&mut memory, seen, thread_pointer),
            ..StackSnapshot::zeroed()
        };
        let ip = Registers::from_pt_regs(Arch::HOST, &seen.regs).ip;
        let code = (0..snapshot.code.len() as u64).map_while(|at| memory.member::<u8>(ip, at));
        for (place, byte) in snapshot.code.iter_mut().zip(code) {
            *place = byte;
            snapshot.code_size += 1;
        }
        let shared = &self.stacks.shared;
        self.stacks.flush();
        let mut space = shared.space_of(&snapshot, &[]);
        space.perf_map_size = Some(u64::MAX);
        let languages = shared.with_feed(|feed| feed.languages.of(self.pid));
        let python = self.python_words(&mut memory, &languages, thread_pointer);
        self.finisher.trace(Job {
            snapshot,
            hijacks: look.hijacks.clone(),
            stack: StackCopy::on_demand(memory),
            space,
            languages,
            python,
        })
    }

    /// The file is opened again after an exec.
    fn memory_of_program(&mut self, start_stack: u64) -> LiveMemory {
        if self.memory.as_ref().is_none_or(|it| it.0 != start_stack) {
            self.memory = mappings::memory_of(self.pid).map(|it| (start_stack, it.into()));
            self.python = ThreadStates::default();
        }
        LiveMemory::new(self.memory.as_ref().map(|it| it.1.clone()))
    }

    /// Those that the kernel would send ahead of a snapshot.
    fn python_words(
        &mut self,
        memory: &mut LiveMemory,
        languages: &Instances,
        thread_pointer: u64,
    ) -> Words {
        let (mut words, mut found) = (Words::default(), abi::Languages::zeroed());
        languages.iter().for_each(|(_, it)| it.describe(&mut found));
        let Request { mode, only, limit } = self.request;
        if found.python.interpreters == 0
            || mode != Mode::Auto
            || !weave::needs(only, FrameKind::Python)
        {
            return words;
        }
        // One more shows that the stack was cut.
        for step in (self.python).walk(memory, &found.python, thread_pointer, limit.frames() + 1) {
            words.all.push(match step {
                Step::Frame(code, position) => {
                    let word = FrameWord(abi::PYTHON_WORD | (code.id + position));
                    words.codes.push(Some(code));
                    word
                }
                Step::Marker(address) => {
                    let note = FrameWord::of_note(PythonNote::Marker);
                    FrameWord(note.0 | address << abi::PYTHON_MARKER_SHIFT)
                }
                Step::Note(note) => FrameWord::of_note(note),
            });
        }
        words
    }
}
