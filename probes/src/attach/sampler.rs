//! Samplers: perf events on the target's threads, or on every CPU.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use super::pacing::{Pacer, Timers};
use super::{Job, flavour, is_inheritable, open_on_thread, timer};
use crate::abi::ProgramName;
use crate::family::wait_for_births;
use crate::sys::perf::{self, Event, Place};
use crate::{Error, Point, Program, Rate, Result, SiteId, features, sys};

const TRIES_ON_THREADS: usize = 8;
/// Each takes over 1 KB of the kernel's memory. Past this, threads get fewer timers, down to one.
const MOST_TIMERS: usize = 16_384;

/// For each of several rates, an event on each thread. Those of the last rate are enabled.
type Events = Vec<Vec<OwnedFd>>;

#[derive(Clone, Copy)]
struct Sampler {
    site: SiteId,
    kind: u32,
    config: u64,
    rate: Rate,
}

pub(super) fn attach(job: &mut Job, points: &[(SiteId, Point)]) -> Result<()> {
    for &(site, ref point) in points {
        let &Point::Sampler {
            event: (kind, config),
            rate,
        } = point
        else {
            continue;
        };
        let is_timer = timer::is_timer(kind, config);
        let sampler = Sampler {
            site,
            kind,
            config,
            rate: match is_timer {
                true => timer::safe_rate(rate, job.warn),
                false => rate,
            },
        };
        match rate {
            _ if !is_inheritable(job.scope) => sampler.attach_plainly(job)?,
            _ if is_timer => sampler.attach_timers(job)?,
            Rate::Period(period @ 2..) if kind == libbpf_sys::PERF_TYPE_SOFTWARE => {
                sampler.attach_with_one_count(job, period)?
            }
            _ => sampler.attach_plainly(job)?,
        }
    }
    Ok(())
}

impl Sampler {
    /// Every overflow is a sample.
    fn attach_plainly(self, job: &mut Job) -> Result<()> {
        let program = self.load(job, 0, 0)?;
        let events = self.open(job, &[self.rate], &program)?;
        job.attachment.keep(events);
        Ok(())
    }

    /// The program counts the events of all tasks together, so a task need not last a period.
    fn attach_with_one_count(self, job: &mut Job, period: u64) -> Result<()> {
        let count = job.runtime.cell()?;
        let program = self.load(job, count.index(), period)?;
        let events = self.open(job, &[Rate::Period(1)], &program)?;
        job.attachment.keep((events, count));
        Ok(())
    }

    fn attach_timers(self, job: &mut Job) -> Result<()> {
        let period = timer::period(self.rate);
        let mut intervals = timer::intervals_within(period);
        if intervals.is_empty() {
            return self.attach_plainly(job);
        }
        let threads = job.threads()?.len().max(1);
        let room = MOST_TIMERS.min(sys::descriptor_limit() / 2) / threads;
        if room < 2 {
            (job.warn)(format!(
                "the target has {threads} threads, so each gets a single timer; one that uses \
                 less CPU time than the sampler's period is never sampled"
            ));
            return self.attach_plainly(job);
        }
        intervals.truncate(room - 1);
        let short = intervals.iter().copied().map(Rate::Period);
        let rates: Vec<Rate> = [self.rate].into_iter().chain(short).collect();
        let ticks = job.runtime.counter()?;
        let program = self.load(job, ticks.index(), period)?;
        let events = self.open(job, &rates, &program)?;
        if events.len() == 1 {
            job.attachment.keep((events, ticks));
            return Ok(());
        }
        let timers = Timers {
            intervals: rates.into_iter().map(timer::period).collect(),
            events,
            ticks,
        };
        let pacer = Pacer::start(job.runtime, job.scope, timers)?;
        job.attachment.keep(pacer);
        Ok(())
    }

    /// An inherited event has no cookie, so each sampler has a program. `bpf/sampling.h` unpacks
    /// the constants.
    fn load(self, job: &mut Job, state: u32, period: u64) -> Result<Program> {
        let is_timer = timer::is_timer(self.kind, self.config);
        let packed = u64::from(self.site) | u64::from(state) << 32 | u64::from(is_timer) << 48;
        job.load(flavour(ProgramName::Sample, [packed, period]))
    }

    /// Failing the threads, each CPU gets one event, at the sampler's own rate.
    fn open(self, job: &Job, rates: &[Rate], program: &Program) -> Result<Events> {
        if let Some(events) = self.open_on_threads(job, rates, program)? {
            return Ok(events);
        }
        let open = |cpu| {
            let event = self.event(self.rate).open(Place::Cpu(cpu))?;
            prepare(event, program, true)
        };
        let events: io::Result<_> = perf::cpus().into_iter().map(open).collect();
        Ok(vec![events.map_err(|error| self.refusal(error))?])
    }

    /// A thread that is born meanwhile may or may not have inherited an event, and with two it would
    /// be sampled twice. So this starts over then, and gives up on a target that never holds still.
    fn open_on_threads(
        self,
        job: &Job,
        rates: &[Rate],
        program: &Program,
    ) -> Result<Option<Events>> {
        if !is_inheritable(job.scope) {
            return Ok(None);
        }
        let fail = |error| self.refusal(error);
        for _ in 0..TRIES_ON_THREADS {
            let tids: HashSet<u32> = job.threads()?.into_iter().collect();
            let mut events: Events = rates.iter().map(|_| Vec::new()).collect();
            for &tid in &tids {
                job.check_cancelled()?;
                for (index, &rate) in rates.iter().enumerate() {
                    let event = job.inherited(self.event(rate));
                    let Some(opened) = open_on_thread(event, tid).map_err(fail)? else {
                        break;
                    };
                    let is_last = index + 1 == rates.len();
                    events[index].push(prepare(opened, program, is_last).map_err(fail)?);
                }
            }
            let has_grown = || Ok::<_, Error>(job.threads()?.iter().any(|tid| !tids.contains(tid)));
            if has_grown()? {
                continue;
            }
            wait_for_births(tids.iter().copied());
            if !has_grown()? {
                return Ok(Some(events));
            }
        }
        Ok(None)
    }

    fn event(self, rate: Rate) -> Event {
        Event::new(self.kind, self.config).sampled(rate)
    }

    fn refusal(self, error: io::Error) -> Error {
        refusal(self.kind, self.rate, error)
    }
}

fn prepare(event: OwnedFd, program: &Program, is_enabled: bool) -> io::Result<OwnedFd> {
    perf::set_program(&event, program.as_fd())?;
    if is_enabled {
        perf::enable(&event)?;
    }
    Ok(event)
}

fn refusal(kind: u32, rate: Rate, error: io::Error) -> Error {
    let is_hardware = kind != libbpf_sys::PERF_TYPE_SOFTWARE;
    let highest = timer::highest_rate();
    match (error.raw_os_error(), rate) {
        (Some(libc::EINVAL), Rate::Frequency(hz)) if hz > highest => Error::Limit(format!(
            "{hz} Hz is above the kernel's limit of {highest}; sample less often, or raise {}",
            timer::RATE_SETTING
        )),
        (Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP | libc::EINVAL), _) if is_hardware => {
            Error::Kernel(
                "this machine has no hardware counter that can sample that event; \
                 sampler(99, ...) uses a timer, and needs none"
                    .into(),
            )
        }
        _ => features::refusal("start a sampler", error),
    }
}
