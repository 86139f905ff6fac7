//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{CommandFactory, Parser, ValueEnum, ValueHint, error::ErrorKind};

use crate::failure::Failure;

/// The options that are still tracelua's after a script's name. This list never grows.
const OPTIONS_AFTER_SCRIPT: [&str; 5] = ["-c", "-p", "-d", "-o", "-f"];

const AFTER_HELP: &str = "\
After SCRIPT or TOOL, only -c -p -d -o -f and -- are tracelua's; the rest reaches the script in `arg`.
With no script, tracelua starts its prompt, where help() lists the Lua interface.

Examples:
  tracelua -e 'uprobe(\"libc:usleep\", function() print(ustack()) end)' -c ./app
  tracelua -l 'uprobe:libc:*alloc*'
  tracelua opensnoop -- make";

/// Traces Linux programs and the kernel, scripted in Lua.
#[derive(Debug, Parser)]
#[command(
    name = "tracelua",
    version,
    override_usage = "tracelua [OPTIONS] [SCRIPT | TOOL] [ARGS...] [-- COMMAND...]",
    after_help = AFTER_HELP
)]
pub struct Options {
    /// Run this Lua; may be repeated
    #[arg(short = 'e', value_name = "CODE", allow_hyphen_values = true)]
    pub code: Vec<OsString>,

    /// Start this command, trace it from its first instruction, and stop when it ends
    #[arg(short = 'c', value_name = "COMMAND", value_hint = ValueHint::CommandString, conflicts_with = "pid")]
    command: Option<String>,

    /// Trace this running process, and stop when it ends
    #[arg(short = 'p', value_name = "PID", value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pub pid: Option<u32>,

    /// Trace every process in this cgroup and below it, and stop when the cgroup is removed
    #[arg(long, value_name = "PATH", conflicts_with_all = ["command", "pid", "container"])]
    pub cgroup: Option<PathBuf>,

    /// Trace every process in this container, and stop when it ends; a prefix of the id will do
    #[arg(long, value_name = "ID", conflicts_with_all = ["command", "pid"])]
    pub container: Option<String>,

    /// Stop after this long: a number of seconds, or a time such as 500ms or 5m
    #[arg(short = 'd', value_name = "TIME", value_parser = duration, allow_negative_numbers = true)]
    pub duration: Option<Duration>,

    /// Write the script's output to this file
    #[arg(short = 'o', value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// The format of the output; JSON is one object a line
    #[arg(short = 'f', value_name = "FORMAT", default_value = "text")]
    pub format: Format,

    /// Enter the prompt after the script
    #[arg(short = 'i', conflicts_with = "explain")]
    pub interactive: bool,

    /// List probes, such as 'uprobe:libc:*alloc*'
    #[arg(short = 'l', value_name = "PATTERN", num_args = 0..=1, default_missing_value = "*", group = "query")]
    pub list: Option<String>,

    /// With -l, list their arguments too, or the variables at a line or an offset
    #[arg(short = 'v', requires = "list")]
    pub verbose: bool,

    /// Say where each action would run and why; attach nothing
    #[arg(long, group = "query")]
    pub explain: bool,

    /// Say what this kernel and these privileges allow
    #[arg(long, group = "query")]
    pub info: bool,

    /// List the tools, or print the source of one
    #[arg(long, value_name = "TOOL", group = "query")]
    pub tools: Option<Option<String>>,

    /// Exit with status 1, not 0, if anything was lost or an action raised an error
    #[arg(long)]
    pub strict: bool,

    /// Detach the costliest probes once probes take more than this share of the target's CPU time
    #[arg(long, value_name = "PERCENT", value_parser = percentage, allow_negative_numbers = true)]
    pub max_overhead: Option<f64>,

    /// Print the manual page, shell completions, editor annotations or the Lua reference
    #[arg(long, value_name = "WHAT", group = "query")]
    pub generate: Option<Generated>,

    /// A Lua file, - for standard input, or a tool; then its arguments
    #[arg(value_name = "SCRIPT | TOOL", trailing_var_arg = true, value_hint = ValueHint::FilePath)]
    rest: Vec<OsString>,

    #[arg(skip)]
    pub script: Option<OsString>,
    #[arg(skip)]
    pub arguments: Vec<OsString>,
    #[arg(skip)]
    words_after_dashes: Option<Vec<OsString>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Generated {
    Man,
    Bash,
    Zsh,
    Fish,
    Annotations,
    Reference,
}

fn duration(text: &str) -> Result<Duration, String> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => tracelua_engine::parse_duration(text),
    };
    let expected = "expected a number of seconds, such as 10 or 0.5, or a time such as 500ms or 5m";
    duration.ok_or_else(|| expected.into())
}

fn percentage(text: &str) -> Result<f64, String> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    let percent = number.filter(|&percent| percent > 0.0 && percent <= 100.0);
    percent.ok_or_else(|| "expected a percentage above 0 and up to 100, such as 5 or 0.5".into())
}

impl Options {
    /// Exits on a usage error, `--help` and `--version`.
    pub fn from_command_line() -> Self {
        Self::from_words(std::env::args_os().collect()).unwrap_or_else(|error| error.exit())
    }

    fn from_words(mut words: Vec<OsString>) -> clap::error::Result<Self> {
        let dashes = words.iter().position(|word| word == "--");
        let words_after_dashes = dashes.map(|at| words.drain(at..).skip(1).collect::<Vec<_>>());

        // The first pass only finds where the script's words start.
        let rest = Self::try_parse_from(&words)?.rest;
        words.truncate(words.len() - rest.len());
        let mut rest = rest.into_iter();
        let script = rest.next();
        let mut arguments = Vec::new();
        while let Some(word) = rest.next() {
            if OPTIONS_AFTER_SCRIPT.iter().any(|option| word == *option) {
                words.extend([word].into_iter().chain(rest.next()));
            } else if word.to_str().is_some_and(is_joined_option) {
                words.push(word);
            } else {
                arguments.push(word);
            }
        }
        let mut options = Self {
            script,
            arguments,
            words_after_dashes,
            ..Self::try_parse_from(words)?
        };
        // In `-l -v PATTERN`, the pattern stands where a script would.
        if options.list.as_deref() == Some("*")
            && let Some(pattern) = options.script.take()
        {
            options.list = Some(pattern.to_string_lossy().into());
        }
        if options.words_after_dashes.is_some()
            && (options.command.is_some() || options.pid.is_some() || options.has_cgroup())
        {
            let message = "a run has one target: give only one of -c, -p, --cgroup, --container and -- COMMAND";
            return Err(Self::command().error(ErrorKind::ArgumentConflict, message));
        }
        Ok(options)
    }

    /// The command to start, if any.
    pub fn command_words(&self) -> Result<Option<Vec<OsString>>, Failure> {
        let words = match &self.command {
            Some(line) => {
                let words = shell_words::split(line).map_err(|error| {
                    Failure::usage(format!("cannot split the command of -c: {error}"))
                })?;
                Some(words.into_iter().map(Into::into).collect())
            }
            None => self.words_after_dashes.clone(),
        };
        match words {
            Some(words) if words.is_empty() => Err(Failure::usage("the command to trace is empty")),
            words => Ok(words),
        }
    }

    pub fn has_cgroup(&self) -> bool {
        self.cgroup.is_some() || self.container.is_some()
    }

    pub fn has_command(&self) -> bool {
        self.command.is_some() || self.words_after_dashes.is_some()
    }
}

/// Such as `-p123` or `-fjson`, which cannot be mistaken for a script's own `-print` or `-fast`.
fn is_joined_option(word: &str) -> bool {
    let number = word.strip_prefix("-p").or(word.strip_prefix("-d"));
    number.is_some_and(|number| number.parse::<f64>().is_ok_and(f64::is_finite))
        || word
            .strip_prefix("-d")
            .is_some_and(|time| duration(time).is_ok())
        || matches!(word, "-fjson" | "-ftext")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> clap::error::Result<Options> {
        Options::from_words(line.split(' ').map(Into::into).collect())
    }

    #[test]
    fn after_a_script_only_five_options_are_ours() {
        let options =
            parse("tracelua --strict tool --help -e x -d 2 -fast -fjson -i -- ls -p 3").unwrap();
        assert_eq!(options.script.as_deref().unwrap(), "tool");
        assert_eq!(options.arguments, ["--help", "-e", "x", "-fast", "-i"]);
        assert_eq!(options.duration, Some(Duration::from_secs(2)));
        assert_eq!(options.format, Format::Json);
        assert_eq!(
            options.command_words().ok().flatten().unwrap(),
            ["ls", "-p", "3"]
        );
        assert!(options.strict && !options.interactive && options.pid.is_none());
    }

    #[test]
    fn a_duration_is_in_seconds_or_has_a_unit() {
        let of = |words: &str| parse(&format!("tracelua {words}")).map(|it| it.duration);
        for (words, milliseconds) in [
            ("-d 1.5", 1500),
            ("-d 250ms", 250),
            ("tool -d 1.5m", 90_000),
            ("tool -d2h -dry", 7_200_000),
        ] {
            assert_eq!(
                of(words).unwrap(),
                Some(Duration::from_millis(milliseconds))
            );
        }
        for words in ["-d 5x", "-d ms", "-d -1s", "-d 1.2.3s", "-d 9999999999h"] {
            assert!(of(words).is_err(), "{words}");
        }
    }

    #[test]
    fn two_targets_are_refused() {
        for line in [
            "tracelua -c ls -p 1",
            "tracelua -p 1 tool -c ls",
            "tracelua -p 1 -- ls",
            "tracelua --cgroup /a --container b",
            "tracelua --cgroup /a tool -p 1",
            "tracelua --container b -- ls",
        ] {
            assert_eq!(
                parse(line).unwrap_err().kind(),
                ErrorKind::ArgumentConflict,
                "{line}"
            );
        }
    }
}
