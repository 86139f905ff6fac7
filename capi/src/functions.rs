//! The host's functions and modules.

use std::ffi::{c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;

use tracelua_engine::Value;

use crate::boundary::{name, os_str, required};
use crate::reading::to_json;
use crate::tracer::{Embedded, with_tracer};

const NIL: c_int = 0;
const BOOLEAN: c_int = 1;
const INTEGER: c_int = 2;
const FLOAT: c_int = 3;
const STRING: c_int = 4;
const STRUCTURED: c_int = 5;

#[repr(C)]
struct CValue {
    kind: c_int,
    integer: i64,
    number: f64,
    string: *const c_char,
    length: usize,
}

type Callback = unsafe extern "C" fn(*mut c_void, *const CValue, usize, *mut CValue) -> c_int;

impl CValue {
    const NIL: Self = Self {
        kind: NIL,
        integer: 0,
        number: 0.0,
        string: std::ptr::null(),
        length: 0,
    };

    /// It points into `strings`.
    fn new(value: &Value, strings: &mut Vec<Vec<u8>>) -> Self {
        let (kind, mut bytes) = match value {
            Value::Nil => return Self::NIL,
            &Value::Boolean(flag) => {
                return Self {
                    kind: BOOLEAN,
                    integer: flag.into(),
                    ..Self::NIL
                };
            }
            &Value::Integer(integer) => {
                return Self {
                    kind: INTEGER,
                    integer,
                    ..Self::NIL
                };
            }
            &Value::Float(number) => {
                return Self {
                    kind: FLOAT,
                    number,
                    ..Self::NIL
                };
            }
            Value::String(bytes) => (STRING, bytes.clone()),
            other => (STRUCTURED, to_json(other.clone()).into_bytes()),
        };
        bytes.push(0);
        let (string, length) = (bytes.as_ptr().cast(), bytes.len() - 1);
        strings.push(bytes);
        Self {
            kind,
            string,
            length,
            ..Self::NIL
        }
    }

    /// # Safety
    ///
    /// A string is null, or has `length` readable bytes.
    unsafe fn read(&self) -> Result<Value, String> {
        Ok(match self.kind {
            NIL => Value::Nil,
            BOOLEAN => Value::Boolean(self.integer != 0),
            INTEGER => Value::Integer(self.integer),
            FLOAT => Value::Float(self.number),
            STRING if !self.string.is_null() => {
                // SAFETY: the caller's promise.
                Value::String(
                    unsafe { std::slice::from_raw_parts(self.string.cast(), self.length) }.to_vec(),
                )
            }
            kind => {
                return Err(format!(
                    "the host's function gave a malformed result of kind {kind}"
                ));
            }
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tracelua_register_function(
    embedded: Option<&Embedded>,
    function_name: *const c_char,
    callback: Option<Callback>,
    context: *mut c_void,
) -> c_int {
    with_tracer(embedded, |tracer| {
        let callback = required(callback, "the function")?;
        let call = move |arguments: &[Value]| {
            let (mut strings, mut result) = (Vec::new(), CValue::NIL);
            let arguments: Vec<_> = arguments
                .iter()
                .map(|it| CValue::new(it, &mut strings))
                .collect();
            // SAFETY: the host gave this callback with this context, the arguments outlive the
            // call, and the header has the result's string outlive it too.
            let (status, result) = unsafe {
                (
                    callback(context, arguments.as_ptr(), arguments.len(), &mut result),
                    result.read()?,
                )
            };
            match (status, result) {
                (0, result) => Ok(result),
                (_, Value::String(message)) => Err(String::from_utf8_lossy(&message).into()),
                _ => Err(format!("the host's function failed with status {status}")),
            }
        };
        // SAFETY: it is a C string or null.
        tracer.register_function(unsafe { name(function_name) }?, call)?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tracelua_register_module(
    embedded: Option<&Embedded>,
    module: *const c_char,
    source: *const c_char,
) -> c_int {
    with_tracer(embedded, |tracer| {
        // SAFETY: both are C strings or null.
        let (module, source) = unsafe { (name(module)?, os_str(source)?) };
        tracer.register_module(module, source.as_bytes())?;
        Ok(0)
    })
}
