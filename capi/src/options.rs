//! `tracelua_options`, which is the engine's builder.

use std::ffi::{OsStr, c_char, c_int, c_void};
use std::time::Duration;

use tracelua_engine::{Builder, Notice};

use crate::boundary::{Failure, Outcome, c_string, guarded, os_str, required};

type OutputCallback = unsafe extern "C" fn(*mut c_void, *const c_char, usize);
type NoticeCallback = unsafe extern "C" fn(*mut c_void, c_int, *const c_char);

struct SharedContext(*mut c_void);

// SAFETY: the header says that notices come on any thread, one at a time.
unsafe impl Send for SharedContext {}

impl SharedContext {
    fn get(&self) -> *mut c_void {
        self.0
    }
}

/// Applies a change, unless its value was refused.
pub fn change<T>(
    options: Option<&mut Builder>,
    value: Outcome<T>,
    apply: impl FnOnce(Builder, T) -> Builder,
) -> c_int {
    guarded(|| {
        let (options, value) = (required(options, "the options")?, value?);
        *options = apply(std::mem::take(options), value);
        Ok(0)
    })
}

pub fn duration(seconds: f64) -> Outcome<Duration> {
    Duration::try_from_secs_f64(seconds)
        .map_err(|_| Failure::usage(format!("{seconds} is no number of seconds")))
}

/// # Safety
///
/// `list` is null, or C strings and then a null, which all outlive `'a`.
pub unsafe fn words<'a>(list: *const *const c_char) -> Outcome<Vec<&'a OsStr>> {
    if list.is_null() {
        return Err(Failure::usage("a list is null"));
    }
    // SAFETY: the caller's promise; reading stops at the null.
    unsafe {
        (0..)
            .map(|index| *list.add(index))
            .take_while(|word| !word.is_null())
            .map(|word| os_str(word))
            .collect()
    }
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_options_new() -> Box<Builder> {
    Box::default()
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_options_free(options: Option<Box<Builder>>) {
    drop(options);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tracelua_options_command(
    options: Option<&mut Builder>,
    list: *const *const c_char,
) -> c_int {
    // SAFETY: the header's rule for lists.
    change(options, unsafe { words(list) }, Builder::command)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tracelua_options_arguments(
    options: Option<&mut Builder>,
    list: *const *const c_char,
) -> c_int {
    // SAFETY: the header's rule for lists.
    change(options, unsafe { words(list) }, |builder, words| {
        builder.script_arguments(
            words.first().copied().unwrap_or_default(),
            words.iter().skip(1),
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_options_pid(options: Option<&mut Builder>, pid: u32) -> c_int {
    change(options, Ok(pid), Builder::pid)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tracelua_options_cgroup(
    options: Option<&mut Builder>,
    path: *const c_char,
) -> c_int {
    // SAFETY: the header's rule for strings.
    change(options, unsafe { os_str(path) }, Builder::cgroup)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tracelua_options_container(
    options: Option<&mut Builder>,
    id: *const c_char,
) -> c_int {
    // SAFETY: the header's rule for strings.
    let id = unsafe { os_str(id) }.map(OsStr::to_string_lossy);
    change(options, id, Builder::container)
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_options_duration(options: Option<&mut Builder>, seconds: f64) -> c_int {
    change(options, duration(seconds), Builder::duration)
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_options_max_overhead(options: Option<&mut Builder>, percent: f64) -> c_int {
    let refusal = || Failure::usage(format!("{percent} is no percentage above 0 and up to 100"));
    let percent = (percent > 0.0 && percent <= 100.0)
        .then_some(percent)
        .ok_or_else(refusal);
    change(options, percent, Builder::max_overhead)
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_options_inherit_signals(
    options: Option<&mut Builder>,
    inherit: c_int,
) -> c_int {
    change(options, Ok(inherit != 0), Builder::inherit_signals)
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_options_memory_limit(options: Option<&mut Builder>, bytes: usize) -> c_int {
    change(options, Ok(bytes), Builder::memory_limit)
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_options_action_time_limit(
    options: Option<&mut Builder>,
    seconds: f64,
) -> c_int {
    change(options, duration(seconds), Builder::action_time_limit)
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_options_sandboxed(options: Option<&mut Builder>, sandboxed: c_int) -> c_int {
    change(options, Ok(sandboxed != 0), Builder::sandboxed)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tracelua_options_on_output(
    options: Option<&mut Builder>,
    format: c_int,
    callback: Option<OutputCallback>,
    context: *mut c_void,
) -> c_int {
    let callback = match format {
        0 | 1 => required(callback, "the callback"),
        _ => Err(Failure::usage(format!("there is no format {format}"))),
    };
    let is_json = format == 1;
    change(options, callback, |builder, callback| {
        builder.json(is_json).on_output(move |output| {
            let mut text = Vec::new();
            // Writing to memory cannot fail.
            let _ = if is_json {
                output.render_json(&mut text)
            } else {
                output.render_text(&mut text, false)
            };
            text.push(0);
            // SAFETY: the host gave this callback with this context, and the text outlives the call.
            unsafe { callback(context, text.as_ptr().cast(), text.len() - 1) };
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tracelua_options_on_notice(
    options: Option<&mut Builder>,
    callback: Option<NoticeCallback>,
    context: *mut c_void,
) -> c_int {
    let context = SharedContext(context);
    change(
        options,
        required(callback, "the callback"),
        |builder, callback| {
            builder.on_notice(move |notice| {
                let (kind, text) = match notice {
                    Notice::Warning(text) => (0, text),
                    Notice::ActionError(text) => (1, text),
                    Notice::Progress(work) => (2, work.unwrap_or_default()),
                    Notice::Remark(text) => (3, text),
                    _ => return,
                };
                // SAFETY: the host gave this callback with this context, and the text outlives the call.
                unsafe { callback(context.get(), kind, c_string(&text).as_ptr()) };
            })
        },
    )
}
