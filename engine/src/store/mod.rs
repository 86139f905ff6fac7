//! Aggregations and maps.

use std::rc::Rc;

use mlua::{Lua, Table, Value};

use crate::builtins::Builtin;
use crate::output::{Output, Snapshot};

pub(crate) const BUILTINS: &[Builtin] = &[];

pub(crate) struct Store;

pub(crate) fn install<H>(lua: &Lua, _host: &Rc<H>) -> mlua::Result<()> {
    lua.set_app_data(Rc::new(Store));
    Ok(())
}

impl Store {
    pub fn of(lua: &Lua) -> Rc<Self> {
        let store = lua.app_data_ref::<Rc<Self>>();
        store.expect("the store is installed with the state").clone()
    }

    pub fn string_id(&self, bytes: &[u8]) -> u64 {
        std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, bytes)
    }

    pub fn tick(&self) {}

    pub fn results(&self) -> crate::Result<Vec<Output>> {
        Ok(Vec::new())
    }

    pub fn find(&self, _title: &str) -> Option<Snapshot> {
        None
    }

    pub fn losses(&self) -> Vec<String> {
        Vec::new()
    }
}

pub(crate) fn snapshot_of(_: &Lua, _: &Value) -> mlua::Result<Option<Snapshot>> {
    Ok(None)
}

pub(crate) fn entries_of(_: &Lua, _: &Value) -> mlua::Result<Option<Table>> {
    Ok(None)
}
