//! A handle on a process that stays true when its pid is reused.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::{Error, Result, tasks};

#[derive(Debug)]
pub struct Process {
    pid: u32,
    pidfd: OwnedFd,
}

impl Process {
    pub fn open(pid: u32) -> Result<Self> {
        let id = i32::try_from(pid).ok().and_then(Pid::from_raw);
        let pidfd = id.map_or(Err(Errno::INVAL), |id| pidfd_open(id, PidfdFlags::empty()));
        let pidfd = pidfd.map_err(|error| match (error, tasks::process_of(pid)) {
            (_, Some(process)) if process != pid => Error::Target(format!(
                "{pid} is a thread; give the pid of its process, {process}"
            )),
            (Errno::SRCH | Errno::INVAL | Errno::NOENT, _) => Error::Target(format!(
                "no process has pid {pid}; look it up with ps or pgrep"
            )),
            _ => Error::system(format!("open process {pid}"), error.into()),
        })?;
        Ok(Self { pid, pidfd })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Whether all of its threads have exited.
    pub fn has_ended(&self) -> bool {
        let mut watched = [PollFd::new(&self.pidfd, PollFlags::IN)];
        poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// For a child that the host has reaped, or the kernel because the host ignores SIGCHLD. Only
    /// recent kernels keep the status.
    pub(super) fn status_after_reaping(&self) -> Option<ExitStatus> {
        const TRIES: u32 = 100;
        let wanted = u64::from(libc::PIDFD_INFO_EXIT);
        for _ in 0..TRIES {
            // SAFETY: all zeros is a valid `pidfd_info`.
            let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
            info.mask = wanted;
            // SAFETY: the request has the size of `info`, which outlives the call.
            if unsafe { libc::ioctl(self.pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &mut info) } < 0 {
                break;
            }
            if info.mask & wanted != 0 {
                return Some(ExitStatus::from_raw(info.exit_code));
            }
            // The kernel stores it just after the child can no longer be waited for.
            thread::sleep(Duration::from_millis(1));
        }
        None
    }

    /// Does nothing if it has ended.
    pub(super) fn signal(&self, signal: Signal) {
        let _ = pidfd_send_signal(&self.pidfd, signal);
    }
}

/// Readable once it has ended.
impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}
