//! `/etc/ld.so.cache`: where the system keeps its libraries.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const HEADER_SIZE: usize = 48;
const ENTRY_SIZE: usize = 24;
const LONGEST_PATH: usize = 4096;

/// The paths of the libraries whose names are wanted, for every architecture.
pub(in crate::resolve::user) fn find(
    cache: &[u8],
    is_wanted: &dyn Fn(&str) -> bool,
) -> Vec<PathBuf> {
    let Some((cache, count)) = current_format(cache).and_then(|c| Some((c, word(c, MAGIC.len())?)))
    else {
        return Vec::new();
    };
    let string = |at: usize| {
        let rest = cache.get(at..)?;
        CStr::from_bytes_until_nul(&rest[..rest.len().min(LONGEST_PATH)]).ok()
    };
    let entries = cache.get(HEADER_SIZE..).unwrap_or_default();
    let paths = entries
        .chunks_exact(ENTRY_SIZE)
        .take(count)
        .filter_map(|entry| {
            let name = string(word(entry, 4)?)?.to_str().ok()?;
            let path = is_wanted(name).then(|| string(word(entry, 8)?))??;
            Some(OsStr::from_bytes(path.to_bytes()).into())
        });
    paths.collect()
}

/// Older systems put a table in an obsolete format first.
fn current_format(cache: &[u8]) -> Option<&[u8]> {
    let start = match cache.starts_with(OLD_MAGIC) {
        true => (16 + 12 * word(cache, 12)?).next_multiple_of(8),
        false => 0,
    };
    cache.get(start..).filter(|rest| rest.starts_with(MAGIC))
}

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache_of(libraries: &[(&str, &str)]) -> Vec<u8> {
        let mut cache = [MAGIC, &(libraries.len() as u32).to_le_bytes()].concat();
        cache.resize(HEADER_SIZE + ENTRY_SIZE * libraries.len(), 0);
        for (index, (name, path)) in libraries.iter().enumerate() {
            for (field, text) in [(4, name), (8, path)] {
                let (at, start) = (HEADER_SIZE + ENTRY_SIZE * index + field, cache.len() as u32);
                cache[at..at + 4].copy_from_slice(&start.to_le_bytes());
                cache.extend(text.bytes().chain([0]));
            }
        }
        cache
    }

    #[test]
    fn reads_both_layouts() {
        let cache = cache_of(&[("liba.so.1", "/x/liba.so.1"), ("libb.so", "/y/libb.so")]);
        let old = [b"ld.so-1.7.0\0\x01\0\0\0", &[0; 16][..], &cache].concat();
        for cache in [cache, old] {
            assert_eq!(
                find(&cache, &|name| name == "libb.so"),
                [PathBuf::from("/y/libb.so")]
            );
        }
    }

    #[test]
    fn damage_yields_no_more_than_fits() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..5000 {
            let mut cache = cache_of(&[("liba.so.1", "/x/liba.so.1"), ("libb.so", "/y/libb.so")]);
            for _ in 0..3 {
                let at = random.usize(..cache.len());
                cache[at] = random.u8(..);
            }
            cache.truncate(random.usize(..2 * cache.len()));
            assert!(find(&cache, &|_| true).len() <= cache.len() / ENTRY_SIZE);
        }
    }
}
