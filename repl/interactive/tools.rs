//! What `tools.lua` needs in order to run tools at the prompt, and the calls that stop them.

use tracelua_engine::{Result, Tracer, Value, similar_tools, tools};

fn text(value: impl Into<Vec<u8>>) -> Value {
    Value::String(value.into())
}

pub fn first_text(arguments: &[Value]) -> Result<String, String> {
    match arguments {
        [Value::String(bytes)] => Ok(String::from_utf8_lossy(bytes).into_owned()),
        _ => Err("usage: tool('NAME ARGUMENT...'), or tool(name, arguments...)".into()),
    }
}

pub fn register(tracer: &mut Tracer) -> Result<()> {
    tracer.register_function("tracelua.prompt.list", |_| {
        let lines = tools().map(|tool| format!("{:16}{}\n", tool.name, tool.summary));
        Ok(text(lines.collect::<String>()))
    })?;
    tracer.register_function("tracelua.prompt.split", |arguments| {
        let words = shell_words::split(&first_text(arguments)?).map_err(|it| it.to_string())?;
        Ok(Value::List(words.into_iter().map(text).collect()))
    })?;
    tracer.register_function("tracelua.prompt.tool", |arguments| {
        let name = first_text(arguments)?;
        let found = tools().find(|tool| tool.name == name);
        found.map(|tool| text(tool.source)).ok_or_else(|| {
            let advice = match &similar_tools(&name)[..] {
                [] => "tool() lists them".into(),
                near => format!("did you mean {}?", near.join(" or ")),
            };
            format!("there is no tool '{name}'; {advice}")
        })
    })?;
    tracer.load("[tracelua]", include_str!("tools.lua"))
}

/// Detaches the probes of one tool or of all, and delivers their last events.
pub fn detach(tracer: &mut Tracer, number: Option<i64>, is_end_of_run: bool) -> Result<()> {
    let outcome = call(
        tracer,
        &format!("detach({}, {is_end_of_run})", literal(number)),
    );
    tracer.flush();
    outcome
}

/// Runs the same tools' `on_end`, and prints their results.
pub fn finish(tracer: &mut Tracer, number: Option<i64>) -> Result<()> {
    call(tracer, &format!("finish({})", literal(number)))
}

fn literal(number: Option<i64>) -> String {
    number.map_or("nil".into(), |number| number.to_string())
}

fn call(tracer: &mut Tracer, call: &str) -> Result<()> {
    tracer.load("[tracelua]", format!("require('tracelua.prompt').{call}"))
}
