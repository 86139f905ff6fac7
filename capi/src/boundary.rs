//! Errors, panics and strings at the border with C.

use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tracelua_engine::{Error, ErrorKind};

const USAGE: c_int = -9;
const INTERNAL: c_int = -10;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub struct Failure {
    status: c_int,
    message: String,
}

pub type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    pub fn usage(message: impl Into<String>) -> Self {
        Self {
            status: USAGE,
            message: message.into(),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Script | ErrorKind::Unfinished => -1,
            ErrorKind::Probe => -2,
            ErrorKind::File => -3,
            ErrorKind::Target => -4,
            ErrorKind::Permission => -5,
            ErrorKind::Kernel => -6,
            ErrorKind::Limit => -7,
            ErrorKind::Interrupted => -8,
            _ => INTERNAL,
        };
        Self {
            status,
            message: error.to_string(),
        }
    }
}

/// Runs the body of an exported function, so that no panic leaves it.
pub fn guarded(body: impl FnOnce() -> Outcome<c_int>) -> c_int {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text
            .or(panic.downcast_ref::<&str>().copied())
            .unwrap_or("no message");
        Err(Failure {
            status: INTERNAL,
            message: format!("internal error: {text}"),
        })
    });
    outcome.unwrap_or_else(|failure| {
        // This fails only while the thread is being torn down.
        let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&failure.message)));
        failure.status
    })
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// # Safety
///
/// `pointer` is null, or a C string that outlives `'a`.
pub unsafe fn os_str<'a>(pointer: *const c_char) -> Outcome<&'a OsStr> {
    if pointer.is_null() {
        return Err(Failure::usage("a string is null"));
    }
    // SAFETY: the caller's promise.
    Ok(OsStr::from_bytes(
        unsafe { CStr::from_ptr(pointer) }.to_bytes(),
    ))
}

/// # Safety
///
/// As for [`os_str`].
pub unsafe fn name<'a>(pointer: *const c_char) -> Outcome<&'a str> {
    // SAFETY: the caller's promise.
    unsafe { os_str(pointer) }?
        .to_str()
        .ok_or_else(|| Failure::usage("a name is not UTF-8"))
}

pub fn required<T>(value: Option<T>, what: &str) -> Outcome<T> {
    value.ok_or_else(|| Failure::usage(format!("{what} is null")))
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_error() -> *const c_char {
    LAST_ERROR
        .try_with(|last| last.borrow().as_ptr())
        .unwrap_or(c"".as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tracelua_string_free(string: *mut c_char) {
    if !string.is_null() {
        // SAFETY: it came from `CString::into_raw`.
        drop(unsafe { CString::from_raw(string) });
    }
}
