//! Reads the arguments of a declaration, and names what is wrong with them.

use mlua::{FromLua, Function, Lua, MultiValue, Table, Value};
use tracelua_probes::{Scope, TargetInfo};

use crate::compile::Placement;
use crate::error::{Error, Result};

/// A table whose keys have been checked.
pub(super) struct Fields<'a> {
    lua: &'a Lua,
    table: Option<Table>,
    /// The function that was called.
    caller: &'a str,
}

impl<'a> Fields<'a> {
    pub fn new(
        lua: &'a Lua,
        caller: &'a str,
        table: Option<Table>,
        known: &[&str],
    ) -> Result<Self> {
        for pair in table.iter().flat_map(Table::pairs::<Value, Value>) {
            let key = pair?.0.to_string()?;
            if !known.contains(&key.as_str()) {
                let known = known.join(", ");
                return Err(Error::probe(format!(
                    "{caller} has no option '{key}'; it takes {known}"
                )));
            }
        }
        Ok(Self { lua, table, caller })
    }

    fn get<T: FromLua>(
        &self,
        key: &str,
        wanted: &str,
        fits: fn(&Value) -> bool,
    ) -> Result<Option<T>> {
        let value = match &self.table {
            Some(table) => table.raw_get(key)?,
            None => Value::Nil,
        };
        if value.is_nil() {
            return Ok(None);
        }
        let converted = fits(&value)
            .then(|| T::from_lua(value.clone(), self.lua).ok())
            .flatten();
        converted
            .map(Some)
            .ok_or_else(|| self.wrong(key, wanted, &shown(&value)))
    }

    fn wrong(&self, key: &str, wanted: &str, got: &str) -> Error {
        Error::probe(format!(
            "{}: {key} must be {wanted}, not {got}",
            self.caller
        ))
    }

    pub fn text(&self, key: &str) -> Result<Option<String>> {
        self.get(key, "a string", Value::is_string)
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.get(key, "true or false", Value::is_boolean)
    }

    pub fn natural<T: FromLua>(&self, key: &str) -> Result<Option<T>> {
        self.get(key, "a whole number, 0 or more", is_whole)
    }

    pub fn required<T>(&self, key: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| Error::probe(format!("{}: the spec needs {key}=", self.caller)))
    }

    pub fn is_optional(&self) -> Result<bool> {
        Ok(self.flag("optional")? == Some(true))
    }

    pub fn placement(&self) -> Result<Placement> {
        match self.text("where")?.as_deref() {
            None | Some("auto") => Ok(Placement::Auto),
            Some("lua") => Ok(Placement::Lua),
            Some("kernel") => Ok(Placement::Kernel),
            Some(other) => Err(self.wrong("where", r#""kernel" or "lua""#, &format!("{other:?}"))),
        }
    }

    pub fn scope(&self, target: Option<&TargetInfo>) -> Result<Scope> {
        let is_for_all = self.flag("all")? == Some(true);
        match (self.natural("pid")?, target) {
            (Some(_), _) if is_for_all => Err(Error::probe(format!(
                "{}: pid= and all=true contradict each other",
                self.caller
            ))),
            (Some(pid), _) => {
                if target.map(TargetInfo::scope) != Some(Scope::Family(pid)) {
                    tracelua_probes::command::Process::open(pid)?;
                }
                Ok(Scope::Process(pid))
            }
            (None, Some(target)) if !is_for_all => Ok(target.scope()),
            (None, _) => Ok(Scope::System),
        }
    }
}

pub(super) fn is_whole(value: &Value) -> bool {
    value.is_integer()
        || value
            .as_number()
            .is_some_and(|number| number.fract() == 0.0)
}

/// A value, for a message.
pub(super) fn shown(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{:?}", text.to_string_lossy()),
        Value::Nil | Value::Boolean(_) | Value::Integer(_) | Value::Number(_) => {
            value.to_string().unwrap_or_default()
        }
        other => format!("a {}", other.type_name()),
    }
}

/// Splits `(spec, [options,] action)`.
pub(super) fn split(
    caller: &str,
    arguments: MultiValue,
) -> Result<(Value, Option<Table>, Function)> {
    match arguments.into_vec().as_slice() {
        [spec, Value::Function(action)] | [spec, Value::Nil, Value::Function(action)] => {
            Ok((spec.clone(), None, action.clone()))
        }
        [spec, Value::Table(options), Value::Function(action)] => {
            Ok((spec.clone(), Some(options.clone()), action.clone()))
        }
        _ => Err(Error::probe(format!(
            "usage: {caller}(spec, [options,] function(...) ... end)"
        ))),
    }
}

/// The items of a list, or else the one value.
pub(super) fn items(caller: &str, spec: Value) -> Result<Vec<Value>> {
    match spec {
        Value::Table(list) if list.raw_len() > 0 => {
            Ok(list.sequence_values().collect::<mlua::Result<_>>()?)
        }
        Value::Table(table) if table.is_empty() => Err(Error::probe(format!(
            "{caller}: the list of specs is empty"
        ))),
        single => Ok(vec![single]),
    }
}
