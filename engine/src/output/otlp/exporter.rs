//! One receiver's bounded queue, and the thread that sends from it.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use tracelua_probes::Runtime;

use super::client::{Client, Outcome};
use super::{Endpoint, Settings, random};
use crate::loss::{Loss, LossKind};

const MOST_PROFILES: usize = 64;
const MOST_BYTES: usize = 32 << 20;
/// The backoff doubles from the first to the longest, and a random part of it is waited.
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A receiver that asks for a longer delay is tried again after this one.
const LONGEST_DELAY: Duration = Duration::from_secs(3600);

/// Dropping it does not wait: its thread ends when the request in progress does.
pub(crate) struct Exporter {
    pub endpoint: Endpoint,
    timeout: Duration,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Oldest first, without the one that is being sent.
    queue: VecDeque<Vec<u8>>,
    is_sending: bool,
    pushed: u64,
    dropped: u64,
    /// Why the last profile was dropped.
    drop_cause: String,
    /// Why the last attempt failed, if it did.
    failure: Option<String>,
    warnings: Vec<String>,
    backoff: Duration,
    /// No attempt is made before either time: the receiver's, and that of the backoff.
    throttled_until: Option<Instant>,
    backing_off_until: Option<Instant>,
    /// Set at the end of the run.
    deadline: Option<Instant>,
    is_closed: bool,
}

impl State {
    fn next_attempt(&self) -> Option<Instant> {
        self.throttled_until.max(self.backing_off_until)
    }

    /// The newest profile stays, whatever its size.
    fn trim(&mut self) {
        let bytes = |queue: &VecDeque<Vec<u8>>| queue.iter().map(Vec::len).sum::<usize>();
        while self.queue.len() > MOST_PROFILES
            || self.queue.len() > 1 && bytes(&self.queue) > MOST_BYTES
        {
            self.queue.pop_front();
            self.count_drop("its queue was full".into());
        }
    }

    fn count_drop(&mut self, cause: String) {
        self.dropped += 1;
        // A run may never end, so it does not keep this for the summary. Nor does it flood a log.
        if self.dropped.is_power_of_two() && self.deadline.is_none() {
            let count = self.dropped;
            (self.warnings).push(format!("a profile was dropped ({count} so far): {cause}"));
        }
        self.drop_cause = cause;
    }

    fn follow(&mut self, outcome: Outcome, request: Vec<u8>) {
        self.is_sending = false;
        let was_failing = self.failure.take().is_some();
        let backoff = mem::take(&mut self.backoff);
        match outcome {
            Outcome::Accepted { warning } => self.warnings.extend(warning),
            Outcome::Refused { cause } => self.count_drop(cause),
            Outcome::Failed { cause, delay } => {
                if !was_failing {
                    self.warnings.push(format!("{cause}; trying again"));
                }
                self.failure = Some(cause);
                self.backoff = (2 * backoff).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
                let share = 0.5 + 0.5 * (random() as f64 / u64::MAX as f64);
                let now = Instant::now();
                self.backing_off_until = Some(now + self.backoff.mul_f64(share));
                self.throttled_until = delay.map(|delay| now + delay.min(LONGEST_DELAY));
                self.queue.push_front(request);
                self.trim();
            }
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.has_changed.notify_one();
    }

    /// Waits until there is a request that may be sent. `None` once the exporter is gone.
    fn next_request(&self) -> Option<Vec<u8>> {
        let mut state = self.lock();
        while !state.is_closed {
            let rest =
                (state.next_attempt()).and_then(|it| it.checked_duration_since(Instant::now()));
            if rest.is_none()
                && let Some(request) = state.queue.pop_front()
            {
                state.is_sending = true;
                return Some(request);
            }
            let woken = (self.has_changed).wait_timeout(state, rest.unwrap_or(LONGEST_DELAY));
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        None
    }
}

impl Exporter {
    /// `runtime` is given if probes would otherwise hear the exporter's thread.
    pub fn start(
        endpoint: Endpoint,
        settings: Settings,
        runtime: Option<Arc<Runtime>>,
    ) -> io::Result<Self> {
        let exporter = Self {
            endpoint: endpoint.clone(),
            timeout: settings.timeout,
            shared: Arc::default(),
        };
        let shared = exporter.shared.clone();
        thread::Builder::new().name("push".into()).spawn(move || {
            let _muted = runtime.as_ref().map(Runtime::mute_this_thread);
            let client = Client::new(&endpoint, settings);
            while let Some(request) = shared.next_request() {
                let outcome = client.post(&request);
                shared.lock().follow(outcome, request);
            }
        })?;
        Ok(exporter)
    }

    pub fn send(&self, request: Vec<u8>) {
        self.shared.change(|state| {
            state.pushed += 1;
            state.queue.push_back(request);
            state.trim();
        });
    }

    pub fn take_warnings(&self) -> Vec<String> {
        let warnings = mem::take(&mut self.shared.lock().warnings).into_iter();
        (warnings.map(|text| format!("pushing to {}: {text}", self.endpoint))).collect()
    }

    /// Starts the last stretch, in which the backoff starts afresh.
    pub fn set_deadline(&self) {
        self.shared.change(|state| {
            state.deadline = Some(Instant::now() + self.timeout);
            (state.backoff, state.backing_off_until) = (Duration::ZERO, None);
        });
    }

    /// Whether more may be sent before the deadline.
    pub fn is_busy(&self) -> bool {
        let state = self.shared.lock();
        let has_work = state.is_sending || !state.queue.is_empty();
        has_work && state.next_attempt().max(Some(Instant::now())) < state.deadline
    }

    /// Gives up on what has not been sent.
    pub fn finish(self) -> Option<Loss> {
        let state = self.shared.lock();
        let left = state.queue.len() as u64 + u64::from(state.is_sending);
        let cause = match &state.failure {
            _ if left == 0 => &state.drop_cause,
            Some(failure) => failure,
            None => "it had not answered when the run ended",
        };
        let (count, pushed, endpoint) = (state.dropped + left, state.pushed, &self.endpoint);
        let message = format!("dropped {count} of {pushed} profiles for {endpoint}: {cause}");
        Loss::counted(LossKind::DroppedProfiles, count, message)
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        self.shared.change(|state| state.is_closed = true);
    }
}
