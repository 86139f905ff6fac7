//! Looks into the kernel now, outside any hit, with the programs of `bpf/globals.h`.

use std::cell::OnceCell;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::{io, ptr};

use crate::abi::{PEEK_WORDS, ProgramName};
use crate::program::duplicate;
use crate::sys::bpf;
use crate::{Error, Result, Runtime};

/// Another thread's `mmap` can spoil one look.
const TRIES_FOR_AN_INODE: usize = 8;

/// Loads each program on first use.
#[derive(Default)]
pub struct Inspector {
    peek: OnceCell<OwnedFd>,
    inode_at: OnceCell<OwnedFd>,
}

impl Inspector {
    /// Fills `bytes` from the kernel's memory. False if any of them is unreadable.
    pub fn read(&self, runtime: &Runtime, address: u64, bytes: &mut [u8]) -> Result<bool> {
        let program = loaded(&self.peek, runtime, ProgramName::Peek)?;
        let mut words = [0; PEEK_WORDS];
        let step = size_of_val(&words);
        for (part, offset) in bytes.chunks_mut(step).zip((0..).step_by(step)) {
            (words[0], words[1]) = (address.wrapping_add(offset), part.len() as u64);
            let status = bpf::run(program.as_fd(), &mut words);
            if status.map_err(|error| Error::system("read the kernel's memory", error))? != 0 {
                return Ok(false);
            }
            part.copy_from_slice(&bytemuck::bytes_of(&words)[..part.len()]);
        }
        Ok(true)
    }

    /// The kernel's address of the inode that mappings of a file have, which on overlayfs is not
    /// the file's own. It holds while the file is open.
    pub fn mapped_inode(&self, runtime: &Runtime, file: &File) -> Result<u64> {
        let program = loaded(&self.inode_at, runtime, ProgramName::InodeAt)?;
        let find = || {
            let page = Page::of(file)?;
            for _ in 0..TRIES_FOR_AN_INODE {
                let mut word = [page.0.addr() as u64];
                bpf::run(program.as_fd(), &mut word)?;
                if word[0] != 0 {
                    return Ok(word[0]);
                }
            }
            Err(io::Error::other(
                "this kernel keeps them in an unknown form",
            ))
        };
        find().map_err(|error| Error::system("search a process's mappings", error))
    }
}

fn loaded<'a>(
    cell: &'a OnceCell<OwnedFd>,
    runtime: &Runtime,
    name: ProgramName,
) -> Result<&'a OwnedFd> {
    if let Some(program) = cell.get() {
        return Ok(program);
    }
    let program = duplicate(runtime.load_support(name)?.as_fd())?;
    Ok(cell.get_or_init(|| program))
}

/// A mapping of a file's first page, which is never touched.
struct Page(*mut libc::c_void);

impl Page {
    fn of(file: &File) -> io::Result<Self> {
        let (access, flags) = (libc::PROT_NONE, libc::MAP_PRIVATE);
        // SAFETY: the kernel chooses the address, so no other mapping is replaced.
        match unsafe { libc::mmap(ptr::null_mut(), 1, access, flags, file.as_raw_fd(), 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            address => Ok(Self(address)),
        }
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `of` made, and nothing points into it.
        unsafe { libc::munmap(self.0, 1) };
    }
}
