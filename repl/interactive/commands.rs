//! The functions that only the prompt has.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use tracelua_engine::{Result, Tracer, Value};

/// Carried out once the input that asked for it has run.
pub enum Command {
    Start,
    Wait(Option<Duration>),
    Resume,
    /// Stops the tool of this number, or all.
    StopTool(Option<i64>),
    /// Reports that a tool could not start.
    Fail(String),
}

pub type Commands = Rc<RefCell<VecDeque<Command>>>;

const EXTEND_HELP: &str = r#"
local builtin_help = help
local commands = {
  [start] = "start()\n  Lets the command of -c run.\n",
  [wait] = "wait(seconds?)\n  Traces until the run ends, or for that long, before the next prompt.\n",
  [resume] = "resume()\n  Shows the output of actions again, after Ctrl-C has hidden it.\n",
  [tool] = "tool(line), tool(name, words...)\n  Runs a tool, as in tool('funccount libc:malloc'), until stop() or "
    .. "the result's :stop(). tool() lists the tools.\n",
  [stop] = "stop(number?)\n  Stops the tool of this number, or all, and prints their results.\n",
}
function help(...)
  local subject = ...
  local text = commands[subject] or type(subject) == "string" and commands[_G[subject]]
  if text then return printf("%s", text) end
  if select('#', ...) == 0 then printf("Prompt\n  start wait resume tool stop\n") end
  builtin_help(...)
end
"#;

pub fn register(tracer: &mut Tracer) -> Result<Commands> {
    let commands = Commands::default();
    let mut register = |name, read: fn(&[Value]) -> Result<Command, String>| {
        let commands = commands.clone();
        tracer.register_function(name, move |arguments| {
            commands.borrow_mut().push_back(read(arguments)?);
            Ok(Value::Nil)
        })
    };
    register("start", |_| Ok(Command::Start))?;
    register("resume", |_| Ok(Command::Resume))?;
    register("wait", |arguments| {
        let seconds = match arguments {
            [] => return Ok(Command::Wait(None)),
            [Value::Integer(seconds)] => *seconds as f64,
            [Value::Float(seconds)] => *seconds,
            _ => f64::NAN,
        };
        let duration =
            Duration::try_from_secs_f64(seconds).map_err(|_| "usage: wait([seconds])")?;
        Ok(Command::Wait(Some(duration)))
    })?;
    register("tracelua.prompt.stop", |arguments| match arguments {
        [Value::Integer(number)] => Ok(Command::StopTool(Some(*number))),
        _ => Ok(Command::StopTool(None)),
    })?;
    register("tracelua.prompt.fail", |arguments| {
        super::tools::first_text(arguments).map(Command::Fail)
    })?;
    super::tools::register(tracer)?;
    tracer.load("[tracelua]", EXTEND_HELP)?;
    Ok(commands)
}
