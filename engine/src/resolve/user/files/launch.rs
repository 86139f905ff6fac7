//! Which program a target runs, and with which loader.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use tracelua_probes::{CommandInfo, TargetInfo};

use super::loader::{Loader, is_loader};
use super::surroundings::Surroundings;
use super::{launchers, process};
use crate::binary::{Binaries, Binary, Root};
use crate::error::{Error, ErrorKind, Result};

const MOST_LAUNCHERS: usize = 16;

pub(super) struct Launch {
    pub loader: Loader,
    /// Absent without a target, and for an empty cgroup.
    pub program: Option<Result<Arc<Binary>>>,
    /// The programs, such as `chroot`, that a command runs on its way to this one.
    pub launchers: Vec<(Loader, Arc<Binary>)>,
}

impl Launch {
    pub fn of(binaries: Arc<Binaries>, target: Option<&TargetInfo>) -> Self {
        let mut surroundings = Surroundings {
            binaries,
            container: None,
            mounts: None,
            environment: Vec::new(),
            folder: PathBuf::new(),
        };
        match target {
            Some(TargetInfo {
                command: Some(command),
                ..
            }) => Self::of_command(surroundings, command),
            Some(target) if target.pid != 0 => Self::of_process(surroundings, target.pid),
            _ => {
                surroundings.environment = env::vars_os().collect();
                Self::direct(surroundings, None)
            }
        }
    }

    fn direct(surroundings: Surroundings, program: Option<Result<Arc<Binary>>>) -> Self {
        let opened = program.as_ref().and_then(|it| it.as_deref().ok());
        Self {
            loader: Loader::of(surroundings, opened),
            program,
            launchers: Vec::new(),
        }
    }

    fn of_command(mut surroundings: Surroundings, command: &CommandInfo) -> Self {
        (surroundings.environment, surroundings.folder) =
            (command.env.clone(), command.cwd.clone());
        let mut program = match surroundings.program(&command.path) {
            Ok(program) => program,
            error => return Self::direct(surroundings, Some(error)),
        };
        let (mut words, mut launchers) = (&command.words[..], Vec::new());
        while launchers.len() < MOST_LAUNCHERS
            && let Some((inner, next, rest)) = launched(&surroundings, words)
        {
            launchers.push((Loader::of(surroundings, Some(&program)), program));
            (surroundings, program, words) = (inner, next, rest);
        }
        Self {
            launchers,
            ..Self::maybe_by_loader(surroundings, program, words, || None)
        }
    }

    fn of_process(mut surroundings: Surroundings, pid: u32) -> Self {
        let thread = process::live_thread(pid);
        let is_apart = Root::of(thread).is_ok_and(|root| !root.is_ours());
        surroundings.container = is_apart.then_some(thread);
        surroundings.environment = process::environment(thread);
        surroundings.folder = fs::read_link(format!("/proc/{thread}/cwd")).unwrap_or_default();
        let (binaries, link) = (surroundings.binaries.clone(), process::program_link(thread));
        if fs::read_link(&link).is_err() {
            let why = "it has ended, is a kernel thread, or is another user's";
            let text = format!("cannot read the program of process {pid}: {why}");
            return Self::direct(surroundings, Some(Err(Error::new(ErrorKind::Target, text))));
        }
        // The process may have changed its folder or its title since, so its mappings tell best.
        let mapped = || (process::mapped(&binaries, thread).into_iter()).find(|it| is_program(it));
        match binaries.open(&link) {
            Ok(file) => Self::maybe_by_loader(surroundings, file, &process::words(thread), mapped),
            Err(error) => Self::direct(surroundings, Some(Err(error.into()))),
        }
    }

    /// If the file that is executed is a dynamic loader, the program is the one that it loads.
    fn maybe_by_loader(
        surroundings: Surroundings,
        executed: Arc<Binary>,
        words: &[OsString],
        mapped_program: impl Fn() -> Option<Arc<Binary>>,
    ) -> Self {
        if !is_loader(&executed) {
            return Self::direct(surroundings, Some(Ok(executed)));
        }
        let (options, command) =
            (words.get(1..).and_then(launchers::unwrap_loader)).unwrap_or_default();
        let loader = Loader::new(surroundings, Some(executed.clone()), options);
        // Given a bare name, musl looks in the current folder, and glibc where libraries are.
        let named = || {
            let name = command.first()?;
            let here = loader.surroundings.open(name.as_ref()).ok();
            here.or_else(|| loader.library(name.to_str()?, &[]).pop())
        };
        Self {
            program: Some(Ok(mapped_program().or_else(named).unwrap_or(executed))),
            loader,
            launchers: Vec::new(),
        }
    }
}

/// If the words call a launcher: the surroundings, the program and the words of its command.
fn launched<'a>(
    outer: &Surroundings,
    words: &'a [OsString],
) -> Option<(Surroundings, Arc<Binary>, &'a [OsString])> {
    let (name, arguments) = words.split_first()?;
    let (name, mut inner) = (Path::new(name).file_name()?.to_str()?, outer.clone());
    let command = launchers::unwrap(name, arguments, &mut inner)?;
    let program = inner.program(&inner.which(command.first()?)?).ok()?;
    Some((inner, program, command))
}

/// Whether a file is a dynamic program. A library that can be run, as glibc can, has a soname.
pub(super) fn is_program(file: &Binary) -> bool {
    file.dynamic().interpreter.is_some() && file.dynamic().soname.is_none()
}
