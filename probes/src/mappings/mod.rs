//! What processes map, as the kernel reports it.

pub mod abi;
mod proc;
mod record;
mod watcher;

pub use proc::{current_mappings, exists, start_of_stack};
pub use record::{Change, Mapped, Record};
pub use watcher::Watcher;

use crate::{Result, Runtime};

/// Lets a thread that races the target run ahead of it on a busy machine, where that is allowed.
pub fn hasten_this_thread() {
    const NICENESS: libc::c_int = -10;
    // SAFETY: takes no pointer. On Linux each thread has a priority of its own.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, libc::gettid() as _, NICENESS) };
}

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
