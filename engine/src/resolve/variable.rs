//! A global variable, and how its address is found in a process or in the kernel.

use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use tracelua_probes::mappings::{self, Mapped};

use crate::binary::{Binaries, Binary, MappedIdentity, Segment};
use crate::types::{Type, TypeScope};

#[derive(Clone)]
pub(crate) struct Variable {
    pub home: Home,
    /// That of its symbol. Each copy of it is aligned alike.
    pub value: u64,
    pub ty: Option<Type>,
    /// Where a type that the script gives for it is looked up first.
    pub scope: Option<TypeScope>,
    /// In bytes, if its symbol says.
    pub size: Option<u64>,
    pub is_function: bool,
}

#[derive(Clone)]
pub(crate) enum Home {
    File(Image, Route),
    Kernel(u64),
    /// Each CPU's copy is at `address` plus its word in the table at `offsets`.
    PerCpu {
        address: u64,
        offsets: u64,
    },
}

/// From where a file's code is to where a variable is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    /// A word that the loader fills, by its distance from the code. It is zero until then.
    pub slot: Option<u64>,
    /// Added to that word, or else to the thread pointer or the code's address.
    pub distance: u64,
    pub is_per_thread: bool,
}

/// Each container of an image shows one file on a device of its own.
pub(crate) fn is_same_file(a: &Binary, b: &Binary) -> bool {
    let version = |it: &Binary| {
        let file = it.file().metadata().ok()?;
        Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    };
    a.identity() == b.identity()
        || a.identity().inode == b.identity().inode
            && version(a).is_some_and(|it| Some(it) == version(b))
}

/// A file as processes load it. Its place is that of the first byte of its code.
#[derive(Clone)]
pub(crate) struct Image {
    pub binary: Arc<Binary>,
    pub code: Segment,
}

impl Image {
    pub fn of(binary: &Arc<Binary>) -> Option<Self> {
        let code = *binary.segments().iter().find(|it| it.executable)?;
        let binary = binary.clone();
        Some(Self { binary, code })
    }

    pub fn distance_to(&self, address: u64) -> u64 {
        address.wrapping_sub(self.code.address)
    }

    /// Where a process has it now. Of several places, the highest, as in `bpf/globals.h`.
    pub fn place_in(&self, binaries: &Binaries, pid: u32) -> Option<u64> {
        let own = self.binary.identity();
        let is_this_file = |mapped: &Mapped| {
            let identity = MappedIdentity {
                device: mapped.device,
                inode: mapped.inode,
                ..MappedIdentity::default()
            };
            // Stacked file systems show other numbers in `/proc` than to `stat`.
            let may_be = mapped.inode == own.inode || mapped.path.ends_with(self.binary.name());
            let open = || binaries.open_mapped(pid, mapped.range.clone(), &mapped.path, &identity);
            may_be && open().is_some_and(|it| is_same_file(&it, &self.binary))
        };
        let mut all = mappings::current_mappings(pid).into_iter().rev();
        all.find_map(|mapped| {
            let within = self.code.offset.checked_sub(mapped.offset)?;
            let address = mapped.range.start.checked_add(within)?;
            (mapped.range.contains(&address) && is_this_file(&mapped)).then_some(address)
        })
    }

    /// Where a process has a variable now, for one that its threads share.
    pub fn follow(&self, route: Route, binaries: &Binaries, pid: u32) -> Option<u64> {
        let mut base = self.place_in(binaries, pid)?;
        if let Some(slot) = route.slot {
            let (memory, mut word) = (mappings::memory_of(pid)?, [0; 8]);
            (memory.read_exact_at(&mut word, base.wrapping_add(slot))).ok()?;
            base = u64::from_ne_bytes(word);
        }
        (base != 0).then(|| base.wrapping_add(route.distance))
    }
}
