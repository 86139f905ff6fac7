//! Keeps the probes in the files that the target runs, from the start of a run to its end.

use super::Tracer;
use super::target::Target;
use crate::error::Result;
use crate::host::TargetState;

impl Tracer {
    /// Lets a command run.
    pub(super) fn release_target(&mut self) -> Result<()> {
        let (resolvers, probes, handle) = (&self.resolvers, &self.probes, &self.handle);
        match &mut self.target {
            Some(target) if target.invocation_if_held().is_some() => {
                self.host.target_state.set(TargetState::Running);
                resolvers.attend_start(probes, || target.release(handle))
            }
            _ => Ok(()),
        }
    }

    /// Returns whether any probe has gained or lost a file.
    pub(super) fn follow_files(&mut self) -> bool {
        let has_lost = self.resolvers.leave_rewritten_files(&self.probes);
        if has_lost {
            // The kernel keeps a copy of the old instruction for as long as an offset has a probe.
            self.apply_changes_or_warn();
            self.attacher.wait_until_detached();
        }
        let gathering = self.host.notices.gather();
        let has_gained = self.resolvers.search_new_files(&self.probes, &self.stacks);
        drop(gathering);
        if has_gained {
            self.apply_changes_or_warn();
        }
        has_lost || has_gained
    }

    pub(super) fn report_missed_files(&self) {
        let _gathering = self.host.notices.gather();
        if (self.target.as_ref().and_then(Target::invocation_if_held)).is_none() {
            self.resolvers
                .report_missed_files(&self.probes, &self.stacks);
        }
    }
}
