//! One tracer's stacks.

use std::cell::RefCell;
use std::rc::Rc;

use mlua::Lua;

use super::{Interner, Stack};
use crate::unwind::{Ending, Limit};

pub(crate) struct Stacks {
    interner: RefCell<Interner>,
}

impl Stacks {
    pub fn of(lua: &Lua) -> Rc<Self> {
        let stacks = lua.app_data_ref::<Rc<Self>>();
        stacks.expect("stacks are installed with the state").clone()
    }

    /// The stack that the kernel gave this id.
    pub fn resolve(&self, _id: u64) -> Stack {
        let mut interner = self.interner.borrow_mut();
        interner.intern(Vec::new(), Ending::Lost, Limit::DEFAULT)
    }
}
