//! Takes the terminal for a screen, and gives it back as it was.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rustix::stdio::stdout;
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetwinsize,
    tcsetattr,
};

/// The alternate screen, with no cursor and no wrapping.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &[u8] = b"\x1b[m\x1b[?7h\x1b[?25h\x1b[?1049l";
/// For a terminal that does not know its own.
const DEFAULT_SIZE: (usize, usize) = (80, 24);

/// These two need no lock, so that a signal handler can use them.
static FOUND_MODES: OnceLock<Termios> = OnceLock::new();
static IS_TAKEN: AtomicBool = AtomicBool::new(false);
/// Set while a screen is open, even if it is suspended.
static KEYBOARD: Mutex<Option<File>> = Mutex::new(None);

fn keyboard() -> MutexGuard<'static, Option<File>> {
    KEYBOARD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Columns and rows.
pub fn size() -> (usize, usize) {
    let size = tcgetwinsize(stdout())
        .ok()
        .filter(|it| it.ws_col > 0 && it.ws_row > 0);
    size.map_or(DEFAULT_SIZE, |it| (it.ws_col.into(), it.ws_row.into()))
}

/// In the background, the screen waits for `resume`.
pub fn open() -> io::Result<()> {
    // Opened anew, so that standard input stays blocking for the shell and the command.
    let mut options = File::options();
    options
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    // After `su`, the terminal belongs to another user, and only the second name opens it.
    let file = (options.open("/proc/self/fd/1")).or_else(|_| options.open("/dev/tty"))?;
    *keyboard() = Some(file);
    resume();
    Ok(())
}

pub fn close() {
    let mut keyboard = keyboard();
    restore_at_once();
    *keyboard = None;
}

/// Takes the terminal if a screen is open, lacks it and may have it. Says whether it did.
pub fn resume() -> bool {
    let keyboard = keyboard();
    keyboard.is_some() && !IS_TAKEN.load(Ordering::SeqCst) && !is_in_background() && take().is_ok()
}

fn take() -> io::Result<()> {
    let current = tcgetattr(stdout())?;
    let mut modes = FOUND_MODES.get_or_init(|| current).clone();
    modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
    // Ctrl-S would block the tracer.
    modes.input_modes -= InputModes::IXON;
    modes.special_codes[SpecialCodeIndex::VMIN] = 1;
    modes.special_codes[SpecialCodeIndex::VTIME] = 0;
    IS_TAKEN.store(true, Ordering::SeqCst);
    write_all(ENTER);
    Ok(tcsetattr(stdout(), OptionalActions::Now, &modes)?)
}

/// Safe in a signal handler.
pub fn restore_at_once() {
    if let (true, Some(modes)) = (IS_TAKEN.swap(false, Ordering::SeqCst), FOUND_MODES.get()) {
        write_all(LEAVE);
        // The modes are then the shell's, and setting them would stop us.
        if !is_in_background() {
            let _ = tcsetattr(stdout(), OptionalActions::Now, modes);
        }
    }
}

/// Gives the terminal back for the time of `pause`, and until `resume`.
pub fn lend_back(pause: impl FnOnce()) {
    let _keyboard = keyboard();
    restore_at_once();
    pause();
}

/// What has been typed. It does not wait.
pub fn read() -> Vec<u8> {
    let mut typed = Vec::new();
    if let Some(file) = keyboard().as_ref().filter(|_| is_ours()) {
        let _ = file.take(4096).read_to_end(&mut typed);
    }
    typed
}

/// Does nothing while the screen is closed or suspended.
pub fn write(bytes: &[u8]) {
    let _keyboard = keyboard();
    if is_ours() {
        write_all(bytes);
    }
}

fn is_ours() -> bool {
    IS_TAKEN.load(Ordering::SeqCst) && !is_in_background()
}

fn is_in_background() -> bool {
    // Not rustix, whose `Pid` cannot hold the 0 of a group that lies outside our pid namespace.
    // SAFETY: these take no pointer.
    let (foreground, ours) = unsafe { (libc::tcgetpgrp(libc::STDOUT_FILENO), libc::getpgrp()) };
    foreground >= 0 && foreground != ours
}

/// Takes no lock, as `io::stdout` would. A terminal that fails has hung up, and SIGHUP follows.
fn write_all(mut bytes: &[u8]) {
    while let Ok(length @ 1..) = rustix::io::retry_on_intr(|| rustix::io::write(stdout(), bytes)) {
        bytes = &bytes[length..];
    }
}
