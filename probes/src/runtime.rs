//! One tracer's kernel state: the maps that all of its programs share.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::abi::{
    self, CELL_HAS_TARGET, CLAIM_TRIES, Config, Count, FIXED_COUNTERS, FixedCounter, MapName,
    ProgramName,
};
use crate::cgroup::Cgroup;
use crate::code::Action;
use crate::loader::Loader;
use crate::sys;
use crate::{Error, Flavour, Map, Program, Result, Settings, Shared, Update, program};

const WORDS_A_CLAIM: usize = size_of::<abi::Claim>() / 8;
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;
/// A program can sleep for ever on a page of a stuck file system.
const QUIESCE_PATIENCE: Duration = Duration::from_secs(10);

pub struct Runtime {
    settings: Settings,
    cpu_count: usize,
    cgroup: Option<Arc<Cgroup>>,
    loader: Loader,
    claims: Shared,
    cells: Shared,
    pub(crate) sites: Shared,
    pub(crate) stops: Shared,
    pub(crate) site_ids: Pool,
    cell_ids: Pool,
    counter_blocks: Pool,
    /// The claims that `quiesce` has given up on, each with its serial number.
    stuck: Mutex<HashSet<(usize, u64)>>,
}

impl Runtime {
    /// Unless `hears_host`, probes pass over the whole of this process. `cgroup` is the target, if
    /// that is one.
    pub fn new(
        settings: Settings,
        hears_host: bool,
        cgroup: Option<Arc<Cgroup>>,
    ) -> Result<Arc<Self>> {
        if settings.captures_libbpf_log {
            program::capture_log();
        }
        let cpus = libbpf_rs::num_possible_cpus()
            .map_err(|error| Error::Kernel(format!("cannot count the CPUs: {error}")))?;
        let namespace = std::fs::metadata("/proc/self/ns/pid").map(|file| file.ino());
        let config = Config {
            sleepable: 0,
            is_in_locks: 0,
            claim_count: 2 * (cpus as u32 - 1) + CLAIM_TRIES,
            tracer_pid: std::process::id(),
            tracer_tgid: std::process::id(),
            hears_host: hears_host.into(),
            pid_namespace: match namespace {
                Ok(INITIAL_PID_NAMESPACE) | Err(_) => 0,
                Ok(inode) => inode as u32,
            },
            notes_syscalls: 0,
            tai_offset: tai_offset(),
            cgroup: 0,
            cgroup_level: 0,
            entry: [0; 2],
        };
        let mut loader = Loader::new(config)?;
        if config.pid_namespace != 0 {
            loader.config.tracer_tgid = loader.load(&support(ProgramName::OwnTgid), &[])?.run()?;
        }
        if let Some(cgroup) = &cgroup {
            loader.config.cgroup_level = level_of(cgroup, &loader)?;
            loader.config.cgroup = cgroup.id;
        }
        let map = |name| loader.map(name).expect("the runtime declares it");
        let blocks = FIXED_COUNTERS / abi::COUNTS..map(MapName::Counters).max_entries();
        Ok(Arc::new(Self {
            claims: map(MapName::Claims).mmap()?,
            cells: map(MapName::Cells).mmap()?,
            sites: map(MapName::Sites).mmap()?,
            stops: map(MapName::Stops).mmap()?,
            site_ids: Pool::new(1..abi::MAX_SITES, "probe sites"),
            cell_ids: Pool::new(
                abi::FIXED_CELLS..map(MapName::Cells).max_entries(),
                "aggregations",
            ),
            counter_blocks: Pool::new(blocks, "probes, aggregations and maps"),
            stuck: Mutex::default(),
            loader,
            settings,
            cpu_count: cpus,
            cgroup,
        }))
    }

    /// The one that `Scope::Cgroup` means.
    pub fn cgroup(&self) -> Option<&Cgroup> {
        self.cgroup.as_deref()
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Programs see CPUs numbered below this.
    pub fn cpu_count(&self) -> usize {
        self.cpu_count
    }

    /// A map that the C runtime declares. `calls` is only there once a program that uses it is loaded.
    pub fn map(&self, name: MapName) -> &Map {
        self.loader.map(name).expect("the runtime has made it")
    }

    /// Loads an entry program that runs these actions.
    pub fn load(&self, flavour: &Flavour, actions: &[Action]) -> Result<Program> {
        self.loader.load(flavour, actions)
    }

    /// Loads a program of the runtime that runs no actions.
    pub fn load_support(&self, entry: ProgramName) -> Result<Program> {
        self.load(&support(entry), &[])
    }

    /// Returns once every action that was running at the call has ended, but for those that seem
    /// stuck. `stuck_actions` reports these.
    pub fn quiesce(&self) {
        std::sync::atomic::fence(Ordering::SeqCst);
        let claims = self.claims.words().iter().step_by(WORDS_A_CLAIM);
        let claims = claims
            .enumerate()
            .map(|(index, claim)| (index, claim, claim.load(Ordering::Acquire)));
        let running: Vec<_> = claims.filter(|(_, _, serial)| serial % 2 == 1).collect();
        let start = Instant::now();
        for (index, claim, serial) in running {
            while claim.load(Ordering::Acquire) == serial {
                match start.elapsed() {
                    waited if waited < Duration::from_micros(20) => std::hint::spin_loop(),
                    _ if self.stuck().contains(&(index, serial)) => break,
                    waited if waited > QUIESCE_PATIENCE => _ = self.stuck().insert((index, serial)),
                    _ => std::thread::sleep(Duration::from_micros(50)),
                }
            }
        }
    }

    /// A line for the user, if `quiesce` has ever given up.
    pub fn stuck_actions(&self) -> Option<String> {
        let count = self.stuck().len();
        (count > 0).then(|| {
            format!(
                "{count} hits were still in their actions after {QUIESCE_PATIENCE:?}, as when a page \
                 of the target cannot be read in; their updates may be late or missing"
            )
        })
    }

    fn stuck(&self) -> MutexGuard<'_, HashSet<(usize, u64)>> {
        self.stuck.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// From now on, costs and stray traps are noted for the target's family alone.
    pub fn set_has_target(&self) {
        self.cells.words()[CELL_HAS_TARGET as usize].store(1, Ordering::SeqCst);
    }

    /// Whether the kernel keeps the target's roll yet.
    pub fn has_target(&self) -> bool {
        self.cells.words()[CELL_HAS_TARGET as usize].load(Ordering::SeqCst) != 0
    }

    /// `abi::COUNTS` counters in a row, all zero.
    pub fn counter(self: &Arc<Self>) -> Result<Counter> {
        let block = self.counter_blocks.take()?;
        let counter = Counter {
            runtime: self.clone(),
            index: block * abi::COUNTS,
        };
        self.clear_stop(&counter);
        let map = self.map(MapName::Counters);
        map.update(&block.to_ne_bytes(), &vec![0; map.value_size()])
            .map_err(|error| Error::system("reset a kernel counter", error))?;
        Ok(counter)
    }

    pub fn fixed_count(&self, counter: FixedCounter) -> u64 {
        self.count(counter as u32)
    }

    fn count(&self, index: u32) -> u64 {
        let per_cpu = self
            .map(MapName::Counters)
            .lookup(&(index / abi::COUNTS).to_ne_bytes());
        let per_cpu = per_cpu.unwrap_or_default();
        per_cpu
            .chunks_exact(8)
            .skip((index % abi::COUNTS) as usize)
            .step_by(abi::COUNTS as usize)
            .map(bytemuck::pod_read_unaligned::<u64>)
            .fold(0, u64::wrapping_add)
    }

    /// A number, at first zero, that user space sets and programs read.
    pub fn cell(self: &Arc<Self>) -> Result<Cell> {
        let cell = Cell {
            index: self.cell_ids.take()?,
            runtime: self.clone(),
        };
        cell.set(0);
        Ok(cell)
    }

    /// Keeps this thread's hits from a host that traces itself, until the guard is dropped.
    pub fn mute_this_thread(self: &Arc<Self>) -> Muted {
        if self.loader.config.hears_host == 0 {
            return Muted(None);
        }
        let tid = sys::thread_id().to_ne_bytes();
        let is_outermost = self
            .map(MapName::Muted)
            .update_if(&tid, &[1], Update::IfAbsent)
            .is_ok();
        Muted(is_outermost.then(|| (self.clone(), tid)))
    }
}

/// The leap seconds that the kernel has been told of.
fn tai_offset() -> i32 {
    let [utc, tai] = [libc::CLOCK_REALTIME, libc::CLOCK_TAI].map(sys::read_clock);
    (tai.as_secs_f64() - utc.as_secs_f64()).round() as i32
}

/// How far a cgroup is below the machine's root.
fn level_of(cgroup: &Cgroup, loader: &Loader) -> Result<i64> {
    let program = loader.load(&support(ProgramName::CgroupLevel), &[])?;
    let descriptor = cgroup.directory.as_raw_fd() as u64;
    match sys::bpf::run(program.as_fd(), &mut [descriptor]) {
        Ok(level @ 0..) if !cgroup.is_removed() => Ok(level.into()),
        Ok(_) => Err(Error::Target("the target's cgroup has been removed".into())),
        Err(error) => Err(Error::system("look at the target's cgroup", error)),
    }
}

fn support(entry: ProgramName) -> Flavour {
    Flavour {
        entry: Some(entry),
        ..Flavour::default()
    }
}

#[must_use]
pub struct Muted(Option<(Arc<Runtime>, [u8; 4])>);

impl Drop for Muted {
    fn drop(&mut self) {
        if let Some((runtime, tid)) = &self.0 {
            runtime.map(MapName::Muted).delete(tid);
        }
    }
}

pub struct Counter {
    runtime: Arc<Runtime>,
    index: u32,
}

impl Counter {
    /// Of the first counter, for `tl_count`.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// The first counter.
    pub fn get(&self) -> u64 {
        self.at(0)
    }

    pub fn at(&self, offset: u32) -> u64 {
        self.runtime.count(self.index + offset)
    }

    pub fn of(&self, count: Count) -> u64 {
        self.at(count as u32)
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        self.runtime
            .counter_blocks
            .give_back(self.index / abi::COUNTS);
    }
}

pub struct Cell {
    runtime: Arc<Runtime>,
    index: u32,
}

impl Cell {
    /// For `tl_cell`.
    pub fn index(&self) -> u32 {
        self.index
    }

    pub fn get(&self) -> u64 {
        self.runtime.cells.words()[self.index as usize].load(Ordering::SeqCst)
    }

    pub fn set(&self, value: u64) {
        self.runtime.cells.words()[self.index as usize].store(value, Ordering::SeqCst);
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        self.runtime.cell_ids.give_back(self.index);
    }
}

/// Hands out ids, reusing them as late as it can, so that a straggling hit meets no new owner.
pub(crate) struct Pool {
    free: Mutex<(Range<u32>, VecDeque<u32>)>,
    capacity: usize,
    what: &'static str,
}

impl Pool {
    fn new(ids: Range<u32>, what: &'static str) -> Self {
        let capacity = ids.len();
        Self {
            free: Mutex::new((ids, VecDeque::new())),
            capacity,
            what,
        }
    }

    pub fn take(&self) -> Result<u32> {
        let (fresh, used) = &mut *self.free.lock().unwrap_or_else(PoisonError::into_inner);
        fresh.next().or_else(|| used.pop_front()).ok_or_else(|| {
            Error::Limit(format!(
                "too many {}: the limit is {}",
                self.what, self.capacity
            ))
        })
    }

    pub fn give_back(&self, id: u32) {
        let (_, used) = &mut *self.free.lock().unwrap_or_else(PoisonError::into_inner);
        used.push_back(id);
    }
}
