//! `ustack`, `kstack`, `usym` and `ksym`.

use std::rc::Rc;

use mlua::{FromLuaMulti, IntoLuaMulti, Lua, MultiValue};
use tracelua_probes::abi::{CaptureKind, MODE_KERNEL, RuntimeCall};
use tracelua_probes::code::{Operand, Slot};

use super::Builtin;
use crate::compile::{Codegen, Compiled, Kinds, Stop, Value};
use crate::doc::Topic;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::host::Host;
use crate::language::FrameKind;
use crate::stack::{self, Request, Stack, Stacks};
use crate::unwind::{Limit, Mode, WalkEnd};

pub(crate) struct StackState {
    pub host: Rc<Host>,
    pub stacks: Rc<Stacks>,
}

const fn documented(
    name: &'static str,
    signature: &'static str,
    text: &'static str,
) -> Builtin<StackState> {
    Builtin {
        doc: Topic::Stacks.doc(name, signature, text),
        call: None,
        compile: None,
    }
}

pub(crate) const BUILTINS: &[Builtin<StackState>] = &[
    Builtin {
        call: Some(|state, lua, arguments| Side::User.call(state, lua, arguments)),
        compile: Some(|_, cg, arguments| Side::User.compile(cg, arguments)),
        ..documented(
            "ustack",
            r#"fun(options?: "auto"|"dwarf"|"fp"|{mode?: "auto"|"dwarf"|"fp", limit?: integer, only?: "native"|"python"|"java"}): Stack"#,
            "The user stack of the event. The mode `auto`, the default, walks by unwind tables, and by \
             frame pointers where code has no tables and is known to keep them; `dwarf` and `fp` use \
             only the one, and give no Python or Java frames. `only` keeps one kind of frame. `limit` \
             counts the frames that are kept: 1,000 by default and at most 100,000. A kernel thread's is empty.",
        )
    },
    Builtin {
        call: Some(|state, lua, arguments| Side::Kernel.call(state, lua, arguments)),
        compile: Some(|_, cg, arguments| Side::Kernel.compile(cg, arguments)),
        ..documented(
            "kstack",
            r#"fun(options?: "auto"|"dwarf"|"fp"|{mode?: "auto"|"dwarf"|"fp", limit?: integer}): Stack"#,
            "The kernel stack of the event, without the tracer's own frames. It is empty for an event \
             in user code. For a sample of an outside guest, it is the guest's stack, and only there \
             does the mode matter.",
        )
    },
    Builtin {
        call: Some(usym),
        compile: Some(|_, cg, arguments| {
            cg.use_stacks();
            compile_name(cg, arguments)
        }),
        ..documented(
            "usym",
            "fun(address: integer): string",
            "The name of the function or variable at an address in the event's process or, outside \
             an action, in the target. With no symbol it is `module+0x...`, and in no file `0x...`.",
        )
    },
    Builtin {
        call: Some(ksym),
        compile: Some(|_, cg, arguments| compile_name(cg, arguments)),
        ..documented(
            "ksym",
            "fun(address: integer): string",
            "The name of the kernel's function or variable at an address, or else `0x...`.",
        )
    },
    documented(
        "Stack:names",
        "fun(self: Stack): string[]",
        "The frames' names, innermost first. `#stack` counts the frames, inlined ones included, and \
         `stack[i]` gives one. Equal stacks are the same value, so a stack can be a key.",
    ),
    documented(
        "Stack:fields",
        "fun(self: Stack, field: \"module\"|\"file\"|\"line\"|\"kind\"): any[]",
        "One field of every frame, innermost first, with `false` where a frame lacks it. It \
         makes no table for each frame, as indexing does.",
    ),
    documented(
        "Stack:folded",
        "fun(self: Stack): string",
        "The names, outermost first, joined with `;`.",
    ),
    documented(
        "Stack.complete",
        "boolean",
        "Whether the walk reached the outermost frame and skipped none.",
    ),
    documented("Stack.reason", "string?", "Why the stack is not complete."),
    documented(
        "Frame.name",
        "string",
        "The function's name, demangled and without parameters; `module+0x...` if it has no symbol, \
         and `[signal]` for a signal frame.",
    ),
    documented(
        "Frame.offset",
        "integer",
        "How far into the function the address is.",
    ),
    documented(
        "Frame.address",
        "integer",
        "The address within its file, as `nm` prints it. A caller's is its return address.",
    ),
    documented(
        "Frame.module",
        "string",
        "The name of the file that holds the code.",
    ),
    documented(
        "Frame.file",
        "string?",
        "The source file, where debug info gives it.",
    ),
    documented(
        "Frame.line",
        "integer?",
        "The source line, where debug info gives it.",
    ),
    documented(
        "Frame.inlined",
        "boolean",
        "Whether the function was inlined into the next frame's.",
    ),
    documented(
        "Frame.tail_call",
        "boolean",
        "Whether the function had already left by a tail call, and was restored from debug info.",
    ),
    documented(
        "Frame.kind",
        r#""native"|"kernel"|"jit"|"python"|"java""#,
        "What kind of code the frame is in.",
    ),
    documented(
        "Frame.approximate",
        "boolean",
        "Whether it is compiled Java between two safepoints, whose line and inlined methods are \
         those of the next one.",
    ),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    User,
    Kernel,
    /// The user stacks of `threads()`.
    Threads,
}

impl Side {
    fn name(self) -> &'static str {
        match self {
            Self::User => "ustack",
            Self::Kernel => "kstack",
            Self::Threads => "threads",
        }
    }

    /// The request as captures have it. The kernel walks its own stack in one way only.
    fn code(self, request: Request) -> u64 {
        match self {
            Self::User | Self::Threads => request.code().into(),
            Self::Kernel => MODE_KERNEL,
        }
    }

    fn refuse(self, why: impl std::fmt::Display) -> Error {
        Error::script(format!("{}: {why}", self.name()))
    }

    pub(super) fn request(self, options: &mlua::Value) -> Result<Request> {
        let mut request = Request::default();
        match options {
            mlua::Value::Nil => {}
            mlua::Value::String(_) => request.mode = self.mode(options)?,
            mlua::Value::Table(table) => {
                for (key, value) in table.pairs::<mlua::Value, mlua::Value>().flatten() {
                    match shown(&key).as_str() {
                        "mode" => request.mode = self.mode(&value)?,
                        "limit" => request.limit = self.limit(&value)?,
                        "only" if self != Self::Kernel => request.only = Some(self.kind(&value)?),
                        key => {
                            let known = match self {
                                Self::User | Self::Threads => "mode, limit or only",
                                Self::Kernel => "mode or limit",
                            };
                            return Err(self.refuse(format!("unknown option '{key}'; use {known}")));
                        }
                    }
                }
            }
            other => {
                let kind = other.type_name();
                return Err(
                    self.refuse(format!("expected options such as {{limit=8}}, got {kind}"))
                );
            }
        }
        match request.only.filter(|&it| it != FrameKind::Native) {
            Some(kind) if request.mode != Mode::Auto => Err(self.refuse(format!(
                r#"only the mode "auto" gives {} frames"#,
                kind.name()
            ))),
            _ => Ok(request),
        }
    }

    fn kind(self, value: &mlua::Value) -> Result<FrameKind> {
        let name = shown(value);
        Request::kind_named(&name).ok_or_else(|| {
            self.refuse(format!(
                r#"unknown kind of frame '{name}'; use "native", "python" or "java""#
            ))
        })
    }

    fn mode(self, value: &mlua::Value) -> Result<Mode> {
        match shown(value).as_str() {
            "auto" => Ok(Mode::Auto),
            "dwarf" => Ok(Mode::Dwarf),
            "fp" => Ok(Mode::FramePointer),
            other => Err(self.refuse(format!(
                r#"unknown mode '{other}'; use "auto", "dwarf" or "fp""#
            ))),
        }
    }

    fn limit(self, value: &mlua::Value) -> Result<Limit> {
        whole(value).and_then(Limit::new).ok_or_else(|| {
            let (most, given) = (Limit::MAX, shown(value));
            self.refuse(format!(
                "limit must be an integer from 1 to {most}, not {given}"
            ))
        })
    }

    fn call(
        self,
        state: &StackState,
        lua: &Lua,
        arguments: MultiValue,
    ) -> mlua::Result<MultiValue> {
        let request = self.request(arguments.front().unwrap_or(&mlua::Value::Nil))?;
        let stacks = &state.stacks;
        let stack = match (stacks.guest_sample(), state.host.event()) {
            (Some(walk), _) if self == Self::Kernel => walk(request.mode, request.limit),
            (Some(_), _) => stacks.intern(Vec::new(), WalkEnd::Complete, request.limit),
            (None, Some(event)) => self.captured(stacks, &event, request).ok_or_else(|| {
                let why = "this stack was not captured; call it directly from the action";
                crate::captured::missing(&state.host, lua, self.refuse(why).to_string())
            })?,
            (None, None) => {
                return Err(self
                    .refuse("there is no event; call it in a probe's action")
                    .into());
            }
        };
        stack::to_lua(lua, &stack)?.into_lua_multi(lua)
    }

    fn compile(self, cg: &mut Codegen, arguments: &[Value]) -> Compiled<Vec<Value>> {
        let stack = cg.each(
            arguments.first().unwrap_or(&Value::NIL),
            &mut |cg, options| {
                let Some(options) = cg.constant(options) else {
                    let limit = Limit::from_code(Limit::MAX);
                    let modes = [Mode::Auto, Mode::Dwarf, Mode::FramePointer];
                    for mode in modes
                        .into_iter()
                        .take(if self == Self::User { 3 } else { 1 })
                    {
                        self.capture(
                            cg,
                            Request {
                                mode,
                                limit,
                                only: None,
                            },
                        );
                    }
                    return Err(Stop::needs_lua("the options of a stack are not constant"));
                };
                let request = self.request(&options).map_err(|_| Stop::Raises)?;
                Ok(Value::Stack(self.capture(cg, request)))
            },
        )?;
        Ok(vec![stack])
    }

    fn capture(self, cg: &mut Codegen, request: Request) -> Slot {
        let (code, limit) = (
            Operand::Const(request.code().into()),
            Operand::Const(request.limit.code().into()),
        );
        cg.use_stacks();
        match self {
            Self::User | Self::Threads => {
                cg.explain_capture("the user stack");
                cg.call(RuntimeCall::Ustack(code, limit))
            }
            Self::Kernel => {
                cg.explain_capture("the kernel stack");
                cg.call(RuntimeCall::Kstack(limit))
            }
        }
    }

    /// The stack that was captured for this request, or one that holds all that it asks for.
    fn captured(self, stacks: &Stacks, event: &Event, request: Request) -> Option<Stack> {
        let exact = [self.code(request), request.limit.code().into()];
        let unfiltered = self.code(Request {
            only: None,
            ..request
        });
        let is_enough = |[code, limit]: [u64; 2]| {
            let frames = Limit::from_code(limit as u32).frames();
            code == exact[0] && frames >= request.limit.frames()
                || code == unfiltered && frames == Limit::MAX as usize
        };
        let captures = event.captures.iter();
        let capture = captures
            .filter(|it| it.kind == CaptureKind::Stack as u16 && is_enough(it.key))
            .min_by_key(|it| it.key != exact)?;
        let stack = stacks.resolve(capture.word());
        Some(match capture.key == exact {
            true => stack,
            false => stacks.narrow(&stack, request),
        })
    }
}

fn shown(value: &mlua::Value) -> String {
    value
        .to_string()
        .unwrap_or_else(|_| value.type_name().into())
}

fn whole(value: &mlua::Value) -> Option<i64> {
    match *value {
        mlua::Value::Integer(number) => Some(number),
        mlua::Value::Number(number) if number as i64 as f64 == number => Some(number as i64),
        _ => None,
    }
}

fn address(name: &str, lua: &Lua, arguments: MultiValue) -> mlua::Result<u64> {
    let value = mlua::Value::from_lua_multi(arguments, lua)?;
    let refuse = || {
        Error::script(format!(
            "{name}: expected an address, got {}",
            value.type_name()
        ))
    };
    Ok(whole(&value).ok_or_else(refuse)? as u64)
}

fn usym(state: &Rc<StackState>, lua: &Lua, arguments: MultiValue) -> mlua::Result<MultiValue> {
    let (address, host) = (address("usym", lua, arguments)?, &state.host);
    let (pid, nsecs) = match (host.event(), host.target_pid()) {
        (Some(event), _) => (event.header.pid, Some(event.header.nsecs)),
        (None, Some(first)) => (first, None),
        (None, None) => {
            let why = "usym: there is no process; call it in a probe's action, or give a target";
            return Err(Error::script(why).into());
        }
    };
    let name = state.stacks.user_name(pid, nsecs, address);
    name.unwrap_or_else(|| format!("{address:#x}"))
        .into_lua_multi(lua)
}

fn ksym(state: &Rc<StackState>, lua: &Lua, arguments: MultiValue) -> mlua::Result<MultiValue> {
    let address = address("ksym", lua, arguments)?;
    let name = state.stacks.kernel_name(address);
    name.unwrap_or_else(|| format!("{address:#x}"))
        .into_lua_multi(lua)
}

fn compile_name(cg: &mut Codegen, arguments: &[Value]) -> Compiled<Vec<Value>> {
    cg.integer(arguments.first().unwrap_or(&Value::NIL))?;
    Ok(vec![cg.opaque(
        Kinds::STRING,
        "it looks up the name of an address",
    )])
}
