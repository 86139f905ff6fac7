//! The ways in which a run's results can fall short.

use std::fmt;

pub(crate) const STRINGS_WERE_CUT: &str =
    "strings were cut; str(address, max) reads more, but a path ends at 4,095 bytes";

/// What was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LossKind {
    /// Events never reached their action in Lua.
    LostEvents,
    /// Events were dropped because their reads passed the limit for one event.
    OversizedEvents,
    /// The kernel did not run the action for some hits.
    MissedHits,
    /// Returns could not be seen safely.
    UnseenReturns,
    /// 32-bit system calls were not traced.
    UntracedSyscalls,
    /// Strings were longer than `str` was asked to read.
    TruncatedStrings,
    /// Reads of memory failed, and gave nil.
    FailedReads,
    /// An aggregation or a map was full, and dropped updates.
    DroppedUpdates,
    /// Strings came faster than they could be read, and show as `[lost string]`.
    LostStrings,
    /// Stacks came faster than they could be read.
    LostStacks,
    /// Code may have been replaced unnoticed, so frames may be misnamed.
    MissedCodeChanges,
    /// Records of mapped files were lost, so stacks may be incomplete.
    LostMappings,
    /// One of [the tracer's limits](crate::Builder::limits), or that on open files, was reached.
    LimitReached,
    /// A probe was detached for passing [the limit on overhead](crate::Builder::max_overhead).
    DetachedForOverhead,
    /// The tracer gave up waiting for actions that slept in the kernel.
    StuckActions,
    /// An aggregation with `save=` could not be written, and was output instead.
    FailedSave,
    /// The results could not be read from the kernel.
    UnreadableResults,
    /// Actions asked for memory or stacks that the kernel had not captured, and got errors.
    UncapturedReads,
    /// Actions were cut short, because a loop passed the limit on iterations or on time.
    UnfinishedLoops,
    /// Profiles that were pushed did not reach their receiver, or it refused them.
    DroppedProfiles,
}

impl LossKind {
    /// Its name in snake case, as the C interface gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::LostEvents => "lost_events",
            Self::OversizedEvents => "oversized_events",
            Self::MissedHits => "missed_hits",
            Self::UnseenReturns => "unseen_returns",
            Self::UntracedSyscalls => "untraced_syscalls",
            Self::TruncatedStrings => "truncated_strings",
            Self::FailedReads => "failed_reads",
            Self::DroppedUpdates => "dropped_updates",
            Self::LostStrings => "lost_strings",
            Self::LostStacks => "lost_stacks",
            Self::MissedCodeChanges => "missed_code_changes",
            Self::LostMappings => "lost_mappings",
            Self::LimitReached => "limit_reached",
            Self::DetachedForOverhead => "detached_for_overhead",
            Self::StuckActions => "stuck_actions",
            Self::FailedSave => "failed_save",
            Self::UnreadableResults => "unreadable_results",
            Self::UncapturedReads => "uncaptured_reads",
            Self::UnfinishedLoops => "unfinished_loops",
            Self::DroppedProfiles => "dropped_profiles",
        }
    }
}

/// One way in which the results fall short. It displays as its line of
/// [`Summary::losses`](crate::Summary::losses).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    kind: LossKind,
    count: Option<u64>,
    probe: Option<u32>,
    message: String,
}

impl Loss {
    pub(crate) fn new(kind: LossKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            count: None,
            probe: None,
            message: message.to_string(),
        }
    }

    /// `None` if the count is zero.
    pub(crate) fn counted(kind: LossKind, count: u64, message: impl fmt::Display) -> Option<Self> {
        (count > 0).then(|| Self {
            count: Some(count),
            ..Self::new(kind, message)
        })
    }

    /// Blames a probe, and puts its label before the message.
    pub(crate) fn of_probe(self, number: u32, label: &str) -> Self {
        Self {
            probe: Some(number),
            message: format!("{label}: {}", self.message),
            ..self
        }
    }

    /// What was lost.
    pub fn kind(&self) -> LossKind {
        self.kind
    }

    /// How many were lost, for the kinds that are counted.
    pub fn count(&self) -> Option<u64> {
        self.count
    }

    /// The [number](crate::ProbeStats::number) of the probe, if the loss is known to be one probe's.
    pub fn probe(&self) -> Option<u32> {
        self.probe
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
