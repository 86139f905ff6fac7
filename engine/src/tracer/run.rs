//! A run, from its start to its summary.

use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use tracelua_probes::monotonic_nsecs;

use super::inbox::Inbox;
use super::target::Target;
use super::{Phase, Tracer};
use crate::declared::{Probe, Trigger};
use crate::error::{Error, Result};
use crate::host::TargetState;
use crate::loss::{Loss, LossKind};

/// In nanoseconds: how often to look for new libraries and broken assumptions.
const CHORE_PERIOD: u64 = 50_000_000;
/// In nanoseconds: how often to forget the unfinished calls of dead processes.
const SWEEP_PERIOD: u64 = 10_000_000_000;
/// In nanoseconds: the least and the most time between two looks at the target's processes.
const SURVEY_PERIODS: (u64, u64) = (100_000_000, 5_000_000_000);

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// The command ended by itself.
    CommandEnded(ExitStatus),
    /// The process that was traced has ended.
    ProcessEnded,
    /// The duration has passed.
    TimeUp,
    /// The script called `exit`.
    Exited,
    /// The host stopped it.
    Stopped,
    /// There was no target, and no probe that could fire.
    Idle,
    /// The cgroup that was traced has been removed, as a container's is when it ends.
    CgroupRemoved,
}

/// How a run went.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Why it ended.
    pub ending: Ending,
    /// The status that the script gave to `exit`.
    pub exit_status: Option<i32>,
    /// How many errors actions raised.
    pub action_errors: u64,
    /// How many saves failed with no script catching the error. Their data was output instead.
    pub failed_saves: u64,
    /// A line for each way in which the results fall short. Empty if they are whole.
    pub losses: Vec<String>,
    /// The same losses in the same order, as values to match on.
    pub typed_losses: Vec<Loss>,
}

impl Tracer {
    /// Attaches the probes declared so far, and from now on attaches each chunk's as it ends. A
    /// command stays held, and `on_start` waits.
    ///
    /// A probe that cannot be attached is dropped, and the others stay.
    pub fn attach(&mut self) -> Result<()> {
        if self.host.explaining {
            return Err(Error::script("a tracer that only explains cannot attach"));
        }
        if self.probes.have_sites() && self.watchdog.exit_request().is_none() {
            self.host.runtime()?;
        }
        let _muted = self.mute();
        self.phase = self.phase.max(Phase::Attached);
        let outcome = self.apply_changes();
        self.set_timer();
        outcome
    }

    /// Attaches the probes, runs `on_start`, and lets a command run. If it fails, the command has
    /// not run.
    pub fn start(&mut self) -> Result<()> {
        if self.phase == Phase::Started {
            return Ok(());
        }
        self.attach()?;
        let _muted = self.mute();
        self.phase = Phase::Started;
        self.run_start_actions();
        self.apply_changes()?;
        self.deadline = self.duration.map(|duration| {
            monotonic_nsecs().saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX))
        });
        if let (Some(stopper), Some(_)) = (&self.stopper, self.deadline) {
            stopper.stop_at(self.deadline);
        }
        let is_over = self.ending.is_some()
            || self.handle.is_stopping()
            || self.watchdog.exit_request().is_some();
        self.store.note_start();
        if !is_over {
            self.release_target()?;
        }
        self.set_timer();
        Ok(())
    }

    /// Waits for work, for at most `timeout`, and runs the actions that are due. Under a flood it
    /// returns after about 20 ms.
    ///
    /// Once the run has ended it says why, at once, and [`finish`](Self::finish) is left to do.
    pub fn poll(&mut self, timeout: Option<Duration>) -> Option<Ending> {
        let _muted = self.mute();
        if self.ending.is_none() {
            self.waiter.wait(timeout);
            self.handle.clear_wake();
            self.ending = self.find_ending();
        }
        if self.ending.is_none() {
            self.deliver_slice();
            self.do_chores();
            self.collect_garbage();
            self.ending = self.find_ending();
        }
        if self.ending.is_some() {
            self.stop_probes();
        } else {
            self.handle.clear_interrupt();
        }
        self.set_timer();
        self.ending
    }

    /// Runs the actions of all events that have happened so far, however long that takes.
    pub fn flush(&mut self) {
        let _muted = self.mute();
        let now = monotonic_nsecs();
        self.inbox.iter().for_each(Inbox::collect);
        self.deliver_events(now, u64::MAX);
        self.deliver_samples(now.saturating_add(if self.ending.is_some() {
            u64::MAX
        } else {
            CHORE_PERIOD
        }));
    }

    /// Starts, polls until the run ends, and finishes.
    pub fn run(&mut self) -> Result<Summary> {
        self.start()?;
        while self.ending.is_none() {
            if self.is_idle() {
                self.ending = self.find_ending().or(Some(Ending::Idle));
            }
            self.poll(None);
        }
        Ok(self.finish())
    }

    /// Whether nothing can happen any more: there is no target, no duration, and no probe that
    /// could fire. [`run`](Self::run) ends then, and [`poll`](Self::poll) does not.
    pub fn is_idle(&self) -> bool {
        let can_fire = |probe: Rc<Probe>| match probe.declaration.trigger {
            Trigger::Sites | Trigger::Guest(_) => true,
            // Once a guest is gone, neither a timer nor a duration has anything to wait for.
            Trigger::Interval(_) => !self.has_lost_a_guest,
            Trigger::Start | Trigger::End => false,
        };
        let has_deadline = self.deadline.is_some() && !self.has_lost_a_guest;
        self.target.is_none() && !has_deadline && !self.probes.live().into_iter().any(can_fire)
    }

    /// Ends the run: detaches, delivers pending events, runs `on_end` and outputs the results.
    /// It waits a limited time for pushed profiles to be sent. Aggregations can still be read afterwards.
    /// A second call only repeats the summary.
    pub fn finish(&mut self) -> Summary {
        if let Some(summary) = &self.summary {
            return summary.clone();
        }
        let _muted = self.mute();
        let ending = self
            .ending
            .or_else(|| self.find_ending())
            .unwrap_or(Ending::Stopped);
        self.ending = Some(ending);
        self.stop_probes();
        if let Some(target) = &mut self.target {
            target.let_go();
        }
        self.flush();
        self.recover_lost_exit();
        self.handle.clear_interrupt();
        self.probes.warn_of_lost_signs(&self.host.notices);
        self.store.update_variables(&self.lua);
        let was_stopping = self.handle.is_stopping();
        self.run_end_actions();
        self.watchdog.copies.finish(&self.lua, &self.host.notices);

        let mut losses = self.probes.losses();
        match self.store.results() {
            Ok(results) => results
                .into_iter()
                .for_each(|result| self.host.emit(result)),
            Err(error) => losses.push(Loss::new(LossKind::UnreadableResults, error)),
        }
        losses.extend(self.store.losses().into_iter().chain(self.stacks.losses()));
        // The request that ended the run does not cost it its last profile, but another does.
        let is_hurried =
            || self.handle.is_interrupting() || self.handle.is_stopping() != was_stopping;
        losses.extend(self.store.finish_pushes(&is_hurried));
        losses.extend(self.memory.losses());
        losses.append(&mut self.overhead.losses);
        losses.extend(
            self.host
                .runtime_if_made()
                .and_then(|it| it.stuck_actions())
                .map(|line| Loss::new(LossKind::StuckActions, line)),
        );
        self.remark_on_overhead();
        self.stacks.stop();
        self.host.notices.flush();
        let summary = Summary {
            ending,
            exit_status: self.watchdog.exit_request().flatten(),
            action_errors: self.failures
                + self.probes().iter().map(|probe| probe.errors).sum::<u64>(),
            failed_saves: self.host.failed_saves.get(),
            losses: losses.iter().map(Loss::to_string).collect(),
            typed_losses: losses,
        };
        self.summary.insert(summary).clone()
    }

    fn stop_probes(&mut self) {
        self.handle.set_running_command(None);
        self.attacher.close();
        let time = self
            .attacher
            .cutoff()
            .time()
            .unwrap_or_else(monotonic_nsecs);
        let is_first_call = self.host.stopped_at.set(time).is_ok();
        self.stop_guests();
        if is_first_call {
            self.target.iter_mut().for_each(Target::survey);
            self.warn_of_debuggers();
            self.report_stray_traps();
            self.report_missed_files();
        }
    }

    fn find_ending(&mut self) -> Option<Ending> {
        if self.has_exited() {
            return Some(Ending::Exited);
        }
        // The signal that asked for this may have ended the command too.
        if self.handle.is_stopping() {
            return Some(Ending::Stopped);
        }
        let is_time_up = self
            .deadline
            .is_some_and(|deadline| monotonic_nsecs() >= deadline);
        self.target
            .as_mut()
            .and_then(|target| target.ending(&self.handle))
            .inspect(|_| self.host.target_state.set(TargetState::Ended))
            .or(is_time_up.then_some(Ending::TimeUp))
    }

    fn do_chores(&mut self) {
        let mut now = monotonic_nsecs();
        if now < self.next_chores {
            return;
        }
        // Attaching to one file must not put off the look for the next.
        if self.follow_files() {
            now = monotonic_nsecs();
        }
        self.store.tick();
        self.attacher.complete_detaches(|time| self.is_past(time));
        self.store.add_pending(&self.lua);
        self.planner.check_assumptions(&self.lua);
        self.report_stray_traps();
        if now >= self.next_survey {
            self.survey();
        }
        self.apply_changes_or_warn();
        if now >= self.next_sweep {
            self.attacher.sweep_calls();
            self.host.notices.flush();
            self.next_sweep = now + SWEEP_PERIOD;
        }
        // However costly the chores are, they take a small share of the time.
        let finished = monotonic_nsecs();
        self.next_chores = finished + CHORE_PERIOD.max(10 * (finished - now));
    }

    fn survey(&mut self) {
        let start = monotonic_nsecs();
        self.target.iter_mut().for_each(Target::survey);
        (self.target.iter()).for_each(|it| it.warn_of_hidden_processes(&self.host.notices));
        self.warn_of_debuggers();
        self.probes.warn_of_lost_signs(&self.host.notices);
        // A limit is worth a larger share of the tracer's time.
        let rest = if self.overhead.is_limited() { 20 } else { 1000 };
        let period = rest * (monotonic_nsecs() - start);
        self.next_survey = start + period.clamp(SURVEY_PERIODS.0, SURVEY_PERIODS.1);
        self.limit_overhead();
    }

    /// Makes the tracer's descriptor readable when `poll` next has work.
    pub(super) fn set_timer(&self) {
        let has_work = self.inbox.as_ref().is_some_and(|inbox| !inbox.is_empty())
            || self.watchdog.exit_request().is_some()
            || self.ending.is_some();
        let times = [
            has_work.then_some(0),
            self.deadline,
            self.next_tick().map(|(_, due)| due),
            (self.phase > Phase::Loading).then_some(self.next_chores),
        ];
        let now = monotonic_nsecs();
        let next = times.into_iter().flatten().min();
        self.timer
            .set(next.map(|time| Duration::from_nanos(time.saturating_sub(now))));
    }
}
