//! Functions, inlined copies, lines and types from DWARF.
//!
//! Nothing here reads the whole of it unless a wildcard asks. An address leads to its unit, and a
//! name to the units in which its bytes occur. What is corrupt counts as absent.

mod calls;
mod classes;
mod copies;
mod die;
mod frame;
mod functions;
pub mod globals;
mod go_types;
mod inlined;
mod lines;
mod locals;
mod location;
mod nodes;
mod outline;
mod parameters;
mod reader;
mod search;
mod split;

use std::sync::Arc;

use super::TypeScope;
use crate::elf::Binary;
pub use calls::{CallSite, Calls};
pub use functions::{InlinedCopy, Instance};

pub(super) use parameters::{Described, FrameSlot};
use reader::{Cache, Reader};

/// The debug info of one file.
#[derive(Clone)]
pub struct DebugInfo {
    binary: Arc<Binary>,
    cache: Arc<Cache>,
}

impl DebugInfo {
    /// `None` if the file has no DWARF. This reads none of it.
    pub fn of(binary: &Arc<Binary>) -> Option<Self> {
        binary.has_dwarf().then(|| Self {
            binary: binary.clone(),
            cache: binary.cached(),
        })
    }

    /// The file's types. Of several with one name, that of the code at `address` wins.
    pub fn scope(&self, address: Option<u64>) -> TypeScope {
        TypeScope::new(Arc::new(nodes::Types::new(self.clone(), address)))
    }

    fn reader(&self) -> Option<Reader<'_>> {
        Reader::new(&self.binary, &self.cache)
    }
}
