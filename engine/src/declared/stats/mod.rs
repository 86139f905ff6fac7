//! What became of a probe's hits.

mod unreturned;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use tracelua_probes::abi::{Count, MAX_LOOP_STEPS};

use super::Probe;
use crate::compile::Place;
use crate::loss::{Loss, LossKind, STRINGS_WERE_CUT};
pub(super) use unreturned::Unreturned;

/// An action's errors are shown once for each line, and for this many lines at most.
const MAX_ERRORS_SHOWN: usize = 10;

/// What became of one probe's hits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProbeStats {
    /// The probe's place among the declarations, from 1.
    pub number: u32,
    /// Its kind and spec, such as `uprobe("libc:usleep")`.
    pub label: String,
    /// Whether it is still attached.
    pub attached: bool,
    /// Where its action runs: `"kernel"`, `"split"` or `"lua"`.
    pub place: &'static str,
    /// How often it fired.
    pub hits: u64,
    /// The events that reached Lua.
    pub sent: u64,
    /// The hits whose action did not run to its end.
    pub lost: u64,
    /// The errors that its action raised.
    pub errors: u64,
}

/// The counts that user space keeps.
#[derive(Default)]
pub(crate) struct Tally {
    pub sent: Cell<u64>,
    /// Reached user space, but not Lua.
    pub dropped: Cell<u64>,
    /// Came after the probe's end, and so are no hits.
    pub late: Cell<u64>,
    /// Never reached the action in the kernel, at sites that are gone now.
    pub(super) missed: Cell<u64>,
    pub(super) calls_of_32_bits: Cell<u64>,
    /// Calls that an exception or the like has ended.
    unwound_calls: Cell<u64>,
    /// Calls that came back past every hook.
    missed_returns: Cell<u64>,
    /// Calls that were in progress when their thread, their process or the probe ended.
    unfinished_calls: Cell<u64>,
    /// Reads that the kernel had not captured, and the line of the first.
    uncaptured_reads: RefCell<(u64, String)>,
    /// By the line of the loop, the hits at which it passed a limit.
    overruns: RefCell<BTreeMap<String, u64>>,
    errors: Cell<u64>,
    shown_errors: RefCell<Vec<String>>,
}

impl Tally {
    pub fn count_uncaptured_reads(&self, count: u64, line: String) {
        let (total, first_line) = &mut *self.uncaptured_reads.borrow_mut();
        if *total == 0 {
            *first_line = line;
        }
        *total += count;
    }

    pub fn count_overrun(&self, line: &str) {
        *self.overruns.borrow_mut().entry(line.into()).or_default() += 1;
    }

    fn all_overruns(&self) -> u64 {
        self.overruns.borrow().values().sum()
    }

    /// Counts an error, and says whether to show it.
    pub fn count_error(&self, message: &str) -> bool {
        self.errors.update(|errors| errors + 1);
        let place = message.split_once(": ").map_or("", |(place, _)| place);
        let place = if place.ends_with(|last: char| last.is_ascii_digit()) {
            place
        } else {
            ""
        };
        let mut shown = self.shown_errors.borrow_mut();
        let is_new = shown.len() < MAX_ERRORS_SHOWN && !shown.iter().any(|it| it == place);
        if is_new {
            shown.push(place.into());
        }
        is_new
    }
}

impl Probe {
    pub(super) fn count(&self, count: Count) -> u64 {
        self.counters.get().map_or(0, |counters| counters.of(count))
    }

    /// `missed` is the count of the sites that are attached now.
    pub(super) fn stats(&self, missed: u64) -> ProbeStats {
        let Tally {
            sent,
            dropped,
            late,
            errors,
            ..
        } = &self.tally;
        let missed = missed + self.tally.missed.get();
        let hits = match self.has_sites() {
            true => self.count(Count::Hits).saturating_sub(late.get()),
            false => sent.get() + dropped.get(),
        };
        ProbeStats {
            number: self.number,
            label: self.label().into(),
            attached: self.is_live(),
            place: self
                .plan
                .borrow()
                .as_ref()
                .map_or(Place::Lua, |plan| plan.place)
                .name(),
            hits: hits + missed,
            sent: sent.get(),
            lost: self.count(Count::Lost) + dropped.get() + missed + self.tally.all_overruns(),
            errors: errors.get(),
        }
    }

    /// Whether it matches returns in user space to their entries.
    pub(super) fn pairs_calls(&self) -> bool {
        self.declaration.is_return && self.declaration.search.is_some()
    }

    /// Counts calls that are over: those that left by no exit, and those that jumped out of sight.
    fn count_unreturned(&self, abandoned: u64, strayed: u64) {
        let can_unwind = self.sites.borrow().unwinders.of_calls;
        let unwound = if can_unwind { abandoned } else { 0 };
        let missed = abandoned - unwound + strayed;
        self.tally.unwound_calls.update(|it| it + unwound);
        self.tally.missed_returns.update(|it| it + missed);
    }

    /// What became of the calls that had no return to miss.
    fn remarks(&self) -> Vec<String> {
        let calls = |count| match count {
            1 => format!("{}: 1 call", self.label()),
            _ => format!("{}: {count} calls", self.label()),
        };
        let mut remarks = Vec::new();
        let unwound = self.tally.unwound_calls.get();
        if unwound > 0 {
            let calls = calls(unwound);
            remarks.push(format!(
                "{calls} ended by an exception, a panic or longjmp, with no return"
            ));
        }
        // Most runs end inside some call, which is only worth a word if it explains something.
        let unfinished = self.tally.unfinished_calls.get();
        let is_in_doubt = unwound + self.tally.missed_returns.get() > 0;
        if unfinished > 0 && (is_in_doubt || self.count(Count::Hits) == 0) {
            let calls = calls(unfinished);
            remarks.push(format!(
                "{calls} had not returned when the thread, the process or the probe ended"
            ));
        }
        remarks
    }

    /// Each way in which the probe's results fall short.
    pub(super) fn losses(&self) -> Vec<Loss> {
        let stats = self.stats(0);
        let missed = self.tally.missed.get();
        let plan = self.plan.borrow();
        let reason = plan.as_ref().and_then(|plan| plan.kept_in_lua.as_ref());
        let reason = reason.map_or(String::new(), |reason| format!("; {reason}"));
        let (hits, oversized) = (stats.hits, self.count(Count::Oversized));
        let (uncaptured, first_line) = self.tally.uncaptured_reads.borrow().clone();
        let losses = [
            (
                LossKind::UntracedSyscalls,
                self.tally.calls_of_32_bits.get(),
                "32-bit system calls were not traced".into(),
            ),
            (
                LossKind::LostEvents,
                (stats.lost - missed - self.tally.all_overruns()).saturating_sub(oversized),
                format!("of {hits} events were lost on their way to Lua{reason}"),
            ),
            (
                LossKind::OversizedEvents,
                oversized,
                format!(
                    "of {hits} events were lost, as their reads passed the limit of 32 KB (16 MB in a loop that is too long to unroll){reason}"
                ),
            ),
            (
                LossKind::MissedHits,
                missed,
                format!("of {hits} hits were missed by the kernel"),
            ),
            (
                LossKind::UnseenReturns,
                self.count(Count::UnseenReturns),
                "returns could not be seen safely".into(),
            ),
            (
                LossKind::UnseenReturns,
                self.tally.missed_returns.get(),
                "returns were missed, as their calls left through code that has no probes".into(),
            ),
            (
                LossKind::TruncatedStrings,
                self.count(Count::CutStrings),
                STRINGS_WERE_CUT.into(),
            ),
            (
                LossKind::FailedReads,
                self.count(Count::UnreadableMemory),
                "reads of memory failed, and gave nil".into(),
            ),
            (
                LossKind::UncapturedReads,
                uncaptured,
                format!(
                    "reads were not captured, and raised errors; the first was at {first_line}"
                ),
            ),
        ];
        let overruns = self.tally.overruns.borrow();
        let overruns = overruns.iter().map(|(line, &count)| {
            let what = format!(
                "of {hits} hits were cut short, as the loop at {line} passed the limit of \
                 {MAX_LOOP_STEPS} iterations or that on time"
            );
            (LossKind::UnfinishedLoops, count, what)
        });
        // A count of unseen returns is also taken back, so it can dip below zero for a moment.
        let real = losses
            .into_iter()
            .chain(overruns)
            .filter(|(_, count, _)| *count as i64 > 0);
        real.filter_map(|(kind, count, what)| Loss::counted(kind, count, format!("{count} {what}")))
            .map(|loss| loss.of_probe(self.number, self.label()))
            .collect()
    }
}
