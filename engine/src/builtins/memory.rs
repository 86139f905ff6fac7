//! Memory at the instant of the event, and the narrowing of integers.

use std::rc::Rc;

use mlua::{IntoLuaMulti, Lua, MultiValue};
use tracelua_probes::abi::{MAX_CAPTURE, READ_ANY_SIZE, READ_GUESSED};
use tracelua_probes::code::{Condition, Operand};

use super::{Builtin, registers};
use crate::captured::{CapturedMemory, narrowed};
use crate::compile::{Codegen, Compiled, Kinds, Stop, Value};
use crate::doc::Topic;
use crate::view;

/// What `str` reads unless it is told otherwise, and `read.bytes` if only Lua knows the size.
const DEFAULT_LENGTH: i64 = 4096;

macro_rules! read {
    ($name:literal, $bytes:literal, $signed:literal, $what:literal) => {
        Builtin {
            doc: Topic::Memory.doc(
                $name,
                "fun(address: integer): integer?",
                concat!(
                    "The ",
                    $what,
                    " integer at an address, or `nil` if it is unreadable."
                ),
            ),
            call: Some(|memory, lua, arguments| {
                let address = address_argument(memory, lua, $name, &arguments)?;
                memory
                    .integer(address, $bytes, $signed)?
                    .into_lua_multi(lua)
            }),
            compile: Some(|_, cg, arguments| {
                let address = compile_address(cg, &argument(arguments, 0))?;
                let (value, readable) = cg.read_integer(address, $bytes, $signed);
                Ok(vec![cg.nil_or(readable, Value::integer(value))])
            }),
        }
    };
}

macro_rules! narrow {
    ($name:literal, $bits:literal, $signed:literal, $what:literal) => {
        Builtin {
            doc: Topic::Memory.doc(
                $name,
                "fun(value: integer): integer",
                concat!(
                    "The low ",
                    $bits,
                    " bits of an integer, as ",
                    $what,
                    " number."
                ),
            ),
            call: Some(|_, lua, arguments| {
                let value = integer_argument(lua, $name, &arguments, 0)?;
                narrowed(value, $bits, $signed).into_lua_multi(lua)
            }),
            compile: Some(|_, cg, arguments| {
                let value = cg.integer(&argument(arguments, 0))?;
                Ok(vec![Value::integer(cg.narrow(value, $bits, $signed))])
            }),
        }
    };
}

const BYTES_SIGNATURE: &str = "fun(address: integer, size: integer): string?";

pub(crate) const BUILTINS: &[Builtin<CapturedMemory>] = &[
    Builtin {
        doc: Topic::Memory.doc(
            "str",
            "fun(address: integer|string|userdata, max?: integer): string?",
            "The C string at an address, or `nil` if it is unreadable. It is truncated after `max` bytes: \
             4,096 by default, and 32,766 at most. Truncated and unreadable strings are counted and \
             reported at the end. Given a string, it gives that string. A view of a pointer and a \
             length, such as a Go string, a `&str` or a `std::string`, gives that many bytes.",
        ),
        call: Some(string),
        compile: Some(compile_string),
    },
    Builtin {
        doc: Topic::Memory.doc(
            "read.bytes",
            BYTES_SIGNATURE,
            "The `size` bytes at an address, or `nil` if any is unreadable. More than 32,768 are \
             truncated, which is counted.",
        ),
        call: Some(read_bytes),
        compile: Some(compile_bytes),
    },
    Builtin {
        doc: Topic::Memory.doc("bytes", BYTES_SIGNATURE, "Short for `read.bytes`."),
        call: Some(read_bytes),
        compile: Some(compile_bytes),
    },
    read!("read.u8", 1, false, "unsigned 8-bit"),
    read!("read.i8", 1, true, "signed 8-bit"),
    read!("read.u16", 2, false, "unsigned 16-bit"),
    read!("read.i16", 2, true, "signed 16-bit"),
    read!("read.u32", 4, false, "unsigned 32-bit"),
    read!("read.i32", 4, true, "signed 32-bit"),
    read!("read.u64", 8, false, "64-bit"),
    read!("read.i64", 8, true, "signed 64-bit"),
    registers::BUILTIN,
    narrow!("u8", 8, false, "an unsigned"),
    narrow!("i8", 8, true, "a signed"),
    narrow!("u16", 16, false, "an unsigned"),
    narrow!("i16", 16, true, "a signed"),
    narrow!("u32", 32, false, "an unsigned"),
    narrow!("i32", 32, true, "a signed"),
];

fn bad_argument(name: &str, index: usize, problem: &str) -> mlua::Error {
    mlua::Error::runtime(format!(
        "bad argument #{} to '{name}' ({problem})",
        index + 1
    ))
}

fn integer_argument(
    lua: &Lua,
    name: &str,
    arguments: &MultiValue,
    index: usize,
) -> mlua::Result<i64> {
    let value = arguments.get(index).cloned().unwrap_or_default();
    let problem = match value {
        mlua::Value::Integer(integer) => return Ok(integer),
        mlua::Value::Number(_) => "number has no integer representation".into(),
        _ => format!("number expected, got {}", value.type_name()),
    };
    (lua.coerce_integer(value)?).ok_or_else(|| bad_argument(name, index, &problem))
}

fn address_argument(
    memory: &CapturedMemory,
    lua: &Lua,
    name: &str,
    arguments: &MultiValue,
) -> mlua::Result<i64> {
    let of_view = view::address_to_read(&memory.host, arguments.front().unwrap_or(&mlua::Nil))?;
    of_view.map_or_else(|| integer_argument(lua, name, arguments, 0), Ok)
}

fn size_argument(lua: &Lua, name: &str, arguments: &MultiValue) -> mlua::Result<i64> {
    match integer_argument(lua, name, arguments, 1)? {
        ..0 => Err(bad_argument(name, 1, "the size is negative")),
        size => Ok(size),
    }
}

fn string(
    memory: &Rc<CapturedMemory>,
    lua: &Lua,
    arguments: MultiValue,
) -> mlua::Result<MultiValue> {
    let most = arguments.get(1).filter(|most| !most.is_nil());
    let most = most
        .map(|_| size_argument(lua, "str", &arguments))
        .transpose()?;
    if let Some(mlua::Value::String(whole)) = arguments.front() {
        let bytes = whole.as_bytes();
        let length = most.map_or(bytes.len(), |most| bytes.len().min(most as usize));
        return lua.create_string(&bytes[..length])?.into_lua_multi(lua);
    }
    let most = most.unwrap_or(DEFAULT_LENGTH);
    if let Some(counted) = arguments.front().and_then(|it| view::string(lua, it, most)) {
        return counted?.into_lua_multi(lua);
    }
    let address = address_argument(memory, lua, "str", &arguments)?;
    memory.string(lua, address, most)?.into_lua_multi(lua)
}

fn read_bytes(
    memory: &Rc<CapturedMemory>,
    lua: &Lua,
    arguments: MultiValue,
) -> mlua::Result<MultiValue> {
    let address = address_argument(memory, lua, "read.bytes", &arguments)?;
    memory
        .bytes(lua, address, size_argument(lua, "read.bytes", &arguments)?)?
        .into_lua_multi(lua)
}

fn argument(arguments: &[Value], index: usize) -> Value {
    arguments.get(index).cloned().unwrap_or(Value::NIL)
}

fn compile_address(cg: &mut Codegen, address: &Value) -> Compiled<Operand> {
    let address = cg.address(address);
    cg.check_capture(address)
}

fn compile_string(
    _: &Rc<CapturedMemory>,
    cg: &mut Codegen,
    arguments: &[Value],
) -> Compiled<Vec<Value>> {
    let string = cg.each(&argument(arguments, 0), &mut |cg, address| {
        cg.each(&argument(arguments, 1), &mut |cg, most| {
            if cg.kinds(address) == Kinds::STRING {
                return compile_cut(cg, address, most);
            }
            let limit = |cg: &mut Codegen| match most.is_nil() {
                true => Ok(Operand::Const(DEFAULT_LENGTH)),
                false => compile_size(cg, most),
            };
            if let Some(counted) = view::compile_string(cg, address, limit) {
                return counted;
            }
            let address = compile_address(cg, address)?;
            if most.is_nil() {
                return Ok(cg.read_string(address, Operand::Const(DEFAULT_LENGTH), 0));
            }
            let longest = Operand::Const(MAX_CAPTURE as i64);
            match compile_size(cg, most) {
                Ok(most) => Ok(cg.read_string(address, most, 0)),
                Err(stop) => {
                    cg.read_string(address, longest, READ_ANY_SIZE | READ_GUESSED);
                    Err(stop)
                }
            }
        })
    })?;
    Ok(vec![string])
}

fn compile_cut(cg: &mut Codegen, string: &Value, most: &Value) -> Compiled<Value> {
    match *string {
        _ if most.is_nil() => Ok(string.clone()),
        Value::Text(text) => {
            let most = compile_size(cg, most)?;
            Ok(cg.slice(text, Operand::Const(1), most))
        }
        _ => Err(Stop::needs_lua(
            "it cuts a string that the kernel does not have",
        )),
    }
}

fn compile_size(cg: &mut Codegen, size: &Value) -> Compiled<Operand> {
    let size = cg.integer(size)?;
    cg.guard(Condition::GreaterOrEqual, size, Operand::Const(0))?;
    Ok(size)
}

fn compile_bytes(
    _: &Rc<CapturedMemory>,
    cg: &mut Codegen,
    arguments: &[Value],
) -> Compiled<Vec<Value>> {
    let address = compile_address(cg, &argument(arguments, 0))?;
    let size = cg.integer(&argument(arguments, 1)).inspect_err(|_| {
        let size = Operand::Const(DEFAULT_LENGTH);
        cg.read_block(address, size, READ_ANY_SIZE | READ_GUESSED);
    })?;
    Ok(vec![cg.read_bytes(address, size)?])
}
