//! Opening paths that other users control.

use std::ffi::CString;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The folder that paths are resolved in: ours, or a container's.
#[derive(Clone, Default)]
pub(crate) struct Root(Option<Arc<File>>);

impl Root {
    /// The root of a process. It outlives the process.
    pub fn of(pid: u32) -> io::Result<Self> {
        let folder = locate(Path::new(&format!("/proc/{pid}/root")), 0)?;
        let (theirs, ours) = (folder.metadata()?, fs::metadata("/")?);
        let mounts = |process: &str| fs::read_link(format!("/proc/{process}/ns/mnt")).ok();
        let is_ours = (theirs.dev(), theirs.ino()) == (ours.dev(), ours.ino())
            && mounts(&pid.to_string()) == mounts("self");
        Ok(Self((!is_ours).then(|| Arc::new(folder))))
    }

    pub fn is_ours(&self) -> bool {
        self.0.is_none()
    }

    /// Opens a regular file. No symbolic link leads out of the root.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        reopen_regular(&self.locate(path, 0)?)
    }

    /// Like `open`, but the file itself may not be a symbolic link.
    pub fn open_no_follow(&self, path: &Path) -> io::Result<File> {
        reopen_regular(&self.locate(path, libc::O_NOFOLLOW)?)
    }

    fn locate(&self, path: &Path, flags: i32) -> io::Result<File> {
        let Some(folder) = &self.0 else {
            return locate(path, flags);
        };
        let path = CString::new(path.as_os_str().as_bytes())?;
        let flags = (libc::O_PATH | libc::O_CLOEXEC | flags) as u64;
        // The flags, mode and resolve fields of `struct open_how`.
        let how = [flags, 0, libc::RESOLVE_IN_ROOT];
        let mut tries = 0;
        loop {
            // SAFETY: both pointers are valid for the call, and the size is that of `how`.
            let fd = unsafe {
                let (folder, size) = (folder.as_raw_fd(), size_of_val(&how));
                libc::syscall(libc::SYS_openat2, folder, path.as_ptr(), &how, size)
            };
            if fd >= 0 {
                // SAFETY: the descriptor is new, so nothing else owns it.
                return Ok(unsafe { File::from_raw_fd(fd as i32) });
            }
            // A rename anywhere on the machine makes the kernel ask for another try.
            let error = io::Error::last_os_error();
            tries += 1;
            if error.kind() != io::ErrorKind::WouldBlock || tries == 16 {
                return Err(error);
            }
        }
    }
}

/// `O_PATH` neither waits on a FIFO nor wakes a device.
fn locate(path: &Path, flags: i32) -> io::Result<File> {
    let flags = libc::O_PATH | flags;
    OpenOptions::new().read(true).custom_flags(flags).open(path)
}

fn reopen_regular(located: &File) -> io::Result<File> {
    if !located.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // Without `O_NONBLOCK`, the owner of a lease could hold us up.
    OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(descriptor_path(located))
}

/// A path that names this very file for as long as it is open.
pub(crate) fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// The path without the mark that the kernel puts on a file that was unlinked.
pub(super) fn without_deleted_mark(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    let bytes = bytes.strip_suffix(b" (deleted)").unwrap_or(bytes);
    Path::new(std::ffi::OsStr::from_bytes(bytes))
}

/// An empty file in memory that can grow and never shrink, so that mapping it is safe.
pub(super) fn memory_file() -> io::Result<File> {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name ends in NUL.
    let fd = unsafe { libc::memfd_create(c"tracelua".as_ptr(), flags) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    let file = unsafe { File::from_raw_fd(fd) };
    // SAFETY: the call takes only integers.
    if unsafe { libc::fcntl(fd, libc::F_ADD_SEALS, libc::F_SEAL_SHRINK) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(file)
}
