//! Stops Lua code that must not go on, also inside `pcall` and coroutines.

use std::cell::Cell;
use std::ffi::c_int;
use std::rc::Rc;
use std::time::{Duration, Instant};

use mlua::Lua;
use mlua::ffi::{self, lua_Debug, lua_State};

use crate::error::{Error, ErrorKind, Result};
use crate::tracer::Handle;

const INSTRUCTIONS_A_CHECK: c_int = 10_000;
/// How long code may go on after the host has asked the run to stop.
const GRACE: Duration = Duration::from_secs(1);
/// Its address is the watchdog's key in Lua's registry.
static KEY: u8 = 0;

/// How long a piece of Lua may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    /// Until the run is stopped.
    Script,
    /// That, and no longer than the host's limit.
    Action,
    /// No longer than the host's limit.
    LastAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    Exit,
    Interrupted,
    TooSlow(Duration),
}

pub(crate) struct Watchdog {
    handle: Handle,
    limit: Option<Duration>,
    patience: Cell<Option<Patience>>,
    /// Set at the first check, so that short actions never read the clock.
    running_since: Cell<Option<Instant>>,
    tripped: Cell<Option<Cause>>,
    /// Set by `exit()`, to its argument.
    exit: Cell<Option<Option<i32>>>,
}

impl Watchdog {
    pub fn install(lua: &Lua, handle: Handle, limit: Option<Duration>) -> mlua::Result<Rc<Self>> {
        let watchdog = Rc::new(Self {
            handle,
            limit,
            patience: Cell::new(None),
            running_since: Cell::new(None),
            tripped: Cell::new(None),
            exit: Cell::new(None),
        });
        lua.set_app_data(watchdog.clone());
        // SAFETY: pushes one value and pops it. The app data keeps the pointer valid for as long
        // as Lua can run.
        unsafe {
            lua.exec_raw::<()>((), |state| {
                ffi::lua_pushlightuserdata(state, Rc::as_ptr(&watchdog).cast_mut().cast());
                ffi::lua_rawsetp(state, ffi::LUA_REGISTRYINDEX, (&raw const KEY).cast());
                check_every(state, INSTRUCTIONS_A_CHECK);
            })?;
        }
        Ok(watchdog)
    }

    /// Runs Lua code. `None` if it called `exit()`.
    pub fn watch<T>(
        &self,
        patience: Patience,
        code: impl FnOnce() -> mlua::Result<T>,
    ) -> Result<Option<T>> {
        self.patience.set(Some(patience));
        self.running_since.set(None);
        let result = code();
        self.patience.set(None);
        match self.tripped.take() {
            None => Ok(Some(result?)),
            Some(Cause::Exit) => Ok(None),
            Some(Cause::Interrupted) => Err(Error::new(ErrorKind::Interrupted, "interrupted")),
            Some(Cause::TooSlow(limit)) => Err(Error::new(
                ErrorKind::Limit,
                format!("an action ran for longer than its limit of {limit:?}"),
            )),
        }
    }

    /// What `exit()` does. The error is for it to raise.
    pub fn exit(lua: &Lua, status: Option<i32>) -> mlua::Error {
        if let Some(watchdog) = lua.app_data_ref::<Rc<Self>>() {
            watchdog
                .exit
                .set(Some(watchdog.exit.get().flatten().or(status)));
            watchdog.tripped.set(Some(Cause::Exit));
        }
        // SAFETY: leaves the stack alone.
        let armed = unsafe { lua.exec_raw::<()>((), |state| check_every(state, 1)) };
        armed.err().unwrap_or_else(|| mlua::Error::runtime("exit"))
    }

    /// `Some` once `exit()` was called, with the first status that it was given.
    pub fn exit_request(&self) -> Option<Option<i32>> {
        self.exit.get()
    }

    fn must_stop(&self) -> bool {
        if let (None, Some(patience)) = (self.tripped.get(), self.patience.get()) {
            self.tripped.set(self.cause(patience));
        }
        self.tripped.get().is_some()
    }

    fn cause(&self, patience: Patience) -> Option<Cause> {
        let since = self.running_since.get().unwrap_or_else(Instant::now);
        self.running_since.set(Some(since));
        let elapsed = since.elapsed();
        let is_overdue =
            self.handle.is_stopping() && patience != Patience::LastAction && elapsed > GRACE;
        if is_overdue || self.handle.is_interrupting() {
            return Some(Cause::Interrupted);
        }
        let limit = self.limit.filter(|_| patience != Patience::Script)?;
        (elapsed > limit).then_some(Cause::TooSlow(limit))
    }
}

/// # Safety
///
/// `state` is a live Lua thread.
unsafe fn check_every(state: *mut lua_State, instructions: c_int) {
    // SAFETY: the caller's promise.
    unsafe { ffi::lua_sethook(state, Some(check), ffi::LUA_MASKCOUNT, instructions) };
}

/// Once tripped, it raises an error at every instruction, so catching one gains nothing.
unsafe extern "C-unwind" fn check(state: *mut lua_State, _: *mut lua_Debug) {
    // SAFETY: a hook has spare stack slots, `install` stored a pointer that is still valid, and no
    // Rust value here needs dropping when the error jumps out.
    unsafe {
        ffi::lua_rawgetp(state, ffi::LUA_REGISTRYINDEX, (&raw const KEY).cast());
        let watchdog = ffi::lua_touserdata(state, -1).cast::<Watchdog>().as_ref();
        ffi::lua_pop(state, 1);
        if watchdog.is_some_and(Watchdog::must_stop) {
            check_every(state, 1);
            ffi::lua_pushstring(state, c"interrupted".as_ptr());
            ffi::lua_error(state);
        }
        check_every(state, INSTRUCTIONS_A_CHECK);
    }
}
