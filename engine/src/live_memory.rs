//! One walk's view of a running process's memory.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub(crate) const PAGE: u64 = 4096;

/// Each page is read once, so it does not change meanwhile.
pub(crate) struct LiveMemory {
    /// `/proc/PID/mem`. Unlike `process_vm_readv`, it does not wait for a process that handles its
    /// own faults.
    file: Option<Arc<File>>,
    pages: FxHashMap<u64, Option<Vec<u8>>>,
}

impl LiveMemory {
    pub fn new(file: Option<Arc<File>>) -> Self {
        let pages = FxHashMap::default();
        Self { file, pages }
    }

    /// The page around an address.
    pub fn page(&mut self, address: u64) -> Option<&[u8]> {
        let start = address - address % PAGE;
        let read = || {
            let mut bytes = vec![0; PAGE as usize];
            self.file.as_ref()?.read_exact_at(&mut bytes, start).ok()?;
            Some(bytes)
        };
        self.pages.entry(start).or_insert_with(read).as_deref()
    }

    pub fn bytes(&mut self, address: u64, length: u64) -> Option<Vec<u8>> {
        let (mut bytes, end) = (Vec::new(), address.checked_add(length)?);
        while let at = address + bytes.len() as u64
            && at < end
        {
            let rest = &self.page(at)?[(at % PAGE) as usize..];
            bytes.extend_from_slice(&rest[..rest.len().min((end - at) as usize)]);
        }
        Some(bytes)
    }

    /// The member at an offset in a struct.
    pub fn member<T: bytemuck::Pod>(&mut self, address: u64, offset: u64) -> Option<T> {
        let bytes = self.bytes(address.checked_add(offset)?, size_of::<T>() as u64)?;
        Some(bytemuck::pod_read_unaligned(&bytes))
    }

    /// A member that is a pointer, unless it is null or no user address. Offsets can be added to it.
    pub fn pointer(&mut self, address: u64, offset: u64) -> Option<u64> {
        self.member(address, offset)
            .filter(|&it: &u64| it != 0 && it >> 56 == 0)
    }

    /// The C string that a member points to, if it is short.
    pub fn label(&mut self, address: u64, offset: u64) -> Option<String> {
        let start = self.pointer(address, offset)?;
        let mut bytes = self.bytes(start, PAGE - start % PAGE)?;
        if !bytes.contains(&0) {
            bytes.extend(self.page(start + PAGE)?);
        }
        let label = std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?;
        Some(label.to_string_lossy().into())
    }
}
