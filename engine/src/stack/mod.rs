//! Stacks, from the kernel's ids and snapshots to named, interned values.

mod backlog;
mod closing;
mod collection;
mod collector;
mod finisher;
mod frame;
mod goroutine;
mod intake;
mod kernel;
mod lua;
mod naming;
mod pieces;
mod publisher;
mod reason;
mod request;
mod saved;
mod stacks;
mod threads;
mod trace;
mod traces;
mod value;
mod weave;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use collection::Holders;
pub(crate) use frame::Facts;
pub use frame::Frame;
pub(crate) use lua::{from_lua, release_unreachable, to_lua};
pub use reason::StackReason;
pub(crate) use request::Request;
pub(crate) use saved::SavedStacks;
pub(crate) use stacks::Stacks;
pub(crate) use threads::Thread;
pub(crate) use value::Interner;
pub use value::Stack;

/// The header of one of the kernel's records, and what follows it.
fn split<T: bytemuck::Pod>(record: &[u8]) -> Option<(T, &[u8])> {
    let (header, rest) = record.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(header), rest))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
