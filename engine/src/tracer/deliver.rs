//! Runs actions in Lua, one at a time and in the order of their events.

use std::rc::Rc;

use mlua::MultiValue;
use tracelua_probes::abi::EVENT_OVERRUN;
use tracelua_probes::monotonic_nsecs;

use super::inbox::Inbox;
use super::stopper::Stopper;
use super::target::Target;
use super::{Phase, Tracer};
use crate::declared::{Probe, Trigger};
use crate::error::{Error, ErrorKind, Result};
use crate::event::Event;
use crate::lua::Patience;
use crate::notice::Notice;

/// How long a flood may keep `poll` from returning, in nanoseconds.
const TIME_SLICE: u64 = 20_000_000;

impl Tracer {
    /// Runs the actions of events and intervals that are due, for about one time slice.
    pub(super) fn deliver_slice(&mut self) {
        let now = monotonic_nsecs();
        let until = now + TIME_SLICE;
        self.deliver_samples(until);
        while let Some((probe, due)) = self.next_tick().filter(|(_, due)| *due <= now) {
            self.inbox.iter().for_each(Inbox::collect);
            if !self.deliver_events(due, until) {
                return;
            }
            if !self.has_exited() {
                self.tick(&probe, due);
            }
        }
        // Events from after the next tick wait for it.
        self.deliver_events(self.next_tick().map_or(u64::MAX, |(_, due)| due), until);
    }

    /// Gives what has happened so far a chance to be seen by the chunk that runs next.
    pub(super) fn catch_up(&mut self) {
        if self.phase > Phase::Loading {
            let _muted = self.mute();
            self.inbox.iter().for_each(Inbox::collect);
            let now = monotonic_nsecs();
            self.deliver_events(now, now + 10 * TIME_SLICE);
        }
    }

    /// Delivers events up to the time `latest`. False if the clock reached `until` first.
    pub(super) fn deliver_events(&mut self, latest: u64, until: u64) -> bool {
        for (id, count) in self.inbox.iter().flat_map(Inbox::take_dropped) {
            self.probes
                .get(id)
                .inspect(|probe| probe.tally.dropped.update(|sum| sum + count));
        }
        while let Some((header, captures)) =
            self.inbox.as_mut().and_then(|inbox| inbox.next(latest))
        {
            let Some(probe) = self.probes.get(header.declaration) else {
                continue;
            };
            if !probe.accepts(header.nsecs) || header.nsecs > self.last_hit.get() {
                probe.tally.late.update(|late| late + 1);
            } else if self.handle.is_interrupting() {
                probe.tally.dropped.update(|dropped| dropped + 1);
                continue;
            } else if header.form == EVENT_OVERRUN {
                let line = self.store.string(bytemuck::pod_read_unaligned(captures));
                probe.tally.count_overrun(&String::from_utf8_lossy(&line));
            } else {
                let mut event = Event::new(header, captures, probe.function(header.function));
                event.is_return = probe.declaration.is_return;
                self.run_event(&probe, event);
                probe.watch_rate(header.nsecs, &self.host.notices);
                self.apply_changes_or_warn();
            }
            if monotonic_nsecs() > until {
                return false;
            }
        }
        true
    }

    pub(super) fn run_event(&self, probe: &Probe, event: Event) {
        let event = Rc::new(event);
        let arguments = || self.memory.arguments(&self.lua, &event);
        self.host.with_event(event.clone(), || {
            let action = || self.run_action(probe, Patience::Action, arguments);
            self.store.replay_variables(&self.lua, &event, action)
        });
        if let (count @ 1.., line) = self.host.uncaptured_reads.take() {
            probe.tally.count_uncaptured_reads(count, line);
        }
    }

    fn run_action(
        &self,
        probe: &Probe,
        patience: Patience,
        arguments: impl FnOnce() -> mlua::Result<MultiValue>,
    ) {
        probe.tally.sent.update(|sent| sent + 1);
        match self
            .watchdog
            .watch(patience, || probe.action.call::<()>(arguments()?))
        {
            Ok(Some(())) => {}
            Ok(None) => self.follow_exit(Some(probe)),
            Err(error) => {
                if error.kind() == ErrorKind::Interrupted && self.handle.is_stopping() {
                    // The other events that wait would hang in the same way.
                    self.handle.interrupt();
                }
                let message = error.to_string();
                if probe.tally.count_error(&message) {
                    self.host.notices.send(Notice::ActionError(format!(
                        "in {}: {message}",
                        probe.label()
                    )));
                }
            }
        }
    }

    /// Runs an action that has no event, and has the kernel follow whatever it changes.
    fn run_alone(&self, probe: &Probe, patience: Patience) {
        (self.host.eventless_probe).replace(Some(probe.function(0).spec.clone()));
        let action = || self.run_action(probe, patience, || Ok(MultiValue::new()));
        self.store.with_variables(&self.lua, action);
        self.host.eventless_probe.take();
        self.planner.check_assumptions(&self.lua);
    }

    /// The interval that is due first, and when.
    pub(super) fn next_tick(&self) -> Option<(Rc<Probe>, u64)> {
        if self.ending.is_some() || self.has_exited() {
            return None;
        }
        let due = |probe: Rc<Probe>| probe.due.get().map(|due| (probe, due));
        self.probes
            .live()
            .into_iter()
            .filter_map(due)
            .min_by_key(|(_, due)| *due)
    }

    fn tick(&mut self, probe: &Probe, due: u64) {
        let Trigger::Interval(period) = probe.declaration.trigger else {
            return;
        };
        if probe.is_live() {
            self.run_alone(probe, Patience::Action);
        }
        let period = period.as_nanos() as u64;
        let missed = (monotonic_nsecs() - due) / period;
        probe.due.set(Some(due + (missed + 1) * period));
        self.apply_changes_or_warn();
    }

    pub(super) fn run_end_actions(&self) {
        // One may declare another.
        while let Some(probe) = self.first_unrun(|trigger| matches!(trigger, Trigger::End)) {
            self.run_alone(&probe, Patience::LastAction);
        }
    }

    fn first_unrun(&self, is_wanted: fn(&Trigger) -> bool) -> Option<Rc<Probe>> {
        let mut live = self.probes.live().into_iter();
        live.find(|probe| is_wanted(&probe.declaration.trigger) && probe.tally.sent.get() == 0)
    }

    /// Attaches what is new, and starts its intervals and `on_start` actions.
    pub(super) fn apply_changes(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        while self.probes.has_changes() && self.is_attaching() {
            if self.probes.have_sites() {
                outcome = outcome.and(
                    self.prepare_kernel()
                        .inspect_err(|_| self.probes.reject_unattached()),
                );
            }
            outcome = outcome.and(self.attacher.apply(&self.lua));
            self.start_overhead_clock();
            outcome = outcome.and(self.update_guests());
            self.start_intervals();
            if outcome.is_ok() {
                self.run_start_actions();
            }
        }
        outcome
    }

    pub(super) fn apply_changes_or_warn(&mut self) {
        if let Err(error) = self.apply_changes() {
            self.report_failure(&error);
        }
    }

    pub(super) fn report_failure(&mut self, error: &Error) {
        self.failures += 1;
        self.host
            .notices
            .send(Notice::ActionError(error.to_string()));
    }

    fn is_attaching(&self) -> bool {
        self.phase > Phase::Loading
            && self.ending.is_none()
            && self.watchdog.exit_request().is_none()
    }

    fn prepare_kernel(&mut self) -> Result<()> {
        let runtime = self.host.runtime()?;
        if let Some(target) = &mut self.target {
            target.track(&runtime)?;
        }
        if self.inbox.is_none() {
            self.inbox = Some(Inbox::open(&runtime, self.handle.clone())?);
        }
        if self.stopper.is_none() {
            let endings = self
                .target
                .iter()
                .filter_map(Target::fd)
                .chain([self.handle.stop_fd()]);
            let stopper = Stopper::spawn(runtime, self.attacher.cutoff(), endings)?;
            self.stopper.insert(stopper).stop_at(self.deadline);
        }
        self.warn_of_hazards();
        Ok(())
    }

    fn start_intervals(&self) {
        for probe in self.probes.live() {
            if let (Trigger::Interval(period), None) = (&probe.declaration.trigger, probe.due.get())
            {
                probe
                    .due
                    .set(Some(monotonic_nsecs() + period.as_nanos() as u64));
            }
        }
    }

    pub(super) fn run_start_actions(&self) {
        while self.phase == Phase::Started
            && self.is_attaching()
            && !self.probes.has_changes()
            && let Some(probe) = self.first_unrun(|trigger| matches!(trigger, Trigger::Start))
        {
            self.run_alone(&probe, Patience::Action);
        }
    }
}
