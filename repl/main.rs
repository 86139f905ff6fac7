//! The `tracelua` command.

mod console;
mod export;
mod failure;
mod generate;
mod interactive;
mod options;
mod script;
mod signals;
mod spool;
mod terminal;
mod terminal_mode;

use std::io::IsTerminal;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use tracelua_engine::{Builder, Ending, Summary, Tracer};

use console::Console;
use failure::Failure;
use options::Options;
use script::Script;

fn main() -> ExitCode {
    let options = Options::from_command_line();
    let status = Console::open(&options).and_then(|console| {
        let status = dispatch(&options, &console);
        console.close(status.is_ok()).and(status)
    });
    ExitCode::from(status.unwrap_or_else(Failure::report))
}

fn dispatch(options: &Options, console: &Console) -> Result<u8, Failure> {
    if let Some(text) = generate::answer(options)? {
        console.write_plain(&text);
        return Ok(0);
    }
    let script = options.script.as_deref().map(Script::named).transpose()?;
    let builder = describe_tracer(options, console)?;
    if let Some(pattern) = &options.list {
        let lines = builder
            .explain_only(true)
            .build()?
            .list(pattern, options.verbose)?;
        if lines.is_empty() {
            return Err(Failure::error(format!("no probe matches '{pattern}'")));
        }
        console.write_plain(&(lines.join("\n") + "\n"));
        return Ok(0);
    }
    let has_code = script.is_some() || !options.code.is_empty();
    let load = |tracer: &mut Tracer| {
        // A command is forked by now, and so keeps the limit that it was given.
        tracelua_engine::raise_descriptor_limit();
        script::load(tracer, &options.code, script.as_ref())
    };
    if options.explain {
        if !has_code {
            return Err(Failure::usage("--explain needs a script, a tool or -e"));
        }
        let mut tracer = builder.explain_only(true).build()?;
        load(&mut tracer)?;
        console.write_plain(&tracer.explain()?);
        return Ok(0);
    }
    let summary = if options.interactive || !has_code {
        interactive::run(builder, options, console, |tracer| {
            // The prompt keeps the keyboard.
            terminal::lend(tracer, console, false)?;
            load(tracer)
        })?
    } else {
        let mut tracer = signals::build_with_callers_signals(builder)?;
        signals::stop_on_request(&tracer.handle())?;
        console.stop_on_failure(tracer.handle());
        let loan = terminal::lend(&mut tracer, console, true)?;
        load(&mut tracer)?;
        trace(&mut tracer, options, console)?;
        drop(loan);
        console.conclude(&mut tracer)
    };
    Ok(exit_status(&summary, options.strict))
}

fn describe_tracer(options: &Options, console: &Console) -> Result<Builder, Failure> {
    let (output, notices) = (console.clone(), console.clone());
    let name = options.script.clone().unwrap_or_else(|| "tracelua".into());
    let mut builder = Tracer::builder()
        .script_arguments(name, &options.arguments)
        .json(options.format == options::Format::Json)
        .on_output(move |item| output.show(&item))
        .on_notice(move |notice| notices.notify(&notice));
    if let Some(words) = options.command_words()? {
        builder = builder.command(words);
    }
    if let Some(pid) = options.pid {
        builder = builder.pid(pid);
    }
    if let Some(path) = &options.cgroup {
        builder = builder.cgroup(path);
    }
    if let Some(id) = &options.container {
        builder = builder.container(id);
    }
    if let Some(duration) = options.duration {
        builder = builder.duration(duration);
    }
    if let Some(percent) = options.max_overhead {
        builder = builder.max_overhead(percent);
    }
    Ok(builder)
}

fn trace(tracer: &mut Tracer, options: &Options, console: &Console) -> Result<(), Failure> {
    tracer.start()?;
    let ends_with_a_process = tracer.target_pid().is_some() && !options.has_cgroup();
    let is_open_ended = !ends_with_a_process && options.duration.is_none();
    if is_open_ended && !tracer.is_idle() && std::io::stderr().is_terminal() {
        console.hint("tracing; Ctrl-C ends the run");
    }
    console.set_buffered(true);
    while !tracer.is_idle() && tracer.poll(None).is_none() {
        console.flush();
    }
    Ok(())
}

fn exit_status(summary: &Summary, is_strict: bool) -> u8 {
    if summary.failed_saves > 0 {
        return 1;
    }
    let of_command = match summary.ending {
        Ending::CommandEnded(status) => {
            status.code().or(status.signal().map(|signal| 128 + signal))
        }
        _ => None,
    };
    match summary
        .exit_status
        .or(of_command)
        .unwrap_or((summary.action_errors > 0).into())
    {
        0 => (is_strict && (summary.action_errors > 0 || !summary.losses.is_empty())).into(),
        status => status as u8,
    }
}
