//! Reaches a tracer from other threads.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tracelua_probes::Bell;

use crate::error::Result;

/// Stops or wakes a [`Tracer`](super::Tracer) from any thread. Every method is safe in a signal
/// handler.
#[derive(Clone, Debug)]
pub struct Handle(Arc<Requests>);

#[derive(Debug)]
struct Requests {
    stop: AtomicBool,
    interrupt: AtomicBool,
    bell: Bell,
}

impl Handle {
    pub(super) fn new() -> Result<Self> {
        let (stop, interrupt) = Default::default();
        Ok(Self(Arc::new(Requests {
            stop,
            interrupt,
            bell: Bell::new()?,
        })))
    }

    /// Ends the run. Lua code that goes on for another second is interrupted.
    pub fn stop(&self) {
        self.0.stop.store(true, Ordering::SeqCst);
        self.wake();
    }

    /// Aborts the Lua code that is running, and drops the events that wait, counting them as lost.
    /// The probes stay, and the run goes on.
    pub fn interrupt(&self) {
        self.0.interrupt.store(true, Ordering::SeqCst);
        self.wake();
    }

    /// Makes a waiting [`poll`](super::Tracer::poll) return.
    pub fn wake(&self) {
        self.0.bell.ring();
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.0.stop.load(Ordering::SeqCst)
    }

    pub(crate) fn is_interrupting(&self) -> bool {
        self.0.interrupt.load(Ordering::SeqCst)
    }

    pub(super) fn clear_interrupt(&self) -> bool {
        self.0.interrupt.swap(false, Ordering::SeqCst)
    }

    pub(super) fn clear_wake(&self) {
        self.0.bell.clear();
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.0.bell.as_fd()
    }
}
