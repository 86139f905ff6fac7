//! Arms watchpoints in the processes that load their variables.

use std::sync::Arc;

use tracelua_probes::Watch;
use tracelua_probes::command::step_through_start;

use super::Resolvers;
use super::late::Mapped;
use crate::declared::{Probe, Probes};
use crate::resolve::variable::is_same_file;

/// A process that has mapped a library may take a moment to relocate it.
const LOOKS: u32 = 4;

/// One probe's.
#[derive(Clone, Default)]
pub(in crate::declared) struct Watching {
    pub watch: Option<Arc<Watch>>,
    /// How often the processes are yet to be looked at.
    looks_left: u32,
    /// The command that had it armed as it loaded the file, until the record of that comes.
    in_time: Option<u32>,
    has_warned: bool,
}

impl Resolvers {
    /// Calls `release`, and has the command wait for its semaphores and watchpoints as it loads
    /// their files.
    pub fn attend_start<T>(&self, probes: &Probes, release: impl FnOnce() -> T) -> T {
        let probes = probes.live();
        let mut semaphores = self.awaited_semaphores(&probes);
        let watches = Vec::from_iter(probes.iter().filter_map(|it| watch_of(it)));
        let is_needed = !semaphores.is_empty() || !watches.is_empty();
        let Some(pid) = self.host.target_pid().filter(|_| is_needed) else {
            return release();
        };
        let (mut waiting, mut in_time) = (watches.clone(), Vec::new());
        let is_done = || {
            // A failure comes again at the next look, which reports it.
            let is_settled = |watch: &mut Arc<Watch>| !watch.spread().is_ok_and(|it| it.is_empty());
            let armed = Vec::from_iter(waiting.extract_if(.., is_settled));
            // Equal watches share one register.
            waiting.retain(|watch| !armed.contains(watch));
            in_time.extend(armed.into_iter().filter(|it| it.was_armed()));
            semaphores.raise(pid) && waiting.is_empty()
        };
        let outcome = step_through_start(pid, is_done, release);
        semaphores.note_in(&probes);
        for probe in &probes {
            let watching = &mut probe.sites.borrow_mut().watching;
            match &watching.watch {
                Some(watch) if in_time.contains(watch) => watching.in_time = Some(pid),
                Some(_) => watching.looks_left = LOOKS,
                None => {}
            }
        }
        outcome
    }

    /// Arms it in the processes that have loaded its file since the last look.
    pub(super) fn tend_watch(&self, probe: &Probe, mapped: &Mapped) {
        let Some(watch) = watch_of(probe).filter(|_| probe.is_settled.get()) else {
            return;
        };
        self.note_loadings(probe, mapped);
        let looks_left = probe.sites.borrow().watching.looks_left;
        if looks_left == 0 {
            return;
        }
        probe.sites.borrow_mut().watching.looks_left = looks_left - 1;
        match watch.spread() {
            Ok(pids) if pids.is_empty() => {}
            Ok(_) => self.warn_of_late_watch(probe),
            Err(error) => {
                probe.sites.borrow_mut().watching.looks_left = 0;
                let label = probe.label();
                (self.host.notices).warn(format!("{label} misses a process: {error}"));
            }
        }
    }

    /// At the end of a run, says which watchpoints missed some of it, or all.
    pub(super) fn report_missed_watches(&self, probes: &Probes, mapped: &Mapped) {
        let probes = probes.live();
        let watches = Vec::from_iter(probes.iter().filter_map(|it| watch_of(it)));
        for probe in &probes {
            let Some(watch) = watch_of(probe) else {
                continue;
            };
            self.note_loadings(probe, &self.mapped_in(probe.declaration.scope, mapped));
            let is_told = probe.declaration.is_optional || probe.sites.borrow().watching.has_warned;
            if !is_told && !watches.iter().any(|it| *it == watch && it.was_armed()) {
                self.host.notices.warn(format!(
                    "{} could not fire, as no process was found to have that place",
                    probe.label()
                ));
            }
        }
    }

    fn note_loadings(&self, probe: &Probe, mapped: &Mapped) {
        for (pid, binary) in mapped {
            let mut sites = probe.sites.borrow_mut();
            if sites.binaries.iter().any(|it| is_same_file(it, binary)) {
                sites.watching.looks_left = LOOKS;
                let is_late = sites.watching.in_time.take() != Some(*pid);
                drop(sites);
                if is_late {
                    self.warn_of_late_watch(probe);
                }
            }
        }
    }

    fn warn_of_late_watch(&self, probe: &Probe) {
        if !std::mem::replace(&mut probe.sites.borrow_mut().watching.has_warned, true) {
            self.host.notices.warn(format!(
                "{}: a process that loads the variable after the start is watched only from \
                 some moments later, so its first accesses may be missing",
                probe.label()
            ));
        }
    }
}

fn watch_of(probe: &Probe) -> Option<Arc<Watch>> {
    probe.sites.borrow().watching.watch.clone()
}
