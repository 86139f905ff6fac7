//! Warns of the ways in which a breakpoint can kill a process, and says so when one has.

use std::collections::HashSet;

use tracelua_probes::stray_traps::{Backing, CODE_AROUND_TRAP, StrayTraps};
use tracelua_probes::tasks;

use super::Tracer;
use super::target::Target;

/// These trace a process, but set no breakpoints in it.
const NOT_DEBUGGERS: [&str; 1] = ["strace"];
const MAX_TRAPS_REMEMBERED: usize = 1024;

#[derive(Default)]
pub(super) struct Hazards {
    /// Set with the first uprobe.
    is_watching: bool,
    traps: Option<StrayTraps>,
    /// A program may use breakpoints of its own all the time, or crash in a loop.
    seen_traps: HashSet<([u8; 2 * CODE_AROUND_TRAP], bool)>,
    seen_debuggers: HashSet<u32>,
    last_probe_checked: u32,
}

impl Tracer {
    /// For the probes that are about to be attached.
    pub(super) fn warn_of_hazards(&mut self) {
        let mut probes = self.probes.live();
        probes.retain(|probe| probe.id > self.hazards.last_probe_checked);
        for probe in &probes {
            self.hazards.last_probe_checked = self.hazards.last_probe_checked.max(probe.id);
            let invocation = self.target.as_ref().and_then(Target::invocation_if_held);
            probe.warn_of_moved_code(invocation, &self.host);
        }
        if self.hazards.is_watching || !probes.iter().any(|probe| probe.sets_breakpoints()) {
            return;
        }
        self.hazards.is_watching = true;
        match self
            .host
            .runtime_if_made()
            .map(|runtime| StrayTraps::watch(runtime))
            .transpose()
        {
            Ok(traps) => self.hazards.traps = traps,
            Err(error) => self.host.notices.warn(format!(
                "if a breakpoint kills a process, that will not be reported: {error}"
            )),
        }
        self.warn_of_debuggers();
    }

    pub(super) fn warn_of_debuggers(&mut self) {
        let Some(target) = self.target.as_ref().filter(|_| self.hazards.is_watching) else {
            return;
        };
        for &pid in target.processes() {
            let Some((debugger, name)) = tasks::tracer_of(pid) else {
                continue;
            };
            if !NOT_DEBUGGERS.contains(&&*name) && self.hazards.seen_debuggers.insert(debugger) {
                self.host.notices.warn(format!(
                    "a debugger ({name}, pid {debugger}) is attached to process {pid}. On a probed \
                     instruction, its breakpoint and ours undo each other: hits are missed, and \
                     the process can die of SIGTRAP, even after this run"
                ));
            }
        }
    }

    pub(super) fn report_stray_traps(&mut self) {
        for trap in self.hazards.traps.iter().flat_map(StrayTraps::take) {
            let seen = &mut self.hazards.seen_traps;
            if seen.len() == MAX_TRAPS_REMEMBERED {
                seen.clear();
            }
            let is_new = seen.insert((trap.code, trap.is_fatal));
            let Some(probe) = is_new.then(|| self.probes.owner_of(&trap)).flatten() else {
                continue;
            };
            let fate = if trap.is_fatal { "died of" } else { "got" };
            let cause = match trap.backing {
                Backing::Memory => "it had copied the probed code, as is done to get huge pages",
                Backing::File { .. } => "a debugger or the program had saved it, and put it back",
                Backing::Unknown => "it was copied with the probed code, or a debugger put it back",
            };
            self.host.notices.warn(format!(
                "process {} ({}) {fate} SIGTRAP at the breakpoint of {}: {cause}",
                trap.pid,
                trap.comm,
                probe.label()
            ));
        }
    }
}
