//! The prompt. One thread reads input, while this one runs the tracer.

mod commands;
mod editor;
mod input;
mod session;
mod tools;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU32;

use rustix::process::{Pid, setpgid};
use rustix::stdio::dup2_stdin;
use tracelua_engine::{Builder, Summary, Tracer};

use crate::console::Console;
use crate::failure::Failure;
use crate::options::Options;
use crate::signals;
use session::Session;

/// How often Ctrl-C has come and not yet been dealt with.
static INTERRUPTS: AtomicU32 = AtomicU32::new(0);

pub fn run(
    builder: Builder,
    options: &Options,
    console: &Console,
    load: impl FnOnce(&mut Tracer) -> tracelua_engine::Result<()>,
) -> Result<Summary, Failure> {
    let is_terminal = io::stdin().is_terminal();
    let tracer = without_input(|| signals::build_with_callers_signals(builder))
        .map_err(Failure::error)??;
    console.stop_on_failure(tracer.handle());
    if is_terminal {
        signals::interrupt_on_request(&tracer.handle(), &INTERRUPTS)?;
        if let Some(pid) = tracer.target_pid().filter(|_| options.has_command()) {
            // In a group of its own, the command does not get the prompt's Ctrl-C.
            let _ = setpgid(Pid::from_raw(pid as i32), None);
        }
    } else {
        signals::stop_on_request(&tracer.handle())?;
    }
    Session::open(tracer, options, console, is_terminal, load)?.run()
}

/// A command that is forked meanwhile gets no input, and so cannot take the prompt's.
fn without_input<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    let saved = io::stdin().as_fd().try_clone_to_owned()?;
    dup2_stdin(File::open("/dev/null")?)?;
    let result = work();
    dup2_stdin(&saved)?;
    Ok(result)
}
