//! Attaches programs to points, by the best mechanism that the kernel offers.

mod attachment;
mod kprobe;
mod locks;
mod pacing;
mod sampler;
mod syscall;
mod timer;
mod tracepoint;
mod uprobe;
mod watchpoint;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

pub use attachment::{Attachment, detach_all};

pub use crate::point::KprobeMechanism;

use crate::abi::ProgramName;
use crate::family::Roll;
use crate::settings::FORCE_VARIABLE;
use crate::{Class, Error, Flavour, Point, Program, Result, Runtime, Scope, SiteId, features};
use crate::{Settings, sys, tasks};

const MECHANISMS: [&str; 6] = [
    "aya",
    "uprobe_multi",
    "tracefs",
    "fentry",
    "kprobe_multi",
    "kprobe",
];

/// What to attach to.
pub struct Request<'a> {
    /// All of one class.
    pub points: &'a [(SiteId, Point)],
    /// Some mechanisms fire outside it too, so the actions must check it.
    pub scope: Scope,
    /// Whether other processes are traced on purpose, and not because scopes were merged.
    pub wants_every_process: bool,
    /// Whether the actions would like to fault pages in.
    pub sleepable: bool,
    /// Whether the exits of system calls need the times of their entries.
    pub times_syscalls: bool,
    /// Polled between the steps of a long attach, which then fails with [`Error::Cancelled`].
    pub is_cancelled: &'a dyn Fn() -> bool,
    /// Told of a cost or a hazard, before it arises.
    pub warn: &'a dyn Fn(String),
}

/// `load` is called for each program that the request takes.
pub fn attach(
    runtime: &Arc<Runtime>,
    request: &Request,
    load: &mut dyn FnMut(&Flavour) -> Result<Program>,
) -> Result<Attachment> {
    let points = request.points;
    let mut job = Job {
        runtime,
        scope: request.scope,
        sleepable: request.sleepable,
        wants_every_process: request.wants_every_process,
        is_in_locks: points.iter().any(|(_, point)| locks::is_in_lock(point)),
        is_cancelled: request.is_cancelled,
        warn: request.warn,
        load,
        attachment: Attachment::new(runtime),
    };
    match points.first().map(|(_, point)| point.class()) {
        Some(Class::Uprobe) => uprobe::attach(&mut job, points)?,
        Some(Class::Kprobe) => kprobe::attach(&mut job, points)?,
        Some(Class::Tracepoint) => tracepoint::attach(&mut job, points)?,
        Some(Class::Syscall) => syscall::attach(&mut job, points, request.times_syscalls)?,
        Some(Class::Sampler) => {
            sampler::attach(&mut job, points)?;
            for (site, point) in points {
                if let Point::Watchpoint(watch) = point {
                    watchpoint::attach(&mut job, *site, watch)?;
                }
            }
        }
        None => {}
    }
    Ok(job.attachment)
}

/// Moves points off fentry, which has a function's arguments but not its other registers.
pub fn insist_on_registers(points: &mut [(SiteId, Point)]) {
    for (_, point) in points {
        if let Point::Kprobe { mechanism, .. } = point
            && *mechanism == KprobeMechanism::Fentry
        {
            *mechanism = KprobeMechanism::Kprobe;
        }
    }
}

/// Says how points of one class would be attached.
pub fn describe(settings: &Settings, points: &[Point], scope: Scope) -> String {
    let how = match points.first() {
        None => return "has no sites yet".into(),
        Some(Point::Uprobe { .. }) => uprobe::describe(settings, points, scope),
        Some(Point::Kprobe { mechanism, .. }) => kprobe::describe(*mechanism).into(),
        Some(Point::Tracepoint { .. }) => "a perf event for each tracepoint".into(),
        Some(Point::RawTracepoint { .. }) => "raw tracepoints".into(),
        Some(Point::Syscall { .. }) => "the raw tracepoints of system calls".into(),
        Some(Point::Sampler { .. }) if !is_inheritable(scope) => "a perf event on each CPU".into(),
        Some(Point::Sampler { .. }) => "a perf event on each thread of the target".into(),
        Some(Point::Watchpoint(_)) => "a debug register in each thread of the target".into(),
    };
    let plural = if points.len() == 1 { "" } else { "s" };
    format!("attaches to {} site{plural} through {how}", points.len())
}

/// The mechanism that the settings force on kernel functions.
pub fn forced_kprobe_mechanism(settings: &Settings) -> Result<Option<KprobeMechanism>> {
    use KprobeMechanism::{Fentry, Kprobe, Multi};
    forced(
        settings,
        &[
            ("fentry", Fentry),
            ("kprobe_multi", Multi),
            ("kprobe", Kprobe),
        ],
    )
}

fn forced<T: Copy>(settings: &Settings, choices: &[(&str, T)]) -> Result<Option<T>> {
    let setting = &settings.forced_attach;
    let names: Vec<&str> = setting.split(',').filter(|name| !name.is_empty()).collect();
    if let Some(unknown) = names.iter().find(|name| !MECHANISMS.contains(name)) {
        let known = MECHANISMS.join(", ");
        return Err(Error::Kernel(format!(
            "{FORCE_VARIABLE} names {unknown:?}, which is none of {known}"
        )));
    }
    let choice = choices.iter().find(|(name, _)| names.contains(name));
    Ok(choice.map(|&(_, mechanism)| mechanism))
}

/// An attachment in the making.
struct Job<'a> {
    runtime: &'a Arc<Runtime>,
    scope: Scope,
    sleepable: bool,
    wants_every_process: bool,
    is_in_locks: bool,
    is_cancelled: &'a dyn Fn() -> bool,
    warn: &'a dyn Fn(String),
    load: &'a mut dyn FnMut(&Flavour) -> Result<Program>,
    attachment: Attachment,
}

impl Job<'_> {
    fn check_cancelled(&self) -> Result<()> {
        match (self.is_cancelled)() {
            true => Err(Error::Cancelled),
            false => Ok(()),
        }
    }

    fn load(&mut self, flavour: Flavour) -> Result<Program> {
        self.check_cancelled()?;
        let flavour = Flavour {
            is_in_locks: self.is_in_locks,
            ..flavour
        };
        let program = (self.load)(&flavour).map_err(features::blame)?;
        self.attachment.keep_program(duplicate(&program)?);
        Ok(program)
    }

    fn make_room_for_descriptors(&self, count: usize) {
        sys::make_room_for_descriptors(self.runtime.settings(), count);
    }

    /// The threads in the scope, and perhaps some that have exited.
    fn threads(&self) -> Result<Vec<u32>> {
        let tids = match self.scope {
            Scope::Family(_) | Scope::Cgroup => Roll::of(self.runtime)?.tids(),
            Scope::Process(pid) => tasks::threads(pid),
            Scope::System => Vec::new(),
        };
        self.make_room_for_descriptors(tids.len());
        Ok(tids)
    }

    /// The event that tasks born in the scope get a copy of.
    fn inherited(&self, event: sys::perf::Event) -> sys::perf::Event {
        event.inherited(matches!(self.scope, Scope::Family(_)))
    }
}

/// Whether perf events on a scope's threads reach all that join it. A process can be moved into a
/// cgroup, and nothing holds it until it has events.
fn is_inheritable(scope: Scope) -> bool {
    matches!(scope, Scope::Family(_) | Scope::Process(_))
}

fn flavour(entry: ProgramName, constants: [u64; 2]) -> Flavour {
    Flavour {
        entry: Some(entry),
        constants,
        ..Flavour::default()
    }
}

fn duplicate(object: impl AsFd) -> Result<OwnedFd> {
    let copy = object.as_fd().try_clone_to_owned();
    copy.map_err(|error| Error::system("keep a BPF object open", error))
}

/// Opens an event on a thread, unless that has exited.
fn open_on_thread(event: sys::perf::Event, tid: u32) -> std::io::Result<Option<OwnedFd>> {
    match event.open(sys::perf::Place::Thread(tid)) {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
        outcome => outcome.map(Some),
    }
}
