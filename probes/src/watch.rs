//! A place in memory to watch, which each process may have at another address, or not yet.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::Result;

pub type Locate = Box<dyn Fn(u32) -> Option<u64> + Send + Sync>;

/// Watches that are equal here share a debug register.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Watched {
    /// Tells the place, and the processes, from all others.
    pub identity: String,
    /// 1, 2, 4 or 8, and the address is a multiple of it.
    pub size: u8,
    pub includes_reads: bool,
}

/// One attachment of a watch.
pub(crate) trait Armer: Send + Sync {
    /// Gives the processes that it has added.
    fn arm_new_processes(&self) -> Result<Vec<u32>>;
}

pub struct Watch {
    pub watched: Watched,
    /// The address in a process, if that has the place now.
    locate: Locate,
    /// The target is still a copy of the tracer, whose addresses mean nothing.
    is_held: AtomicBool,
    was_armed: AtomicBool,
    armers: Mutex<Vec<Weak<dyn Armer>>>,
}

impl Watch {
    pub fn new(watched: Watched, is_held: bool, locate: Locate) -> Arc<Self> {
        Arc::new(Self {
            watched,
            locate,
            is_held: is_held.into(),
            was_armed: false.into(),
            armers: Mutex::default(),
        })
    }

    /// Arms it in the processes that have come by the place since the last call, and gives those.
    /// A command that was held must have started.
    pub fn spread(&self) -> Result<Vec<u32>> {
        self.is_held.store(false, Ordering::Relaxed);
        let armers = self.armers.lock().unwrap_or_else(PoisonError::into_inner);
        // An older attachment is on its way out.
        let newest = armers.iter().rev().find_map(Weak::upgrade);
        newest.map_or(Ok(Vec::new()), |it| it.arm_new_processes())
    }

    /// Whether any process has had the place, since it was attached.
    pub fn was_armed(&self) -> bool {
        self.was_armed.load(Ordering::Relaxed)
    }

    pub(crate) fn note_armed(&self) {
        self.was_armed.store(true, Ordering::Relaxed);
    }

    pub(crate) fn address_in(&self, pid: u32) -> Option<u64> {
        let is_held = self.is_held.load(Ordering::Relaxed);
        (!is_held).then(|| (self.locate)(pid)).flatten()
    }

    pub(crate) fn add_armer(&self, armer: Weak<dyn Armer>) {
        let mut armers = self.armers.lock().unwrap_or_else(PoisonError::into_inner);
        armers.retain(|it| it.strong_count() > 0);
        armers.push(armer);
    }
}

impl PartialEq for Watch {
    fn eq(&self, other: &Self) -> bool {
        self.watched == other.watched
    }
}

impl Eq for Watch {}

impl Hash for Watch {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.watched.hash(state);
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.watched.fmt(f)
    }
}
