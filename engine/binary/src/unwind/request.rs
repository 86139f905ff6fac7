//! What a script asks of a walk, and how a walk ends.

use tracelua_abi as abi;

/// What a walk may rely on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Mode {
    /// Unwind tables, then frame pointers where code is known to keep them.
    #[default]
    Auto = abi::MODE_AUTO as isize,
    Dwarf = abi::MODE_DWARF as isize,
    FramePointer = abi::MODE_FP as isize,
}

impl Mode {
    pub fn from_code(code: u32) -> Self {
        match code.into() {
            abi::MODE_DWARF => Self::Dwarf,
            abi::MODE_FP => Self::FramePointer,
            _ => Self::Auto,
        }
    }
}

/// The most frames that a stack may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Limit(u32);

impl Limit {
    pub const DEFAULT: Self = Self(0);
    pub const MAX: u32 = abi::MAX_STACK_LIMIT;

    pub fn new(frames: i64) -> Option<Self> {
        let frames = u32::try_from(frames).ok()?;
        (1..=Self::MAX).contains(&frames).then_some(Self(frames))
    }

    pub fn from_code(code: u32) -> Self {
        Self(code.min(Self::MAX))
    }

    pub fn code(self) -> u32 {
        self.0
    }

    pub fn frames(self) -> usize {
        match self {
            Self::DEFAULT => abi::DEFAULT_STACK_LIMIT,
            Self(frames) => frames as usize,
        }
    }
}

/// Why a walk stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WalkEnd {
    Complete = abi::ENDING_COMPLETE as isize,
    Limit = abi::ENDING_LIMIT as isize,
    NoTables = abi::ENDING_NO_TABLES as isize,
    NoFramePointer = abi::ENDING_NO_FRAME_POINTER as isize,
    Unreadable = abi::ENDING_UNREADABLE as isize,
    NotAscending = abi::ENDING_NOT_ASCENDING as isize,
    /// Followed a frame pointer through code that may keep none.
    MayHaveSkipped = abi::ENDING_MAY_HAVE_SKIPPED as isize,
    SwitchedStacks = abi::ENDING_SWITCHED_STACKS as isize,
    NotCode = abi::ENDING_NOT_CODE as isize,
    BadTables = abi::ENDING_BAD_TABLES as isize,
    FileGone = abi::ENDING_FILE_GONE as isize,
    Lost = abi::ENDING_LOST as isize,
    KernelLimit = abi::ENDING_KERNEL_LIMIT as isize,
    Unsupported = abi::ENDING_UNSUPPORTED as isize,
    OverBudget = abi::ENDING_OVER_BUDGET as isize,
    /// In JIT code, with no proof that the frame pointer is its own.
    UnprovenFrame = abi::ENDING_UNPROVEN_FRAME as isize,
    RuntimeUnreadable = abi::ENDING_RUNTIME_UNREADABLE as isize,
    RuntimeCorrupt = abi::ENDING_RUNTIME_CORRUPT as isize,
    RuntimeUnknown = abi::ENDING_RUNTIME_UNKNOWN as isize,
    Restless = abi::ENDING_RESTLESS as isize,
}

impl WalkEnd {
    pub const ALL: [Self; 20] = [
        Self::Complete,
        Self::Limit,
        Self::NoTables,
        Self::NoFramePointer,
        Self::Unreadable,
        Self::NotAscending,
        Self::MayHaveSkipped,
        Self::SwitchedStacks,
        Self::NotCode,
        Self::BadTables,
        Self::FileGone,
        Self::Lost,
        Self::KernelLimit,
        Self::Unsupported,
        Self::OverBudget,
        Self::UnprovenFrame,
        Self::RuntimeUnreadable,
        Self::RuntimeCorrupt,
        Self::RuntimeUnknown,
        Self::Restless,
    ];

    pub fn from_code(code: u32) -> Self {
        let found = Self::ALL.into_iter().find(|&it| it as u32 == code);
        found.unwrap_or(Self::Lost)
    }

    pub fn reason(self) -> Option<&'static str> {
        Some(match self {
            Self::Complete => return None,
            Self::Limit => "the stack has more frames than its limit",
            Self::NoTables => "the last frame's code has no unwind tables",
            Self::NoFramePointer => "the last frame keeps no frame pointer",
            Self::Unreadable => "the stack's memory could not be read",
            Self::NotAscending => "the next frame is not further up the stack",
            Self::MayHaveSkipped => "code that may keep no frame pointer could hide a frame",
            Self::SwitchedStacks => "the last frame's caller is on another stack",
            Self::NotCode => "the next address is not in any known code",
            Self::BadTables => "the last frame's unwind tables could not be evaluated",
            Self::FileGone => "the last frame's file could not be read",
            Self::Lost => "the stack was lost on its way from the kernel",
            Self::KernelLimit => "the stack has more frames than kernel.perf_event_max_stack",
            Self::Unsupported => "32-bit code cannot be unwound",
            Self::OverBudget => "the tracer's memory for stacks was used up",
            Self::UnprovenFrame => "the last frame is JIT code that may keep no frame pointer",
            Self::RuntimeUnreadable => "its Python or Java frames could not all be read",
            Self::RuntimeCorrupt => "its Python frames are corrupt",
            Self::RuntimeUnknown => "this version of Python or Java is not supported",
            Self::Restless => "the thread kept running, and could not be sampled",
        })
    }
}
