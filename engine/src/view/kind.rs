//! A view apart from its address, for whatever stores only the address.

use std::rc::Rc;

use mlua::Lua;
use tracelua_probes::code::Operand;

use super::access::{Base, Extent, View};
use super::generate::as_view;
use super::layout::Layout;
use crate::compile::Value;

#[derive(Clone)]
pub(crate) struct ViewKind {
    element: Rc<Layout>,
    extent: Extent,
}

impl PartialEq for ViewKind {
    fn eq(&self, other: &Self) -> bool {
        self.extent == other.extent && self.element.fingerprint() == other.element.fingerprint()
    }
}

impl ViewKind {
    /// The kind and the address of a view in the kernel.
    pub fn of_compiled(value: &Value) -> Option<(Self, Operand)> {
        Self::split(as_view(value)?)
    }

    /// The same of a view in Lua.
    pub fn of_lua(value: &mlua::Value) -> Option<(Self, i64)> {
        Self::split(super::lua_view(value)?)
    }

    pub fn compiled_at(&self, address: Operand) -> Value {
        Value::object(self.at(address))
    }

    pub fn lua_at(&self, lua: &Lua, address: i64) -> mlua::Result<mlua::Value> {
        super::replay::to_lua(lua, self.at(address), true)
    }

    fn split<W: Copy>(view: View<W>) -> Option<(Self, W)> {
        let address = view.address()?;
        let (element, extent) = (view.element, view.extent);
        Some((Self { element, extent }, address))
    }

    fn at<W>(&self, address: W) -> View<W> {
        View {
            element: self.element.clone(),
            extent: self.extent,
            base: Base::Memory(address),
        }
    }
}
