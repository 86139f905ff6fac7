//! What signals do.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, Ordering};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::low_level;
use tracelua_engine::Handle;

use crate::failure::Failure;

/// The first signal ends the run. The second drops the events that wait, and the third kills.
pub fn stop_on_request(handle: &Handle) -> Result<(), Failure> {
    [SIGINT, SIGTERM, SIGHUP, SIGQUIT]
        .into_iter()
        .try_for_each(|signal| escalate(signal, handle.clone()))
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
    if signal == SIGHUP && is_ignored(signal) {
        return Ok(());
    }
    static RECEIVED: AtomicU32 = AtomicU32::new(0);
    let react = move || match RECEIVED.fetch_add(1, Ordering::SeqCst) {
        0 => handle.stop(),
        1 => handle.interrupt(),
        _ => drop(low_level::emulate_default_handler(signal)),
    };
    // SAFETY: atomics, a handle's methods and the emulation are all safe in a signal handler.
    registered(unsafe { low_level::register(signal, react) })
}

/// As it is under `nohup`.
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
