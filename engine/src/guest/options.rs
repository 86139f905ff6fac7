//! The table that declares a sampler of a guest.

use std::path::PathBuf;
use std::time::Duration;

use mlua::{Table, Value};

use crate::error::{Error, Result};

const KEYS: [&str; 5] = ["guest", "symbols", "hz", "slide", "timeout"];

#[derive(Clone)]
pub(super) struct Options {
    pub address: String,
    pub symbols: PathBuf,
    pub hz: f64,
    /// How far above the addresses in `symbols` the guest's code runs.
    pub slide: u64,
    pub timeout: Duration,
}

impl Options {
    pub fn parse(table: &Table) -> Result<Self> {
        for (key, _) in table.pairs::<Value, Value>().flatten() {
            let key = key.to_string().unwrap_or_default();
            if !KEYS.contains(&&*key) {
                let known = KEYS.join(", ");
                let why = format!("a guest's sampler has no option `{key}`; it has {known}");
                return Err(Error::probe(why));
            }
        }
        let get = |key: &str| table.raw_get(key).unwrap_or(Value::Nil);
        let refuse = |key: &str, wanted: &str| {
            Error::probe(format!("a guest's sampler needs `{key}` to be {wanted}"))
        };
        let text = |key, wanted| match get(key) {
            Value::String(text) if !text.as_bytes().is_empty() => Ok(text.to_string_lossy()),
            _ => Err(refuse(key, wanted)),
        };
        let number = |key, default, most: f64| {
            let number = match get(key) {
                Value::Nil => default,
                Value::Integer(number) => number as f64,
                other => other.as_number().unwrap_or(f64::NAN),
            };
            let is_in_range = (0.01..=most).contains(&number);
            is_in_range
                .then_some(number)
                .ok_or_else(|| refuse(key, &format!("a number from 0.01 to {most}")))
        };
        Ok(Self {
            address: text("guest", "its GDB stub's Unix socket or HOST:PORT")?,
            symbols: text("symbols", "the path of its ELF file or System.map")?.into(),
            hz: number("hz", 49.0, 1000.0)?,
            timeout: Duration::from_secs_f64(number("timeout", 3.0, 3600.0)?),
            slide: match get("slide") {
                Value::Nil => 0,
                Value::Integer(slide) => slide as u64,
                _ => return Err(refuse("slide", "an integer")),
            },
        })
    }
}
