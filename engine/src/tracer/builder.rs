//! The options of a tracer.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use tracelua_probes::command::Signals;
use tracelua_probes::{Timer, Waiter};

use super::environment::Overrides;
use super::families::{self, States};
use super::overhead::Overhead;
use super::target::{CommandOptions, Target, TargetSpec};
use super::{Phase, Tracer};
use crate::binary::Binaries;
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::host::{Host, OutputListener};
use crate::lua::{self, Watchdog};
use crate::notice::{Notice, Notices};
use crate::output::{Output, otlp};

/// Describes a [`Tracer`]. Without a target, probes fire for the whole system.
#[derive(Default)]
#[must_use]
pub struct Builder {
    target: Option<TargetSpec>,
    command: CommandOptions,
    pub(super) overrides: Overrides,
    duration: Option<Duration>,
    max_overhead: Option<f64>,
    script_name: OsString,
    arguments: Vec<OsString>,
    output: Option<OutputListener>,
    notices: Notices,
    memory_limit: Option<usize>,
    action_time_limit: Option<Duration>,
    sandboxed: bool,
    json: bool,
    explaining: bool,
}

impl Builder {
    /// Traces a command, its threads and its descendants, from its first instruction. It does not
    /// run before [`Tracer::start`], and gets SIGTERM if it outlives the run.
    pub fn command(mut self, words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.target = Some(TargetSpec::Command(
            words.into_iter().map(Into::into).collect(),
        ));
        self
    }

    /// Gives the command these variables and no others, in place of the host's environment.
    pub fn command_environment(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        let pairs = variables.into_iter();
        self.command.environment = Some(
            pairs
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        );
        self
    }

    /// Runs the command in this directory, in place of the host's. The program is still found
    /// from the host's directory and `PATH`.
    pub fn command_directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.command.directory = Some(directory.into());
        self
    }

    /// Gives the command the signal mask of the thread that calls [`build`](Self::build), and every
    /// signal that is ignored then. By default its mask is empty, and SIGPIPE is not ignored.
    pub fn inherit_signals(mut self, inherit: bool) -> Self {
        self.command.signals = if inherit {
            Signals::Inherited
        } else {
            Signals::Reset
        };
        self
    }

    /// Traces a running process, its threads and its descendants.
    ///
    /// With [`std::process::id`], that is the host itself, less the tracer's own work.
    pub fn pid(mut self, pid: u32) -> Self {
        self.target = Some(TargetSpec::Process(pid));
        self
    }

    /// Traces every process in a cgroup v2 and below it, now and later, until the cgroup is removed.
    /// The host is left out.
    ///
    /// The path is as `/proc/PID/cgroup` has it, or is that of the cgroup's directory.
    pub fn cgroup(mut self, path: impl Into<PathBuf>) -> Self {
        self.target = Some(TargetSpec::Cgroup(path.into()));
        self
    }

    /// Like [`cgroup`](Self::cgroup), for the cgroup of a container. A unique prefix of the id will do.
    pub fn container(mut self, id: impl Into<String>) -> Self {
        self.target = Some(TargetSpec::Container(id.into()));
        self
    }

    /// Ends the run this long after its start.
    pub fn duration(mut self, duration: Duration) -> Self {
        self.duration = Some(duration);
        self
    }

    /// Detaches the costliest probes, with a warning and a line among the losses, once probes take
    /// more than this percentage of the target's CPU time. It must be above 0, and at most 100.
    pub fn max_overhead(mut self, percent: f64) -> Self {
        self.max_overhead = Some(percent);
        self
    }

    /// Fills the scripts' table `arg`: the name at 0, and the arguments from 1.
    pub fn script_arguments(
        mut self,
        name: impl Into<OsString>,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        self.script_name = name.into();
        self.arguments = arguments.into_iter().map(Into::into).collect();
        self
    }

    /// Receives what scripts print, and the results. By default that is dropped.
    pub fn on_output(mut self, listener: impl FnMut(Output) + 'static) -> Self {
        self.output = Some(Box::new(listener));
        self
    }

    /// Receives warnings, actions' errors and progress, from any of the tracer's threads.
    pub fn on_notice(mut self, listener: impl FnMut(Notice) + Send + 'static) -> Self {
        self.notices = Notices::new(Box::new(listener));
        self
    }

    /// Caps the bytes that Lua may allocate. What a script makes the tracer copy or keep outside
    /// Lua is then limited too, each to twice as much, or to 16 and 64 MiB if that is more.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// Makes it an error for one action to run Lua code for longer than this.
    pub fn action_time_limit(mut self, limit: Duration) -> Self {
        self.action_time_limit = Some(limit);
        self
    }

    /// Removes `os`, `io`, `debug`, and every other way to write files or open sockets, and
    /// refuses `trampoline=true`. A script can still trace, and so read, whatever the host's
    /// privileges allow.
    pub fn sandboxed(mut self, sandboxed: bool) -> Self {
        self.sandboxed = sandboxed;
        self
    }

    /// Tells scripts that their output is shown as JSON, so that tools print records, not columns.
    pub fn json(mut self, json: bool) -> Self {
        self.json = json;
        self
    }

    /// Makes a tracer for [`Tracer::explain`] alone, which loads nothing and starts no command.
    pub fn explain_only(mut self, explain_only: bool) -> Self {
        self.explaining = explain_only;
        self
    }

    /// Checks the target, and makes the Lua state. This needs no privileges.
    pub fn build(self) -> Result<Tracer> {
        if let Some(percent) = self.max_overhead.filter(|&it| !(it > 0.0 && it <= 100.0)) {
            return Err(Error::script(format!(
                "the limit on overhead must be above 0 and at most 100 %, not {percent}"
            )));
        }
        let open = |spec| Target::open(spec, self.command);
        let (target, info) = self.target.map(open).transpose()?.unzip();
        let (handle, waiter, timer) = (Handle::new()?, Waiter::new()?, Timer::new()?);
        let descriptors = [handle.fd(), timer.as_fd()].into_iter();
        for descriptor in descriptors.chain(target.as_ref().and_then(Target::fd)) {
            waiter.watch(descriptor)?;
        }

        (target.iter()).for_each(|it| it.warn_of_hidden_processes(&self.notices));

        let lua = lua::new_state(self.sandboxed, self.overrides.lua_path())?;
        let binaries =
            Binaries::with_settings(self.notices.clone(), |name| self.overrides.variable(name));
        let mut host = Host::new(
            self.notices,
            binaries,
            self.overrides.probe_settings(),
            info,
            self.output.unwrap_or_else(|| Box::new(drop)),
        );
        (host.explaining, host.sandboxed, host.json) = (self.explaining, self.sandboxed, self.json);
        host.shows_verifier_log = self.overrides.shows_verifier_log();
        host.otlp = otlp::Variables::read(|name| self.overrides.variable(name));
        let requests = handle.clone();
        host.is_cancelled = Box::new(move || requests.is_stopping() || requests.is_interrupting());
        let host = Rc::new(host);
        let watchdog = Watchdog::new(&host, handle.clone(), self.action_time_limit);
        let States {
            probing,
            stacks,
            store,
            memory,
            ..
        } = families::install(&lua, &host, &watchdog)?;
        let arg = lua.create_table()?;
        for (word, index) in [self.script_name].iter().chain(&self.arguments).zip(0..) {
            arg.raw_set(index, lua.create_string(word.as_bytes())?)?;
        }
        lua.globals().raw_set("arg", arg)?;
        if let Some(bytes) = self.memory_limit {
            watchdog.limit_memory(&lua, bytes)?;
        }
        Ok(Tracer {
            probes: probing.probes.clone(),
            resolvers: probing.resolvers.clone(),
            planner: probing.planner.clone(),
            attacher: probing.attacher.clone(),
            costs: probing.costs.clone(),
            host,
            memory,
            stacks,
            store,
            watchdog,
            handle,
            target,
            inbox: None,
            stopper: None,
            hazards: Default::default(),
            overhead: Overhead::new(self.max_overhead),
            waiter,
            timer,
            phase: Phase::Loading,
            duration: self.duration,
            deadline: None,
            last_hit: u64::MAX.into(),
            next_chores: 0,
            next_sweep: 0,
            next_survey: 0,
            failures: 0,
            has_lost_a_guest: false,
            ending: None,
            summary: None,
            lua,
        })
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder")
            .field("target", &self.target)
            .finish_non_exhaustive()
    }
}
