//! What the compiler knows of a Lua value.

use std::any::Any;
use std::ops::BitOr;
use std::rc::Rc;

use tracelua_probes::code::{Operand, Slot};

use super::Codegen;

/// A Lua value: constant, known in the kernel at each hit, or opaque.
///
/// A builtin seldom matches on it. [`Codegen::integer`] and [`Codegen::word`] take any value,
/// choices included, and say why if they cannot use it.
#[derive(Clone)]
pub(crate) enum Value {
    /// The same at every hit. A table's fields may still change: see [`Codegen::fields`].
    Constant(mlua::Value),
    /// The slot holds 0 or 1.
    Boolean(Slot),
    Integer(Slot),
    /// A string: the slot holds the offset of the capture with its bytes.
    Text(Slot),
    /// A string of which the kernel has only the id.
    StringId(Slot),
    /// The slot holds the stack's id.
    Stack(Slot),
    /// Something that a builtin made, such as a view.
    Object(Rc<dyn Object>),
    /// Only Lua can compute it.
    Opaque(Opaque),
}

impl Value {
    pub const NIL: Self = Self::Constant(mlua::Value::Nil);

    pub fn integer(operand: Operand) -> Self {
        match operand {
            Operand::Const(value) => Self::Constant(mlua::Value::Integer(value)),
            Operand::Slot(slot) => Self::Integer(slot),
        }
    }

    pub fn boolean(value: bool) -> Self {
        Self::Constant(mlua::Value::Boolean(value))
    }

    pub fn object(object: impl Object) -> Self {
        Self::Object(Rc::new(object))
    }

    pub fn as_constant(&self) -> Option<&mlua::Value> {
        match self {
            Self::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// The text of a constant string.
    pub fn as_str(&self) -> Option<String> {
        Some(self.as_constant()?.as_string()?.to_string_lossy())
    }

    pub fn as_object<T: Object>(&self) -> Option<&T> {
        match self {
            Self::Object(object) => (object.as_ref() as &dyn Any).downcast_ref(),
            _ => None,
        }
    }

    pub fn is_nil(&self) -> bool {
        matches!(self, Self::Constant(mlua::Value::Nil))
    }
}

/// A value that only Lua can compute.
#[derive(Clone)]
pub(crate) struct Opaque {
    pub(super) kinds: Kinds,
}

/// A set of Lua types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Kinds(u8);

impl Kinds {
    pub const NIL: Self = Self(1);
    pub const BOOLEAN: Self = Self(2);
    pub const INTEGER: Self = Self(4);
    pub const FLOAT: Self = Self(8);
    pub const STRING: Self = Self(16);
    /// A table, function, userdata or coroutine.
    pub const OBJECT: Self = Self(32);
    pub const ANY: Self = Self(63);
}

impl BitOr for Kinds {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Why a step gives no value in the kernel.
pub(crate) enum Stop {
    /// Lua must do this step, which might raise an error. The event is sent, the arguments
    /// escape, the results are opaque, and from here on the kernel only captures.
    /// The text completes "needs Lua because ...".
    NeedsLua(String),
    /// Lua raises an error here, for certain. The event is sent so that it does.
    Raises,
    /// Planning itself failed, such as for want of a kernel map.
    Failed(crate::Error),
}

impl Stop {
    pub fn needs_lua(why: impl Into<String>) -> Self {
        Self::NeedsLua(why.into())
    }
}

impl From<crate::Error> for Stop {
    fn from(error: crate::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<tracelua_probes::Error> for Stop {
    fn from(error: tracelua_probes::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<mlua::Error> for Stop {
    fn from(error: mlua::Error) -> Self {
        Self::Failed(crate::Error::script(error))
    }
}

pub(crate) type Compiled<T> = Result<T, Stop>;

/// The code generation of a userdata (see `builtins::register_userdata`), or of a value that
/// stands for one (see [`Value::object`]). An object never changes: it may hold slots, but only
/// ones that are not written again.
pub(crate) trait Object: Any {
    /// What messages call it, such as "a map".
    fn describe(&self) -> &'static str;

    /// `object[key]`.
    fn index(&self, _cg: &mut Codegen, _key: &Value) -> Compiled<Value> {
        Err(Stop::NeedsLua(format!("it indexes {}", self.describe())))
    }

    /// `object[key] = value`.
    fn assign(&self, _cg: &mut Codegen, _key: &Value, _value: &Value) -> Compiled<()> {
        Err(Stop::NeedsLua(format!("it assigns to {}", self.describe())))
    }

    /// `object:name(arguments)`.
    fn method(&self, _cg: &mut Codegen, name: &str, _arguments: &[Value]) -> Compiled<Vec<Value>> {
        let what = self.describe();
        Err(Stop::NeedsLua(format!("it calls :{name}() of {what}")))
    }

    /// `#object`.
    fn length(&self, _cg: &mut Codegen) -> Compiled<Value> {
        let what = self.describe();
        Err(Stop::NeedsLua(format!("it takes the length of {what}")))
    }

    /// The address that it stands for as an argument of `str` or `read.*`.
    fn address(&self) -> Option<Operand> {
        None
    }

    /// `object == other`, where `other` is an object too.
    fn equals(&self, _cg: &mut Codegen, _other: &Value) -> Compiled<Value> {
        Err(Stop::NeedsLua(format!("it compares {}", self.describe())))
    }

    /// The object is an argument of `print` or the like, so capture whatever that shows.
    fn show(&self, cg: &mut Codegen) {
        self.escape(cg);
    }

    /// The object goes where the compiler cannot follow it (`pairs`, a table that changes, an
    /// unknown function), so Lua may do anything with it. It is not called when one of the
    /// methods above needs Lua. It may emit code.
    fn escape(&self, _cg: &mut Codegen) {}
}

/// A `datum::Word` in generated code.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WordOperands {
    pub tag: Operand,
    pub bits: Operand,
}
