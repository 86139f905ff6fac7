//! Since when an aggregation has been recording, and what its updates stand for.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use tracelua_probes::monotonic_nsecs;

use crate::event::Event;
use crate::host::Host;
use crate::types::Function;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unused,
    /// An action that adds to it has been compiled, and may take long to attach.
    AwaitingProbes,
    Running,
}

/// What has updated it.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Nothing,
    /// Only samplers of CPU time, with this period.
    Sampler(u64),
    Other,
}

pub(crate) struct Recording {
    /// In nanoseconds on the monotonic clock.
    started: Cell<u64>,
    state: Cell<State>,
    source: Cell<Source>,
    has_events: Cell<bool>,
}

/// The time on the monotonic clock, which for aggregations stops with the probes.
pub(super) fn now(host: &Host) -> u64 {
    (host.stopped_at.get().copied()).unwrap_or_else(monotonic_nsecs)
}

impl Recording {
    pub(super) fn new() -> Self {
        Self {
            started: Cell::new(monotonic_nsecs()),
            state: Cell::new(State::Unused),
            source: Cell::new(Source::Nothing),
            has_events: Cell::new(false),
        }
    }

    pub(super) fn restart(&self, time: u64) {
        self.started.set(time);
        self.state.set(State::Running);
    }

    pub(super) fn await_probes(&self) {
        if self.state.get() == State::Unused {
            self.state.set(State::AwaitingProbes);
        }
    }

    pub fn note_attachment(&self) {
        if self.state.get() == State::AwaitingProbes {
            self.restart(monotonic_nsecs());
        }
    }

    pub fn note_start(&self) {
        self.note_attachment();
        if self.state.get() == State::Unused {
            self.started.set(monotonic_nsecs());
        }
    }

    /// Notes that the hits of this function update it.
    pub(super) fn note_source(&self, function: &Function) {
        let new = function.cpu_period.map_or(Source::Other, Source::Sampler);
        let is_uniform = [Source::Nothing, new].contains(&self.source.get());
        self.source
            .set(if is_uniform { new } else { Source::Other });
    }

    /// Notes an update in Lua.
    pub(super) fn note_update(&self, event: Option<&Event>) {
        self.state.set(State::Running);
        self.has_events.update(|had| had || event.is_some());
        match event {
            Some(event) => self.note_source(&event.function),
            None => self.source.set(Source::Other),
        }
    }

    pub(super) fn has_events(&self) -> bool {
        self.has_events.get()
    }

    /// The nanoseconds of CPU time that each update stands for, if all stand for the same.
    pub(super) fn cpu_period(&self) -> Option<u64> {
        match self.source.get() {
            Source::Sampler(period) => Some(period),
            _ => None,
        }
    }

    /// Setting the time of day moves both ends alike, so the duration stays true.
    pub(super) fn period_until(&self, end: u64) -> (SystemTime, SystemTime) {
        let (now, time_of_day) = (monotonic_nsecs(), SystemTime::now());
        let convert = |time| time_of_day - Duration::from_nanos(now.saturating_sub(time));
        (convert(self.started.get().min(end)), convert(end))
    }
}
