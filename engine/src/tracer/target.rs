//! The process or the cgroup that a tracer starts or follows.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use tracelua_probes::cgroup::Cgroup;
use tracelua_probes::command::{self, Command, Process, Signals};
use tracelua_probes::cpu_time::FamilyClock;
use tracelua_probes::family::Family;
use tracelua_probes::{CommandInfo, Runtime, TargetInfo, tasks};

use super::Ending;
use crate::declared::Invocation;
use crate::error::{Error, ErrorKind, Result};
use crate::handle::Handle;
use crate::notice::Notices;

#[derive(Debug)]
pub(super) enum TargetSpec {
    Command(Vec<OsString>),
    Process(u32),
    Cgroup(PathBuf),
    Container(String),
}

/// How a command starts. What is not given is as the host has it.
#[derive(Default)]
pub(super) struct CommandOptions {
    pub signals: Signals,
    pub environment: Option<Vec<(OsString, OsString)>>,
    pub directory: Option<PathBuf>,
}

impl CommandOptions {
    fn locate(&self, name: &OsStr, words: &[OsString]) -> Result<CommandInfo> {
        let path = command::locate(name)?;
        let (path, cwd) = match &self.directory {
            Some(directory) => anchor(&path, directory).map_err(|error| {
                let (name, directory) = (name.display(), directory.display());
                Error::new(
                    ErrorKind::Target,
                    format!("cannot run {name} in {directory}: {error}"),
                )
            })?,
            None => (path, env::current_dir().unwrap_or_else(|_| ".".into())),
        };
        let env = (self.environment.clone()).unwrap_or_else(|| env::vars_os().collect());
        Ok(CommandInfo {
            path,
            words: words.to_vec(),
            env,
            cwd,
        })
    }
}

/// Makes both paths absolute, so that the change of directory leaves their meaning alone.
fn anchor(program: &Path, directory: &Path) -> io::Result<(PathBuf, PathBuf)> {
    if !directory.metadata()?.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    Ok((path::absolute(program)?, path::absolute(directory)?))
}

enum Root {
    Command(Command),
    Process(Process),
    Cgroup {
        cgroup: Arc<Cgroup>,
        /// Its CPU time at the first survey and at the last.
        cpu_times: Option<(Duration, Duration)>,
    },
}

impl Root {
    fn of_cgroup(cgroup: Cgroup) -> (Self, TargetInfo) {
        let (cgroup, cpu_times) = (Arc::new(cgroup), None);
        let info = TargetInfo::of_cgroup(cgroup.clone());
        (Self::Cgroup { cgroup, cpu_times }, info)
    }
}

pub(super) struct Target {
    root: Root,
    family: Option<Family>,
    invocation: Invocation,
    /// As of the last survey.
    processes: Vec<u32>,
    clock: FamilyClock,
}

impl Target {
    pub fn open(spec: TargetSpec, options: CommandOptions) -> Result<(Self, TargetInfo)> {
        let mut invocation = Invocation::default();
        let (root, info) = match spec {
            TargetSpec::Process(pid) => (
                Root::Process(Process::open(pid)?),
                TargetInfo::of_process(pid),
            ),
            TargetSpec::Cgroup(path) => Root::of_cgroup(Cgroup::at(&path)?),
            TargetSpec::Container(id) => Root::of_cgroup(Cgroup::of_container(&id)?),
            TargetSpec::Command(words) => {
                let name = words
                    .first()
                    .ok_or_else(|| Error::new(ErrorKind::Target, "the command is empty"))?;
                let info = options.locate(name, &words)?;
                invocation = Invocation::of_command(&words, &info.env);
                let cwd = options.directory.is_some().then_some(&*info.cwd);
                let command =
                    Command::prepare(&info.path, &words, &info.env, cwd, options.signals)?;
                let info = TargetInfo {
                    pid: command.pid(),
                    command: Some(info),
                    cgroup: None,
                };
                (Root::Command(command), info)
            }
        };
        let target = Self {
            root,
            family: None,
            invocation,
            processes: Vec::new(),
            clock: FamilyClock::default(),
        };
        Ok((target, info))
    }

    /// Readable once the first process has ended. Nothing signals that a cgroup is removed.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        match &self.root {
            Root::Command(command) => Some(command.as_fd()),
            Root::Process(process) => Some(process.as_fd()),
            Root::Cgroup { .. } => None,
        }
    }

    /// Has the kernel keep track of the threads and descendants.
    pub fn track(&mut self, runtime: &Arc<Runtime>) -> Result<()> {
        if self.family.is_none() {
            self.family = Some(match &self.root {
                Root::Command(command) => Family::track(runtime, command.pid(), command.is_held())?,
                Root::Process(process) => Family::track(runtime, process.pid(), false)?,
                Root::Cgroup { cgroup, .. } => Family::track_cgroup(runtime, cgroup)?,
            });
            runtime.set_has_target();
            self.survey();
        }
        Ok(())
    }

    /// Finds the family's processes, and reads their CPU times.
    pub fn survey(&mut self) {
        if let Root::Cgroup { cgroup, cpu_times } = &mut self.root {
            self.processes = cgroup.processes();
            if let Some(now) = cgroup.cpu_time() {
                cpu_times.get_or_insert((now, now)).1 = now;
            }
        } else if let Some(family) = &self.family {
            self.processes = tasks::processes();
            self.processes.retain(|&pid| family.contains(pid));
            self.clock.update(&self.processes);
        }
    }

    pub fn warn_of_hidden_processes(&self, notices: &Notices) {
        if matches!(&self.root, Root::Cgroup { cgroup, .. } if cgroup.has_hidden_processes()) {
            notices.warn(
                "the target has processes outside tracelua's pid namespace. Their events count, but \
                 their pid() is 0, and their files, user stacks and threads cannot be seen; give \
                 tracelua the host's pid namespace",
            );
        }
    }

    pub fn processes(&self) -> &[u32] {
        &self.processes
    }

    pub fn restart_clock(&mut self) {
        self.clock = FamilyClock::default();
        if let Root::Cgroup { cpu_times, .. } = &mut self.root {
            *cpu_times = None;
        }
        self.survey();
    }

    /// As of the last survey.
    pub fn cpu_time(&self) -> Duration {
        match self.root {
            Root::Cgroup {
                cpu_times: Some((first, last)),
                ..
            } => last.saturating_sub(first),
            _ => self.clock.elapsed(),
        }
    }

    pub fn invocation_if_held(&self) -> Option<&Invocation> {
        matches!(&self.root, Root::Command(command) if command.is_held())
            .then_some(&self.invocation)
    }

    pub fn release(&mut self, handle: &Handle) -> Result<()> {
        match &mut self.root {
            Root::Command(command) => {
                handle.set_running_command(Some(command.pid()));
                let outcome = command.release();
                Ok(outcome.inspect_err(|_| handle.set_running_command(None))?)
            }
            Root::Process(_) | Root::Cgroup { .. } => Ok(()),
        }
    }

    pub fn ending(&mut self, handle: &Handle) -> Option<Ending> {
        let has_ended = match &self.root {
            Root::Command(command) => command.has_ended(),
            Root::Process(process) => process.has_ended(),
            Root::Cgroup { cgroup, .. } => cgroup.is_removed(),
        };
        if !has_ended {
            return None;
        }
        // Reaping frees the pid, and with it the CPU time.
        handle.set_running_command(None);
        self.survey();
        match &mut self.root {
            Root::Command(command) => match command.try_wait() {
                Ok(status) => status.map(Ending::CommandEnded),
                // Something else in the host has reaped it.
                Err(_) => Some(Ending::ProcessEnded),
            },
            Root::Process(_) => Some(Ending::ProcessEnded),
            Root::Cgroup { .. } => Some(Ending::CgroupRemoved),
        }
    }

    /// Sends SIGTERM to a command that still runs.
    pub fn let_go(&mut self) {
        if let Root::Command(command) = &mut self.root {
            command.terminate();
        }
    }
}
