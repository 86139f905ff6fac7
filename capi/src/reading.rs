//! Results, as JSON.

use std::ffi::{c_char, c_int};
use std::os::unix::process::ExitStatusExt;

use serde_json::json;
use tracelua_engine::{Ending, Loss, Output, Tracer, Value};

use crate::boundary::{Failure, Outcome, c_string, name, required};
use crate::tracer::{Embedded, with_tracer};

/// A value as `-f json` prints it, without the record around it.
pub fn to_json(value: Value) -> String {
    let mut line = Vec::new();
    // Two values are always a list, and writing to memory cannot fail.
    let _ = Output::Values(vec![value, Value::Nil]).render_json(&mut line);
    let record: serde_json::Value = serde_json::from_slice(&line).unwrap_or_default();
    record["data"][0].to_string()
}

fn loss_to_json(loss: &Loss) -> serde_json::Value {
    json!({
        "kind": loss.kind().name(),
        "count": loss.count(),
        "probe": loss.probe(),
        "message": loss.to_string(),
    })
}

fn give(
    embedded: Option<&Embedded>,
    result: Option<&mut *mut c_char>,
    read: impl FnOnce(&mut Tracer) -> Outcome<String>,
) -> c_int {
    with_tracer(embedded, |tracer| {
        let result = required(result, "the place for the JSON")?;
        *result = std::ptr::null_mut();
        *result = c_string(&read(tracer)?).into_raw();
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tracelua_aggregation(
    embedded: Option<&Embedded>,
    title: *const c_char,
    result: Option<&mut *mut c_char>,
) -> c_int {
    give(embedded, result, |tracer| {
        // SAFETY: it is a C string or null.
        let title = unsafe { name(title) }?;
        let missing = || Failure::usage(format!("there is no aggregation '{title}'"));
        Ok(to_json(Value::Aggregation(
            tracer.aggregation(title)?.ok_or_else(missing)?,
        )))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tracelua_global(
    embedded: Option<&Embedded>,
    global: *const c_char,
    result: Option<&mut *mut c_char>,
) -> c_int {
    give(embedded, result, |tracer| {
        // SAFETY: it is a C string or null.
        let global = unsafe { name(global) }?;
        Ok(to_json(tracer.global(global)?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn tracelua_summary(
    embedded: Option<&Embedded>,
    result: Option<&mut *mut c_char>,
) -> c_int {
    give(embedded, result, |tracer| {
        let summary = tracer.finish();
        let (ending, status) = match summary.ending {
            Ending::CommandEnded(status) => ("command_ended", Some(status)),
            Ending::ProcessEnded => ("process_ended", None),
            Ending::CgroupRemoved => ("cgroup_removed", None),
            Ending::TimeUp => ("time_up", None),
            Ending::Exited => ("exited", None),
            Ending::Idle => ("idle", None),
            _ => ("stopped", None),
        };
        let record = json!({
            "ending": ending,
            "exit_status": summary.exit_status,
            "command_status": status.and_then(|it| it.code().or(it.signal().map(|signal| 128 + signal))),
            "action_errors": summary.action_errors,
            "failed_saves": summary.failed_saves,
            "losses": summary.losses,
            "typed_losses": summary.typed_losses.iter().map(loss_to_json).collect::<Vec<_>>(),
        });
        Ok(record.to_string())
    })
}
