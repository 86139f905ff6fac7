//! What signals do.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use signal_hook::consts::{
    SIGABRT, SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1,
    SIGUSR2, SIGXCPU, SIGXFSZ,
};
use signal_hook::iterator::Signals;
use signal_hook::low_level;
use signal_hook_registry::register_sigaction;
use tracelua_engine::{Builder, Handle, Tracer};

use crate::failure::Failure;
use crate::terminal_mode;

static CALLER_IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);
static KEY_WENT_TO_COMMAND: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores SIGPIPE before `main`, and the loader calls this before that.
#[used]
// SAFETY: the function makes one system call and sets an atomic, which needs no runtime.
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        CALLER_IGNORED_SIGPIPE.store(is_ignored(SIGPIPE), Ordering::Relaxed);
    }
    note
};

/// Builds a tracer whose command has the signal mask and the ignored signals of our caller.
pub fn build_with_callers_signals(builder: Builder) -> tracelua_engine::Result<Tracer> {
    set_ignored(SIGPIPE, CALLER_IGNORED_SIGPIPE.load(Ordering::Relaxed));
    let tracer = builder.inherit_signals(true).build();
    set_ignored(SIGPIPE, true);
    // While it is ignored, the kernel throws away the status of each child.
    set_ignored(SIGCHLD, false);
    tracer
}

/// The first signal ends the run. The second drops the events that wait, and the third kills.
///
/// Before these, one Ctrl-C or Ctrl-\ is left to a running command.
pub fn stop_on_request(handle: &Handle) -> Result<(), Failure> {
    [SIGINT, SIGTERM, SIGHUP, SIGQUIT]
        .into_iter()
        .try_for_each(|signal| escalate(signal, handle.clone()))
}

/// From now on, Ctrl-Z, a panic and the signals that kill give the terminal back first.
pub fn guard_terminal() -> std::io::Result<()> {
    static IS_GUARDED: AtomicBool = AtomicBool::new(false);
    if IS_GUARDED.swap(true, Ordering::SeqCst) {
        return Ok(());
    }
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        terminal_mode::restore_at_once();
        report_panic(panic);
    }));
    let fatal = [SIGABRT, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ];
    for signal in fatal.into_iter().filter(|&it| !is_ignored(it)) {
        // SAFETY: restoring the terminal and the emulation are both safe in a signal handler.
        unsafe { low_level::register(signal, move || die_of(signal)) }?;
    }
    if !is_ignored(SIGTSTP) {
        // A thread, unlike a handler, can wait for a frame that is half drawn.
        let mut requests = Signals::new([SIGTSTP])?;
        let serve = move || {
            requests
                .forever()
                .for_each(|_| terminal_mode::lend_back(suspend))
        };
        std::thread::Builder::new().spawn(serve)?;
    }
    Ok(())
}

/// Stops by SIGTSTP itself, which the kernel passes over if no shell could continue us.
fn suspend() {
    // SAFETY: zeros are a valid action, the default one, and the handler is put back as it was.
    unsafe {
        let (default, mut handler) = std::mem::zeroed();
        libc::sigaction(SIGTSTP, &raw const default, &raw mut handler);
        libc::raise(SIGTSTP);
        libc::sigaction(SIGTSTP, &raw const handler, std::ptr::null_mut());
    }
}

/// Whether a Ctrl-C has been left to the command.
pub fn key_went_to_command() -> bool {
    KEY_WENT_TO_COMMAND.load(Ordering::SeqCst)
}

/// At the prompt, Ctrl-C only interrupts.
pub fn interrupt_on_request(
    handle: &Handle,
    interrupted: &'static AtomicU32,
) -> Result<(), Failure> {
    [SIGTERM, SIGHUP, SIGQUIT]
        .into_iter()
        .try_for_each(|signal| escalate(signal, handle.clone()))?;
    let handle = handle.clone();
    let interrupt = move || {
        interrupted.fetch_add(1, Ordering::SeqCst);
        handle.interrupt();
    };
    // SAFETY: atomics and a handle's methods are safe in a signal handler.
    registered(unsafe { low_level::register(SIGINT, interrupt) })
}

fn escalate(signal: i32, handle: Handle) -> Result<(), Failure> {
    // As it is under `nohup`.
    if signal == SIGHUP && is_ignored(signal) {
        return Ok(());
    }
    static RECEIVED: AtomicU32 = AtomicU32::new(0);
    let react = move |info: &libc::siginfo_t| {
        let is_key_press = info.si_code == libc::SI_KERNEL && matches!(signal, SIGINT | SIGQUIT);
        if is_key_press
            && RECEIVED.load(Ordering::SeqCst) == 0
            && let Some(command) = handle.running_command()
            && !KEY_WENT_TO_COMMAND.swap(true, Ordering::SeqCst)
        {
            return forward_if_missed(signal, command as libc::pid_t);
        }
        match RECEIVED.fetch_add(1, Ordering::SeqCst) {
            0 => handle.stop(),
            1 => handle.interrupt(),
            _ => die_of(signal),
        }
    };
    // SAFETY: atomics, a handle's methods, plain system calls and the emulation are all safe in a
    // signal handler.
    registered(unsafe { register_sigaction(signal, react) })
}

/// Does what a fatal signal does by default, but leaves the terminal as it was found.
fn die_of(signal: i32) {
    terminal_mode::restore_at_once();
    let _ = low_level::emulate_default_handler(signal);
}

/// The terminal signals our process group. A command that has made its own, as `timeout` does,
/// would be in the foreground if a shell had started it.
fn forward_if_missed(signal: i32, command: libc::pid_t) {
    // Not rustix, whose `Pid` cannot hold the 0 of a group that lies outside our pid namespace.
    // SAFETY: these take no pointer.
    unsafe {
        match libc::getpgid(command) {
            group if group == command => libc::killpg(group, signal),
            group if group != libc::getpgrp() => libc::kill(command, signal),
            _ => 0,
        }
    };
}

fn set_ignored(signal: i32, is_ignored: bool) {
    let disposition = if is_ignored {
        libc::SIG_IGN
    } else {
        libc::SIG_DFL
    };
    // SAFETY: installs no handler, and replaces none.
    unsafe { libc::signal(signal, disposition) };
}

fn is_ignored(signal: i32) -> bool {
    let mut current = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: only reads the disposition, into memory for which zeros are valid too.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), current.as_mut_ptr());
        current.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

fn registered<T>(outcome: std::io::Result<T>) -> Result<(), Failure> {
    outcome
        .map(drop)
        .map_err(|error| Failure::error(format!("cannot handle signals: {error}")))
}
