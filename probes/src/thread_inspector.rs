//! Looks at threads without stopping them, with `bpf/threads.h`.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable, bytes_of};
use libbpf_sys as bpf;

use crate::abi::{MAX_HIJACKS, MapName, ProgramName, StackSnapshot, ThreadFacts};
use crate::sys::perf::{self, Event, Place};
use crate::{Error, Program, Rate, Result, Runtime, features, sys};

/// Nanoseconds of a thread's CPU time. One that runs for less is caught as it leaves the CPU.
const TICK: u64 = 1_000_000;

pub struct ThreadInspector {
    runtime: Arc<Runtime>,
    looker: Program,
    /// It holds the whole unwinder, and so is slow to load.
    catcher: OnceCell<Program>,
}

/// A thread from outside. While it is on a CPU, only the facts mean anything.
pub struct Look {
    pub facts: ThreadFacts,
    /// Has its registers, its generation, the start of its stack, the trampoline and the time.
    pub snapshot: StackSnapshot,
    pub hijacks: Vec<[u64; 2]>,
    pub kernel_stack: Box<[u64]>,
}

/// While it lives, a thread takes its own stacks when it next runs.
pub struct Trap<'a> {
    runtime: &'a Runtime,
    tid: u32,
    events: Vec<OwnedFd>,
}

impl ThreadInspector {
    pub fn new(runtime: Arc<Runtime>) -> Result<Self> {
        Ok(Self {
            looker: runtime.load_support(ProgramName::LookAtThread)?,
            catcher: OnceCell::new(),
            runtime,
        })
    }

    /// `None` if the thread has gone.
    pub fn look(&self, tid: u32) -> Result<Option<Look>> {
        let mut record = Vec::with_capacity(4096);
        self.iterator(tid)
            .and_then(|mut it| it.read_to_end(&mut record))
            .map_err(|error| features::refusal("look at a thread", error))?;
        if record.is_empty() {
            return Ok(None);
        }
        let busy = || Error::Limit("cannot look at a thread: too many hits are under way".into());
        Look::parse(&record).map(Some).ok_or_else(busy)
    }

    fn iterator(&self, tid: u32) -> io::Result<File> {
        let mut which = bpf::bpf_iter_link_info::default();
        which.task.tid = tid;
        let options = bpf::bpf_link_create_opts {
            sz: size_of::<bpf::bpf_link_create_opts>() as _,
            iter_info: &raw mut which,
            iter_info_len: size_of_val(&which) as u32,
            ..Default::default()
        };
        let program = self.looker.as_fd().as_raw_fd();
        // SAFETY: `which` and `options` outlive the calls, each of which returns a new descriptor.
        unsafe {
            let link = sys::descriptor(bpf::bpf_link_create(
                program,
                0,
                bpf::BPF_TRACE_ITER,
                &options,
            ))?;
            sys::descriptor(bpf::bpf_iter_create(link.as_raw_fd())).map(File::from)
        }
    }

    /// At most `WANTED_THREADS` can be set at once. The user stack is as `tl_ustack` takes it.
    pub fn trap(&self, tid: u32, request: u32, limit: u32) -> Result<Trap<'_>> {
        let catcher = match self.catcher.get() {
            Some(catcher) => catcher,
            None => {
                let loaded = self.runtime.load_support(ProgramName::CatchThread)?;
                self.catcher.get_or_init(|| loaded)
            }
        };
        let wanted = ThreadFacts {
            ustack: request.into(),
            kstack: limit.into(),
            ..ThreadFacts::zeroed()
        };
        (self.runtime.map(MapName::WantedThreads))
            .update(bytes_of(&tid), bytes_of(&wanted))
            .map_err(|error| Error::system("sample a thread", error))?;
        let mut trap = Trap {
            runtime: &self.runtime,
            tid,
            events: Vec::new(),
        };
        for (kind, period) in [
            (bpf::PERF_COUNT_SW_CPU_CLOCK, TICK),
            (bpf::PERF_COUNT_SW_CONTEXT_SWITCHES, 1),
        ] {
            let event =
                Event::new(bpf::PERF_TYPE_SOFTWARE, kind.into()).sampled(Rate::Period(period));
            let started = event.open(Place::Thread(tid)).and_then(|event| {
                perf::set_program(&event, catcher.as_fd())?;
                perf::enable(&event).map(|()| event)
            });
            match started {
                Ok(event) => trap.events.push(event),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
                Err(error) => return Err(features::refusal("sample a thread", error)),
            }
        }
        Ok(trap)
    }
}

impl Look {
    fn parse(mut record: &[u8]) -> Option<Self> {
        fn take<T: Pod>(record: &mut &[u8]) -> Option<T> {
            record
                .split_off(..size_of::<T>())
                .map(bytemuck::pod_read_unaligned)
        }
        let facts = take(&mut record)?;
        let snapshot: StackSnapshot = take(&mut record)?;
        let hijacks: Option<Vec<_>> = (0..MAX_HIJACKS).map(|_| take(&mut record)).collect();
        let mut hijacks = hijacks?;
        hijacks.truncate(snapshot.hijack_count as usize);
        let kernel_stack = std::iter::from_fn(|| take::<u64>(&mut record)).collect();
        Some(Self {
            facts,
            snapshot,
            hijacks,
            kernel_stack,
        })
    }

    /// Whether the thread has been off its CPU ever since an earlier look.
    pub fn has_rested_since(&self, earlier: &ThreadFacts) -> bool {
        let now = &self.facts;
        now.is_on_cpu == 0
            && earlier.is_on_cpu == 0
            && (now.switches, now.start_time) == (earlier.switches, earlier.start_time)
    }
}

impl Trap<'_> {
    /// The thread's facts with the ids of its stacks, once it has run.
    pub fn caught(&self) -> Option<ThreadFacts> {
        let read = || {
            let bytes = self
                .runtime
                .map(MapName::WantedThreads)
                .lookup(bytes_of(&self.tid))?;
            bytemuck::try_pod_read_unaligned::<ThreadFacts>(&bytes).ok()
        };
        // The first copy may have been made while the entry was being filled.
        read().filter(|it| it.is_filled != 0).and_then(|_| read())
    }
}

impl Drop for Trap<'_> {
    fn drop(&mut self) {
        self.events.clear();
        self.runtime
            .map(MapName::WantedThreads)
            .delete(bytes_of(&self.tid));
    }
}
