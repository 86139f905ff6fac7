//! Language runtimes, whose frames a stack shows among the native ones.
//!
//! Each has a folder here and one under `probes/abi/bpf`. It is found by a file that a process
//! maps (`RuntimeFile`), walked in that process (`Instance`), and names its frames (`FrameNames`).

pub(crate) mod cpython;
mod hotspot;
mod registry;

use std::sync::{Arc, OnceLock};

use tracelua_probes::abi;

pub(crate) use registry::{Instances, Languages};

use crate::binary::Binary;
use crate::budget::Budget;
use crate::unwind::{ManagedFrame, Registers};

type Detector = fn(&Arc<Binary>) -> Option<Arc<dyn RuntimeFile>>;

const DETECTORS: [Detector; 2] = [cpython::detect, hotspot::detect];

/// What kind of code a frame is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FrameKind {
    /// Machine code from a file.
    #[default]
    Native,
    /// The kernel's code.
    Kernel,
    /// Code that the process has generated, other than a Java method.
    Jit,
    /// A Python function.
    Python,
    /// A Java method, interpreted or compiled.
    Java,
}

impl FrameKind {
    /// As scripts and JSON have it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Kernel => "kernel",
            Self::Jit => "jit",
            Self::Python => "python",
            Self::Java => "java",
        }
    }
}

/// A frame as a runtime names it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct SourceFrame {
    pub kind: FrameKind,
    pub name: Arc<str>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    pub inlined: bool,
    pub approximate: bool,
}

/// What a native frame in a runtime's own file says about the runtime's frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Evidence {
    None,
    /// It is the interpreter's loop, so some come just before it.
    Interprets,
    /// It may be that loop.
    MayInterpret,
    /// Generated code that it calls leads to some.
    EntersGeneratedCode,
}

/// A file that holds a runtime. It must not hold the `Binary`.
pub(crate) trait RuntimeFile: Send + Sync {
    fn kind(&self) -> FrameKind;

    /// Why its frames cannot be read, as a warning.
    fn refusal(&self) -> Option<&str>;

    fn evidence_at(&self, binary: &Arc<Binary>, address: u64) -> Evidence;

    /// Reads nothing yet: the runtime may not have started.
    fn attach(self: Arc<Self>, loaded: &Loaded) -> Option<Arc<dyn Instance>>;
}

/// Where a process has a runtime's file.
pub(crate) struct Loaded {
    pub pid: u32,
    /// What was added to the file's addresses.
    pub bias: u64,
    /// Never given twice.
    pub serial: u32,
    pub budget: Arc<Budget>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Readiness {
    Starting,
    /// Its description has just changed.
    Started,
    Settled,
}

/// A runtime in one process, and in those that it forks.
pub(crate) trait Instance: Send + Sync {
    /// Fills in what the kernel needs to walk it.
    fn describe(&self, description: &mut abi::Languages);

    /// Reads what it can only once the runtime has started.
    fn prepare(&self) -> Readiness {
        Readiness::Settled
    }

    /// The names of the code that it generates, if it does. They are needed while it lives.
    fn generated_names(&self) -> Option<(Arc<dyn FrameNames>, &Arc<()>)> {
        None
    }

    /// Walks that code in a snapshot from this time. Its locations count from `first_location`.
    fn walker(&self, _first_location: u64, _nsecs: u64) -> Option<Box<dyn Walker + '_>> {
        None
    }
}

/// The frame in hand in a snapshot.
pub(crate) struct Stopped<'a> {
    pub registers: Registers,
    /// If the frame was interrupted, what the snapshot has of its code, which may be nothing.
    pub instructions: Option<&'a [u8]>,
    pub stack: &'a dyn Fn(u64) -> Option<u64>,
}

pub(crate) trait Walker {
    /// `None` if the frame is not the runtime's.
    fn leave(&mut self, frame: &Stopped) -> Option<ManagedFrame>;

    /// What the kernel needs to walk the same frames by itself.
    fn take_places(&mut self) -> Vec<abi::JavaPlace>;
}

pub(crate) trait FrameNames: Send + Sync {
    /// Innermost first.
    fn frames_at(&self, offset: u64) -> Vec<SourceFrame>;
}

/// The runtime that a file holds, if any. A file is searched once.
pub(crate) fn runtime_in(binary: &Arc<Binary>) -> Option<Arc<dyn RuntimeFile>> {
    let found = binary.cached::<OnceLock<Option<Arc<dyn RuntimeFile>>>>();
    let detect = || DETECTORS.iter().find_map(|detect| detect(binary));
    found.get_or_init(detect).clone()
}

/// Whether a file of this name is worth opening before it shows in a stack.
pub(crate) fn may_be_runtime(name: &str) -> bool {
    name.contains("python") || name.starts_with("libjvm")
}
