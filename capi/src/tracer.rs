//! `tracelua`: a tracer's life.

use std::ffi::{c_char, c_int};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::thread::{self, ThreadId};
use std::time::Duration;

use tracelua_engine::{Builder, Handle, Tracer};

use crate::boundary::{Failure, Outcome, guarded, name, os_str, required};

pub struct Embedded {
    owner: ThreadId,
    handle: Handle,
    /// Locked during a call, and poisoned by a panic.
    tracer: Mutex<Tracer>,
}

impl Embedded {
    fn lock(&self) -> Outcome<Result<MutexGuard<'_, Tracer>, Failure>> {
        if thread::current().id() != self.owner {
            return Err(Failure::usage(
                "a tracer belongs to the thread that made it",
            ));
        }
        match self.tracer.try_lock() {
            Ok(tracer) => Ok(Ok(tracer)),
            Err(TryLockError::WouldBlock) => {
                Err(Failure::usage("a callback may not call its own tracer"))
            }
            Err(TryLockError::Poisoned(_)) => Ok(Err(Failure::usage(
                "the tracer has failed, and can only be freed",
            ))),
        }
    }
}

/// Runs the body of an exported function on a tracer.
pub fn with_tracer(
    embedded: Option<&Embedded>,
    body: impl FnOnce(&mut Tracer) -> Outcome<c_int>,
) -> c_int {
    guarded(|| body(&mut *required(embedded, "the tracer")?.lock()??))
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_new(
    options: Option<Box<Builder>>,
    result: Option<&mut *mut Embedded>,
) -> c_int {
    guarded(|| {
        let result = required(result, "the place for the tracer")?;
        *result = std::ptr::null_mut();
        let tracer = options.unwrap_or_default().build()?;
        let (owner, handle) = (thread::current().id(), tracer.handle());
        *result = Box::into_raw(Box::new(Embedded {
            owner,
            handle,
            tracer: Mutex::new(tracer),
        }));
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tracelua_free(embedded: *mut Embedded) -> c_int {
    guarded(|| {
        // SAFETY: it is null or came from `tracelua_new`, and the lock shows that no call uses it.
        unsafe {
            if let Some(live) = embedded.as_ref() {
                drop(live.lock()?);
                drop(Box::from_raw(embedded));
            }
        }
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tracelua_load(
    embedded: Option<&Embedded>,
    chunk_name: *const c_char,
    source: *const c_char,
) -> c_int {
    with_tracer(embedded, |tracer| {
        // SAFETY: both are C strings or null.
        let (chunk_name, source) = unsafe { (name(chunk_name)?, os_str(source)?) };
        tracer.load(chunk_name, source.as_bytes())?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tracelua_load_file(embedded: Option<&Embedded>, path: *const c_char) -> c_int {
    with_tracer(embedded, |tracer| {
        // SAFETY: it is a C string or null.
        tracer.load_file(unsafe { os_str(path) }?)?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_run(embedded: Option<&Embedded>) -> c_int {
    with_tracer(embedded, |tracer| Ok(tracer.run().map(|_| 0)?))
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_start(embedded: Option<&Embedded>) -> c_int {
    with_tracer(embedded, |tracer| Ok(tracer.start().map(|()| 0)?))
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_fd(embedded: Option<&Embedded>) -> c_int {
    with_tracer(embedded, |tracer| Ok(tracer.as_fd().as_raw_fd()))
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_poll(embedded: Option<&Embedded>, timeout_ms: c_int) -> c_int {
    let timeout = u64::try_from(timeout_ms).ok().map(Duration::from_millis);
    with_tracer(embedded, |tracer| Ok(tracer.poll(timeout).is_some().into()))
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_flush(embedded: Option<&Embedded>) -> c_int {
    with_tracer(embedded, |tracer| {
        tracer.flush();
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_finish(embedded: Option<&Embedded>) -> c_int {
    with_tracer(embedded, |tracer| {
        tracer.finish();
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_stop(embedded: Option<&Embedded>) {
    if let Some(embedded) = embedded {
        embedded.handle.stop();
    }
}
