//! How probes and the reader of binaries agree on which file they mean.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// Tells a file from all others for as long as it is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId {
    pub device: u64,
    /// Each subvolume numbers its own inodes. btrfs gives each a device too, which overlayfs can
    /// hide. Zero where there are none, and before Linux 6.10.
    pub subvolume: u64,
    pub inode: u64,
}

impl FileId {
    pub fn of(file: &File) -> io::Result<Self> {
        let (flags, fields) = (libc::AT_EMPTY_PATH, libc::STATX_INO | libc::STATX_SUBVOL);
        // SAFETY: all zeroes is a valid `statx`, and both pointers are valid for the call.
        let about = unsafe {
            let mut about: libc::statx = std::mem::zeroed();
            if libc::statx(file.as_raw_fd(), c"".as_ptr(), flags, fields, &mut about) != 0 {
                return Err(io::Error::last_os_error());
            }
            about
        };
        Ok(Self {
            device: libc::makedev(about.stx_dev_major, about.stx_dev_minor),
            subvolume: about.stx_subvol,
            inode: about.stx_ino,
        })
    }
}
