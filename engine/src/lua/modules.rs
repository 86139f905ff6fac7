//! Where `require` looks. It never looks in the current folder unless `LUA_PATH` says so.

use std::path::Path;

use mlua::{Function, IntoLuaMulti, Lua, MultiValue, Table};
use tracelua_scripts::Script;

use super::source;
use crate::error::Error;

const SYSTEM_PATH: &str = "/usr/local/share/lua/5.4/?.lua;/usr/local/share/lua/5.4/?/init.lua;\
                           /usr/share/lua/5.4/?.lua;/usr/share/lua/5.4/?/init.lua";
/// These come before a user's modules. Any other library might take the name of one that a user has.
const FIRST_LIBRARIES: [&str; 12] = [
    "blockio", "columns", "errno", "flags", "latency", "offcpu", "options", "report", "signals",
    "sockaddr", "syscalls", "units",
];
/// With this, a name always means the library that ships with tracelua.
const OWN_PREFIX: &str = "tracelua.";

pub(super) fn install(lua: &Lua, sandboxed: bool, lua_path: Option<String>) -> mlua::Result<()> {
    let package: Table = lua.globals().raw_get("package")?;
    let preloaded: Function = package.raw_get::<Table>("searchers")?.raw_get(1)?;
    let mut searchers = vec![preloaded, lua.create_function(search_shipped)?];
    if sandboxed {
        package.raw_remove("searchpath")?;
    } else {
        searchers.push(lua.create_function(search_files)?);
    }
    searchers.push(lua.create_function(search_by_other_name)?);
    let path = lua_path.unwrap_or_else(|| ";;".into());
    package.raw_set(
        "path",
        path.replace(";;", &format!(";{SYSTEM_PATH};"))
            .trim_matches(';'),
    )?;
    package.raw_set("cpath", "")?;
    package.raw_remove("loadlib")?;
    package.raw_set("searchers", searchers)
}

/// Has `require` look first in the folder of this script.
pub(crate) fn search_beside(lua: &Lua, script: &Path) -> mlua::Result<()> {
    let real = std::fs::canonicalize(script).ok();
    let Some(folder) = real
        .as_deref()
        .and_then(Path::parent)
        .and_then(Path::to_str)
    else {
        return Ok(());
    };
    let Some(package) = lua.globals().raw_get::<Option<Table>>("package")? else {
        return Ok(());
    };
    let rest: String = package.raw_get("path")?;
    package.raw_set("path", format!("{folder}/?.lua;{folder}/?/init.lua;{rest}"))
}

/// The name under which a library is loaded.
fn full_name(library: &str) -> String {
    match FIRST_LIBRARIES.contains(&library) {
        true => library.into(),
        false => format!("{OWN_PREFIX}{library}"),
    }
}

fn shipped(name: &str) -> Option<&'static Script> {
    tracelua_scripts::library(name.strip_prefix(OWN_PREFIX).unwrap_or(name))
}

fn search_shipped(lua: &Lua, name: String) -> mlua::Result<MultiValue> {
    match shipped(&name).filter(|library| full_name(library.name) == name) {
        Some(Script { name, source }) => {
            source::compile(lua, &format!("@{name}.lua"), source.as_bytes())?.into_lua_multi(lua)
        }
        None => ().into_lua_multi(lua),
    }
}

fn search_by_other_name(lua: &Lua, name: String) -> mlua::Result<MultiValue> {
    let Some(library) = shipped(&name) else {
        return format!("no library '{name}' ships with tracelua").into_lua_multi(lua);
    };
    let loader = format!("return (require({:?}))", full_name(library.name));
    source::compile(lua, "=require", loader.as_bytes())?.into_lua_multi(lua)
}

fn search_files(lua: &Lua, name: String) -> mlua::Result<MultiValue> {
    let package: Table = lua.globals().raw_get("package")?;
    let search: Function = package.raw_get("searchpath")?;
    let path: String = package.raw_get("path")?;
    let (found, tried): (Option<String>, Option<String>) = search.call((name, path))?;
    let Some(file) = found else {
        return tried.into_lua_multi(lua);
    };
    let text = std::fs::read(&file)
        .map_err(|error| Error::file(format!("cannot read {file}: {error}")))?;
    (source::compile(lua, &format!("@{file}"), &text)?, file).into_lua_multi(lua)
}
