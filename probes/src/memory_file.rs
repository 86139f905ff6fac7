//! Files in memory, for those parts of libbpf that only take a path, and for code to try probes on.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::ptr;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::{Error, Result};

const ACTION: &str = "make a file in memory";

pub(crate) fn with(contents: &[u8]) -> Result<File> {
    let fd = memfd_create("tracelua", MemfdFlags::CLOEXEC);
    let mut file = File::from(fd.map_err(|error| Error::system(ACTION, error.into()))?);
    file.write_all(contents)
        .map_err(|error| Error::system(ACTION, error))?;
    Ok(file)
}

pub(crate) fn path(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// An executable mapping of a file's first page.
pub(crate) struct Executable(*mut libc::c_void);

impl Executable {
    pub fn map(file: &File) -> io::Result<Self> {
        let (access, fd) = (libc::PROT_READ | libc::PROT_EXEC, file.as_raw_fd());
        // SAFETY: the kernel picks a free address.
        match unsafe { libc::mmap(ptr::null_mut(), 1, access, libc::MAP_PRIVATE, fd, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            address => Ok(Self(address)),
        }
    }

    pub fn start(&self) -> *mut libc::c_void {
        self.0
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: the page is this value's own.
        unsafe { libc::munmap(self.0, 1) };
    }
}
