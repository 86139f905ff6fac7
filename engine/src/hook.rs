//! What a probe's spec resolves to.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use tracelua_probes::abi::UndoStep;
use tracelua_probes::{FileId, Point};

use crate::binary::Binary;
use crate::error::{Error, Result};
use crate::types::Function;

/// Everything that one spec names.
#[derive(Default)]
pub(crate) struct Resolved {
    pub hooks: Vec<Hook>,
    pub detours: Vec<Detour>,
    /// The files that hold the hooks.
    pub binaries: Vec<Arc<Binary>>,
    /// Shown as warnings: what will not fire, and why.
    pub warnings: Vec<String>,
    /// Shown by `--explain` only.
    pub notes: Vec<String>,
    /// The spec is a wildcard, so a point that the kernel refuses is skipped.
    pub best_effort: bool,
    /// A file that the target maps later may match too.
    pub open_ended: bool,
    pub unwinders: Unwinders,
}

impl Resolved {
    /// Leaves a note in place of the failure of an optional spec that matches nothing.
    pub fn pass_over(&mut self, error: Error, is_optional: bool) -> Result<()> {
        if !(is_optional && error.is_absence()) {
            return Err(error);
        }
        (self.notes).push(format!("an optional spec is passed over: {error}"));
        Ok(())
    }
}

/// What a target may have to end a call without a return.
#[derive(Clone, Copy, Default)]
pub(crate) struct Unwinders {
    /// Exceptions, panics or `longjmp`.
    pub of_calls: bool,
    /// `pthread_exit` or cancellation.
    pub of_threads: bool,
}

/// One thing to do at one point.
#[derive(Clone)]
pub(crate) struct Hook {
    pub point: Point,
    /// Zero runs the action. A return probe's hooks have the roles of `calls.h`, and the
    /// roles of several hooks at one point are or-ed.
    pub roles: u16,
    /// Further facts for `calls.h`. Of several hooks at one point, the first non-zero value wins.
    pub call: [i64; 2],
    /// Whether the function's parameters have their locations here. Of several hooks at one
    /// point, this one's function counts.
    pub is_entry: bool,
    pub function: Arc<Function>,
}

/// Later instructions, which the kernel need not single-step, that can stand for those of some hooks.
#[derive(Debug, PartialEq)]
pub(crate) struct Detour {
    pub file: FileId,
    /// The file offsets of the hooks: one, or all the returns of a function. Hits pass for the first's.
    pub replaced: Vec<u64>,
    pub stops: Vec<Stop>,
    /// The registers that are not brought back, a bit for each.
    pub lost: u64,
    pub is_return: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Stop {
    /// The file offsets of the code that has run meanwhile. The breakpoint is at the last.
    pub passed: RangeInclusive<u64>,
    pub undo: Vec<UndoStep>,
}

impl Detour {
    pub fn by_site(all: &[Arc<Self>]) -> HashMap<(FileId, u64), &Arc<Self>> {
        let sites = all.iter().flat_map(|detour| {
            (detour.replaced.iter()).map(move |&offset| ((detour.file, offset), detour))
        });
        sites.collect()
    }
}
