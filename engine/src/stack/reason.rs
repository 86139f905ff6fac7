//! Why a stack is incomplete, for hosts to match on.

use crate::unwind::WalkEnd;

/// Why a stack is not complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StackReason {
    /// It has more frames than the limit of `ustack` or `kstack`.
    FrameLimit,
    /// It has more frames than `kernel.perf_event_max_stack`.
    KernelFrameLimit,
    /// The last frame's code has no unwind tables.
    NoUnwindTables,
    /// The last frame's unwind tables could not be evaluated.
    BadUnwindTables,
    /// The last frame keeps no frame pointer, or is JIT code that cannot be shown to keep one.
    NoFramePointer,
    /// Code that may keep no frame pointer could hide a frame.
    MayHaveSkippedFrame,
    /// The stack's memory could not be read.
    UnreadableMemory,
    /// The last frame's file could not be read.
    UnreadableFile,
    /// The next frame is not further up the stack.
    NotAscending,
    /// The last frame's caller is on another stack.
    SwitchedStacks,
    /// The next address is not in any known code.
    UnknownCode,
    /// The code is of a kind that cannot be unwound, such as 32-bit code.
    UnsupportedCode,
    /// The stack was lost on its way from the kernel.
    Lost,
    /// The tracer's memory for stacks was used up.
    OverBudget,
    /// Its Python or Java frames could not all be read.
    UnreadableRuntime,
    /// Its Python frames are corrupt.
    CorruptRuntime,
    /// The process has a version of Python or Java that is not supported.
    UnsupportedRuntime,
    /// `threads()` could neither read the thread at rest nor sample it.
    RestlessThread,
}

impl StackReason {
    /// `WalkEnd` holds the kernel's codes, which may change with any release.
    pub(super) fn of(end: WalkEnd) -> Option<Self> {
        Some(match end {
            WalkEnd::Complete => return None,
            WalkEnd::Limit => Self::FrameLimit,
            WalkEnd::KernelLimit => Self::KernelFrameLimit,
            WalkEnd::NoTables => Self::NoUnwindTables,
            WalkEnd::BadTables => Self::BadUnwindTables,
            WalkEnd::NoFramePointer | WalkEnd::UnprovenFrame => Self::NoFramePointer,
            WalkEnd::MayHaveSkipped => Self::MayHaveSkippedFrame,
            WalkEnd::Unreadable => Self::UnreadableMemory,
            WalkEnd::FileGone => Self::UnreadableFile,
            WalkEnd::NotAscending => Self::NotAscending,
            WalkEnd::SwitchedStacks => Self::SwitchedStacks,
            WalkEnd::NotCode => Self::UnknownCode,
            WalkEnd::Unsupported => Self::UnsupportedCode,
            WalkEnd::Lost => Self::Lost,
            WalkEnd::OverBudget => Self::OverBudget,
            WalkEnd::RuntimeUnreadable => Self::UnreadableRuntime,
            WalkEnd::RuntimeCorrupt => Self::CorruptRuntime,
            WalkEnd::RuntimeUnknown => Self::UnsupportedRuntime,
            WalkEnd::Restless => Self::RestlessThread,
        })
    }
}
