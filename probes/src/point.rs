//! The places that a program can be attached to.

use std::fs::File;
use std::hash::{Hash, Hasher};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use crate::abi::ProgramName;
use crate::watch::Watch;

pub use tracelua_abi::FileId;

/// What the kernel puts in place of a probed instruction.
#[cfg(target_arch = "x86_64")]
pub(crate) const BREAKPOINT: [u8; 1] = [0xcc];
#[cfg(target_arch = "aarch64")]
pub(crate) const BREAKPOINT: [u8; 4] = 0xd420_00a0_u32.to_le_bytes();

pub(crate) const EXEC_CALLS: [u32; 2] = [libc::SYS_execve as u32, libc::SYS_execveat as u32];

/// Names a point to the BPF runtime. Never zero.
pub type SiteId = u32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Point {
    Uprobe {
        file: HeldFile,
        offset: u64,
        /// The file offset of a USDT semaphore, or zero.
        semaphore: u64,
        /// Fires at the return, through the kernel's trampoline.
        trampoline: bool,
    },
    Kprobe {
        module: Option<String>,
        symbol: String,
        offset: u64,
        /// Tells apart functions of one name. Unknown where the kernel hides its addresses.
        address: Option<u64>,
        returns: bool,
        mechanism: KprobeMechanism,
    },
    Tracepoint {
        category: String,
        name: String,
    },
    /// A tracepoint with the arguments that the kernel passes it, not the record made from them.
    RawTracepoint {
        /// Unknown without tracefs, and for one that has no record.
        category: Option<String>,
        name: String,
    },
    Syscall {
        number: u32,
        exit: bool,
    },
    Sampler {
        /// `type` and `config` of `perf_event_attr`.
        event: (u32, u64),
        rate: Rate,
    },
    Watchpoint(Arc<Watch>),
}

/// The ways to probe a kernel function, cheapest first. A point that is refused one gets the next.
/// A function's entry and return must ask for the same, or they cannot be paired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KprobeMechanism {
    /// Costs a program a function, and sees only the arguments that are in registers.
    Fentry,
    Multi,
    Kprobe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rate {
    Frequency(u64),
    Period(u64),
}

/// Points of one class can be attached together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    Uprobe,
    Kprobe,
    Tracepoint,
    Syscall,
    /// Perf events that interrupt a thread: samplers and watchpoints.
    Sampler,
}

impl Point {
    /// Whether this is the exit of a system call that clears the registers of its arguments.
    pub fn ends_an_exec(&self) -> bool {
        matches!(self, Self::Syscall { number, exit: true } if EXEC_CALLS.contains(number))
    }

    /// A uprobe's file and offset.
    pub fn in_file(&self) -> Option<(FileId, u64)> {
        match self {
            Self::Uprobe { file, offset, .. } => Some((file.identity, *offset)),
            _ => None,
        }
    }

    /// The same uprobe, at another offset of its file.
    pub fn moved_to(&self, to: u64) -> Self {
        let mut point = self.clone();
        if let Self::Uprobe { offset, .. } = &mut point {
            *offset = to;
        }
        point
    }

    pub fn class(&self) -> Class {
        match self {
            Self::Uprobe { .. } => Class::Uprobe,
            Self::Kprobe { .. } => Class::Kprobe,
            Self::Tracepoint { .. } | Self::RawTracepoint { .. } => Class::Tracepoint,
            Self::Syscall { .. } => Class::Syscall,
            Self::Sampler { .. } | Self::Watchpoint(_) => Class::Sampler,
        }
    }
}

/// An open file, so that a probe goes into the file that was read, whatever its path names by then.
#[derive(Clone, Debug)]
pub struct HeldFile {
    pub file: Arc<File>,
    /// For messages.
    pub path: Arc<str>,
    pub identity: FileId,
}

impl HeldFile {
    /// Then other files may be views of the same one, which is what the kernel probes.
    pub fn is_on_overlay(&self) -> bool {
        rustix::fs::fstatfs(&*self.file).is_ok_and(|it| it.f_type == libc::OVERLAYFS_SUPER_MAGIC)
    }

    /// A path that leads this process to the open file.
    pub(crate) fn link(&self) -> String {
        format!("/proc/self/fd/{}", self.file.as_raw_fd())
    }
}

impl PartialEq for HeldFile {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Eq for HeldFile {}

impl Hash for HeldFile {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity.hash(state);
    }
}

/// Which entry program of the runtime to load, and how.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flavour {
    /// With none, only maps are made.
    pub entry: Option<ProgramName>,
    /// Loads it as sleepable, so that reads of user memory fault pages in.
    pub sleepable: bool,
    /// It runs inside the kernel's locks, so it skips the hits that come inside another hit.
    pub is_in_locks: bool,
    /// It runs at the exits of system calls whose entries are recorded.
    pub notes_syscalls: bool,
    /// The kernel function of an fentry or fexit program.
    pub target: Option<String>,
    /// For the entry's own use, as `config.entry`.
    pub constants: [u64; 2],
}
