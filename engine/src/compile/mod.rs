//! Compiles actions from Lua's bytecode to the kernel's code, by partial evaluation.

mod codegen;
mod plan;
mod value;

pub(crate) use codegen::Codegen;
pub(crate) use plan::{Place, Placement, Plan, Reason, Request, commit, plan_all};
pub(crate) use value::{Compiled, Kinds, Object, Opaque, Stop, Value, WordOperands};

/// The code generation of `print`: Lua does it, but it cannot fail on plain values.
pub(crate) fn print(_cg: &mut Codegen, _arguments: &[Value]) -> Compiled<Vec<Value>> {
    Err(Stop::needs_lua("it prints"))
}

/// The code generation of `printf`, which cannot fail if `string.format` would not.
pub(crate) fn printf(_cg: &mut Codegen, _arguments: &[Value]) -> Compiled<Vec<Value>> {
    Err(Stop::needs_lua("it prints"))
}

/// The code generation of `exit`, which returns, and cannot fail on nil or a constant status.
pub(crate) fn exit(_cg: &mut Codegen, _arguments: &[Value]) -> Compiled<Vec<Value>> {
    Err(Stop::needs_lua("it calls exit"))
}
