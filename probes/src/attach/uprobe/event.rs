//! Uprobes as one tracefs event, which can follow a target through threads, fork and exec.
//!
//! The kernel runs the event's program in any process where some thread has a perf event open on
//! it, once a hit however many there are. The target's threads get inherited perf events, which
//! carry no program, because an inherited copy would take it away when it exits. One more perf
//! event carries the program. It belongs to a thread that has exited, and so probes nothing.

use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;
use std::{io, thread};

use super::{Batch, Site, is_confined, refused};
use crate::attach::sys::perf::{self, Event, Place};
use crate::attach::{Job, open_on_thread};
use crate::family::wait_for_births;
use crate::tracefs::{Definition, Kind, Tracefs};
use crate::{Result, features};

/// Each pass is only for the tasks that were born during the one before.
const MAX_PASSES: usize = 32;

/// The fields are dropped in this order.
struct Probed {
    /// The first carries the program.
    events: Vec<OwnedFd>,
    definition: Definition,
}

pub(super) fn attach(job: &mut Job, batch: &Batch, tracefs: &Tracefs) -> Result<()> {
    let is_single = batch.sites.len() == 1;
    let program = batch.load(
        job,
        if is_single {
            "tl_probe"
        } else {
            "tl_uprobe_event"
        },
    )?;
    let action = format!("probe {}", batch.sites[0].file.path);
    let fail = |error| features::refusal(&action, error);
    let (mut sites, mut skipped) = (batch.sites.clone(), Vec::new());
    // One refused site would fail the whole event, so it is defined again without any.
    while !sites.is_empty() {
        let definition = match is_single {
            true => Definition::single(tracefs, Kind::Uprobe)?,
            false => Definition::shared(tracefs, job.runtime)?,
        };
        let events = Vec::new();
        let mut probed = Probed { events, definition };
        sites.retain(|site| {
            let outcome = define(&mut probed.definition, site, batch.returns);
            let reason = |error| {
                (
                    site.id,
                    format!("the kernel refuses to probe {site}: {error}"),
                )
            };
            outcome.map_err(|error| skipped.push(reason(error))).is_ok()
        });
        if sites.is_empty() {
            break;
        }
        let (event, refused) = probed
            .carry(job, tracefs, program.as_fd(), &sites)
            .map_err(fail)?;
        if refused.is_empty() {
            if !(is_confined(job.scope) && probed.follow(job, event, &action)?) {
                let everywhere = event.open(perf::any_cpu()).map_err(fail)?;
                probed.events.truncate(1);
                probed.events.push(everywhere);
            }
            job.attachment.keep(probed);
            break;
        }
        skipped.extend(refused.iter().map(|site| (site.id, refused::reason(site))));
        let refused: HashSet<_> = refused.iter().map(|site| site.id).collect();
        sites.retain(|site| !refused.contains(&site.id));
    }
    for (site, reason) in skipped {
        job.attachment.skip(site, reason);
    }
    Ok(())
}

fn define(definition: &mut Definition, site: &Site, returns: bool) -> io::Result<()> {
    let semaphore = match site.semaphore {
        0 => String::new(),
        offset => format!("({offset:#x})"),
    };
    let (path, offset, id) = (site.file.link(), site.offset, site.id);
    let verb = if returns { "r" } else { "p" };
    definition.add(verb, &format!("{path}:{offset:#x}{semaphore} site=\\{id}"))
}

impl Probed {
    /// Opens the event that carries the program. While its thread lives, this process is probed,
    /// which is the chance to find the refused sites.
    fn carry<'a>(
        &mut self,
        job: &Job,
        tracefs: &Tracefs,
        program: BorrowedFd,
        sites: &[Site<'a>],
    ) -> io::Result<(Event, Vec<Site<'a>>)> {
        let (runtime, mut tid) = (job.runtime, 0);
        let outcome = thread::scope(|scope| {
            let carrier = thread::Builder::new().spawn_scoped(scope, || {
                let _muted = runtime.mute_this_thread();
                // SAFETY: takes no argument.
                tid = unsafe { libc::gettid() };
                let (opened, event) = self.definition.open(tracefs, Place::ThisThread)?;
                perf::set_program(&opened, program)?;
                self.events.push(opened);
                Ok((event, refused::find(sites)))
            })?;
            carrier
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        // Until the thread is quite gone, the kernel takes this process for probed already, and
        // would place no breakpoints if it were the target.
        // SAFETY: takes no pointer, and signal 0 is not sent.
        while tid != 0 && unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), tid, 0) } == 0 {
            thread::sleep(Duration::from_micros(50));
        }
        outcome
    }

    /// Gives each thread of the target an event. One that also inherited one just has two.
    /// Gives up, with false, on a target that makes threads faster than they can be given events.
    fn follow(&mut self, job: &Job, event: Event, action: &str) -> Result<bool> {
        let event = job.inherited(event).bound_to_its_task();
        let mut seen = HashSet::new();
        // Those that may have begun a fork before they had an event.
        let mut unsettled = Vec::new();
        for _ in 0..MAX_PASSES {
            let mut tids = job.threads()?;
            tids.retain(|&tid| seen.insert(tid));
            if tids.is_empty() {
                if unsettled.is_empty() {
                    return Ok(true);
                }
                wait_for_births(unsettled.drain(..));
            }
            // The newest first, as they may exit soon, leaving children that are not listed.
            for tid in tids.into_iter().rev() {
                let opened = open_on_thread(event, tid);
                self.events
                    .extend(opened.map_err(|error| features::refusal(action, error))?);
                unsettled.push(tid);
            }
        }
        Ok(false)
    }
}
