//! Files in memory, for those parts of libbpf that only take a path.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;

use crate::wait::new_descriptor;
use crate::{Error, Result};

const ACTION: &str = "make a file in memory";

pub(crate) fn with(contents: &[u8]) -> Result<File> {
    // SAFETY: the name is a C string.
    let fd = unsafe { libc::memfd_create(c"tracelua".as_ptr(), libc::MFD_CLOEXEC) };
    let mut file = File::from(new_descriptor(fd, ACTION)?);
    file.write_all(contents)
        .map_err(|error| Error::system(ACTION, error))?;
    Ok(file)
}

pub(crate) fn path(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
