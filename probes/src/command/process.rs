//! A handle on a process that stays true when its pid is reused.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;

use crate::attach::sys;
use crate::{Error, Result};

#[derive(Debug)]
pub struct Process {
    pid: u32,
    pidfd: OwnedFd,
}

impl Process {
    pub fn open(pid: u32) -> Result<Self> {
        // SAFETY: takes no pointer, and returns a new descriptor.
        let pidfd = unsafe { sys::descriptor(libc::syscall(libc::SYS_pidfd_open, pid, 0)) };
        let pidfd = pidfd.map_err(|error| match (error.raw_os_error(), process_of(pid)) {
            (_, Some(process)) if process != pid => Error::Target(format!(
                "{pid} is a thread; give the pid of its process, {process}"
            )),
            (Some(libc::ESRCH | libc::EINVAL | libc::ENOENT), _) => Error::Target(format!(
                "no process has pid {pid}; look it up with ps or pgrep"
            )),
            _ => Error::system(format!("open process {pid}"), error),
        })?;
        Ok(Self { pid, pidfd })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Whether all of its threads have exited.
    pub fn has_ended(&self) -> bool {
        let mut watched = libc::pollfd {
            fd: self.pidfd.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        // SAFETY: `watched` outlives the call.
        unsafe { libc::poll(&mut watched, 1, 0) > 0 }
    }

    /// Does nothing if it has ended.
    pub(super) fn signal(&self, signal: libc::c_int) {
        let (pidfd, no_info) = (self.pidfd.as_raw_fd(), ptr::null::<libc::siginfo_t>());
        // SAFETY: the one pointer may be null.
        unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd, signal, no_info, 0) };
    }
}

/// Readable once it has ended.
impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

fn process_of(tid: u32) -> Option<u32> {
    sys::status_field(&tid.to_string(), "Tgid")?.parse().ok()
}
