//! What `/proc` says about a running process's files.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::binary::{Binaries, Binary, MappedIdentity};

const MOST_DESCENDANTS: usize = 256;

fn threads(pid: u32) -> impl Iterator<Item = u32> {
    let folder = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten();
    folder.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// A thread that still has its memory. The main one may have left.
pub(super) fn live_thread(pid: u32) -> u32 {
    let is_live = |thread: &u32| fs::read_link(format!("/proc/{thread}/exe")).is_ok();
    [pid]
        .into_iter()
        .chain(threads(pid))
        .find(is_live)
        .unwrap_or(pid)
}

/// The process and its descendants.
pub(super) fn family(pid: u32) -> Vec<u32> {
    let mut family = vec![pid];
    let mut next = 0;
    while let Some(&parent) = family.get(next).filter(|_| family.len() < MOST_DESCENDANTS) {
        for thread in threads(parent) {
            let children = fs::read_to_string(format!("/proc/{parent}/task/{thread}/children"));
            let children = children.unwrap_or_default();
            family.extend(
                children
                    .split_whitespace()
                    .filter_map(|pid| pid.parse::<u32>().ok()),
            );
        }
        next += 1;
    }
    family
}

pub(super) fn environment(thread: u32) -> Vec<(OsString, OsString)> {
    let bytes = fs::read(format!("/proc/{thread}/environ")).unwrap_or_default();
    let pairs = bytes.split(|&byte| byte == 0).filter_map(|pair| {
        let at = pair.iter().position(|&byte| byte == b'=')?;
        Some((
            OsStr::from_bytes(&pair[..at]).into(),
            OsStr::from_bytes(&pair[at + 1..]).into(),
        ))
    });
    pairs.collect()
}

/// The files that it has mapped as code.
pub(super) fn mapped(binaries: &Binaries, thread: u32) -> Vec<Arc<Binary>> {
    let maps = fs::read(format!("/proc/{thread}/maps")).unwrap_or_default();
    let mappings = maps.split(|&byte| byte == b'\n').filter_map(code_mapping);
    mappings
        .filter_map(|(range, path, identity)| binaries.open_mapped(thread, range, &path, &identity))
        .collect()
}

fn code_mapping(line: &[u8]) -> Option<(Range<u64>, PathBuf, MappedIdentity)> {
    let (head, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
    let fields: Vec<&str> = str::from_utf8(head).ok()?.split_whitespace().collect();
    let [range, access, _, device, inode] = fields[..] else {
        return None;
    };
    let pair = |text: &str, between| {
        let (first, second) = text.split_once(between)?;
        u64::from_str_radix(first, 16)
            .ok()
            .zip(u64::from_str_radix(second, 16).ok())
    };
    let ((start, end), (major, minor)) = (pair(range, '-')?, pair(device, ':')?);
    let identity = MappedIdentity {
        device: libc::makedev(major as u32, minor as u32),
        inode: inode.parse().ok()?,
        ..MappedIdentity::default()
    };
    let path = Path::new(OsStr::from_bytes(path)).into();
    access.contains('x').then_some((start..end, path, identity))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_executable_mappings_of_files() {
        let line = b"7f00-7f80 r-xp 00026000 fe:01 1234      /my libs/\xff.so";
        let (range, path, identity) = code_mapping(line).unwrap();
        assert_eq!((range, identity.inode), (0x7f00..0x7f80, 1234));
        assert_eq!(path.as_os_str().as_bytes(), b"/my libs/\xff.so");
        assert!(code_mapping(b"7f00-7f80 r--p 00000000 fe:01 1234 /a").is_none());
        assert!(code_mapping(b"7f00-7f80 r-xp 00000000 00:00 0 [anon:a/b]").is_none());
    }
}
