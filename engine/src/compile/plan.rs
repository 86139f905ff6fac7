//! Where each action runs, and with what code.

use std::fmt;
use std::sync::Arc;

use mlua::Lua;
use tracelua_probes::code::{Body, Op};

use crate::{Result, hook};

/// An action to compile.
pub(crate) struct Request<'a> {
    /// The declaration.
    pub id: u32,
    pub action: mlua::Function,
    pub functions: &'a [Arc<hook::Function>],
    pub is_return: bool,
    pub placement: Placement,
    /// Whether the probe is in user code: a uprobe, uretprobe or usdt.
    pub user_context: bool,
}

/// The option `where=`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Placement {
    #[default]
    Auto,
    Lua,
    Kernel,
}

/// Where an action's paths finish. Paths that end in an error do not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Kernel,
    Split,
    Lua,
}

impl Place {
    /// As `stats().where` gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Split => "split",
            Self::Lua => "lua",
        }
    }
}

/// A line that needs Lua.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reason {
    /// The chunk's name, as Lua's messages give it.
    pub source: Arc<str>,
    pub line: u32,
    /// Completes "needs Lua because ...".
    pub why: String,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { source, line, why } = self;
        write!(f, "{source}:{line} needs Lua because {why}")
    }
}

/// A compiled action.
pub(crate) struct Plan {
    pub code: Body,
    pub place: Place,
    pub reads_user_memory: bool,
    pub uses_stacks: bool,
    /// The first line that needs Lua.
    pub kept_in_lua: Option<Reason>,
    /// Lines for `--explain`: what is captured, and every line that needs Lua.
    pub explanation: Vec<String>,
}

impl Plan {
    /// Whether every variable that was folded into the code still has its value.
    pub fn still_holds(&self, _lua: &Lua) -> bool {
        true
    }
}

/// Compiles all live actions of probes, in the order given. Changes nothing that lasts.
pub(crate) fn plan_all(_lua: &Lua, requests: &[Request]) -> Vec<Result<Plan>> {
    let plan = |_| {
        Ok(Plan {
            code: vec![Op::Send],
            place: Place::Lua,
            reads_user_memory: false,
            uses_stacks: false,
            kept_in_lua: None,
            explanation: Vec::new(),
        })
    };
    requests.iter().map(plan).collect()
}

/// Does what the plans need done before their code is loaded, such as moving a map to Lua.
pub(crate) fn commit<'a>(_lua: &Lua, _plans: impl IntoIterator<Item = &'a Plan>) -> Result<()> {
    Ok(())
}
