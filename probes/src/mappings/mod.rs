//! What processes map, as the kernel reports it.

pub mod abi;
mod proc;
mod record;
mod watcher;

pub use proc::{current_mappings, exists, processes, start_of_stack};
pub use record::{Change, Mapped, Record};
pub use watcher::Watcher;

use crate::{Result, Runtime};

/// While it lives, an address space gets a new generation whenever it maps code.
pub struct Generations {
    _link: libbpf_rs::Link,
}

impl Generations {
    pub fn start(runtime: &Runtime) -> Result<Self> {
        let _link = runtime
            .load_support("tl_watch_spaces")?
            .attach_by_section()?;
        Ok(Self { _link })
    }
}
