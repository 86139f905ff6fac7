//! Runs the tracer and the user's input in turns.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::TrySendError;
use std::time::{Duration, Instant};

use tracelua_engine::{Ending, ErrorKind, Output, Summary, Tracer};

use super::INTERRUPTS;
use super::commands::{self, Command, Commands};
use super::editor::{self, Terminal};
use super::input::{self, Reader, Request, Turn};
use super::tools;
use crate::console::Console;
use crate::failure::Failure;
use crate::options::Options;

/// The longest that the session goes without a look at its input and its terminal.
const TICK: Duration = Duration::from_millis(50);
/// If the session does not come round for this long after Ctrl-C, an action is stuck.
const STUCK_AFTER: Duration = Duration::from_millis(200);
/// Ctrl-C hides the output of actions if they have printed within this time.
const FLOOD_MEMORY: Duration = Duration::from_millis(300);

pub struct Session<'a> {
    tracer: Tracer,
    console: &'a Console,
    commands: Commands,
    reader: Reader,
    terminal: Option<Terminal>,
    /// Counts the turns of the loop, for the editor to see that it turns.
    rounds: Arc<AtomicU64>,
    /// Whether piped input is followed by a wait for the end of the run.
    has_own_end: bool,
    unfinished: String,
    /// Text that the editor was too busy to take.
    unprinted: Option<String>,
    last_action_output: Option<Instant>,
    ending: Option<Ending>,
    failed_inputs: u64,
}

impl<'a> Session<'a> {
    pub fn open(
        mut tracer: Tracer,
        options: &Options,
        console: &'a Console,
        is_terminal: bool,
        load: impl FnOnce(&mut Tracer) -> tracelua_engine::Result<()>,
    ) -> Result<Self, Failure> {
        let commands = commands::register(&mut tracer)?;
        load(&mut tracer)?;
        if options.has_command() {
            tracer.attach()
        } else {
            tracer.start()
        }?;
        let rounds = Arc::<AtomicU64>::default();
        let (reader, terminal) = if is_terminal {
            let held = if options.has_command() {
                " start() runs the command."
            } else {
                ""
            };
            let version = env!("CARGO_PKG_VERSION");
            say(&format!(
                "tracelua {version}. help() lists the names; Ctrl-D leaves.{held}"
            ));
            let (handle, rounds) = (tracer.handle(), rounds.clone());
            // Interrupting drops events, so a Ctrl-C that only clears the line must not.
            let interrupt_if_stuck = move || {
                let (before, since) = (rounds.load(Ordering::SeqCst), Instant::now());
                handle.wake();
                while rounds.load(Ordering::SeqCst) == before {
                    if since.elapsed() > STUCK_AFTER {
                        return handle.interrupt();
                    }
                    std::thread::sleep(Duration::from_millis(5));
                }
            };
            let (reader, terminal) = editor::open(tracer.handle(), interrupt_if_stuck)?;
            (reader, Some(terminal))
        } else {
            (Reader::spawn(tracer.handle(), input::read_pipe), None)
        };
        Ok(Self {
            tracer,
            console,
            commands,
            reader,
            terminal,
            rounds,
            has_own_end: options.has_command() || options.duration.is_some(),
            unfinished: String::new(),
            unprinted: None,
            last_action_output: None,
            ending: None,
            failed_inputs: 0,
        })
    }

    pub fn run(mut self) -> Result<Summary, Failure> {
        self.prompt(Turn::Fresh(None));
        while !matches!(self.ending, Some(Ending::Exited | Ending::Stopped)) {
            self.rounds.fetch_add(1, Ordering::SeqCst);
            let is_caught_up = self.print_above_prompt();
            let is_tracing = is_caught_up && self.ending.is_none();
            let patience = if is_tracing { Duration::ZERO } else { TICK / 5 };
            match self.reader.requests.recv_timeout(patience) {
                Ok(Request::Line(line)) => self.enter(&line),
                Ok(Request::Complete(text, reply)) => drop(reply.send(self.tracer.complete(&text))),
                Ok(Request::Interrupt) => self.interrupt(),
                Ok(Request::End) => break,
                Err(_) if is_caught_up => {
                    self.poll(TICK);
                    self.obey_commands();
                }
                Err(_) => {}
            }
        }
        self.lower_prompt();
        let is_piped = self.terminal.take().is_none();
        if is_piped {
            self.end_of_pipe()?;
        }
        self.tracer.flush();
        self.resume();
        let mut summary = self.console.conclude(&mut self.tracer);
        summary.action_errors += if is_piped { self.failed_inputs } else { 0 };
        Ok(summary)
    }

    fn end_of_pipe(&mut self) -> Result<(), Failure> {
        if !self.unfinished.is_empty() {
            self.tracer.evaluate(&self.unfinished)?;
        }
        if self.has_own_end && self.ending.is_none() {
            self.tracer.start()?;
            self.wait(None);
        }
        Ok(())
    }

    fn poll(&mut self, timeout: Duration) {
        let shown = self.console.shown_on_terminal();
        self.console.set_buffered(true);
        let ending = self.tracer.poll(Some(timeout));
        let is_new_end = ending != self.ending;
        if is_new_end {
            self.tracer.flush();
        }
        self.console.set_buffered(false);
        self.console.flush();
        if self.console.shown_on_terminal() > shown {
            self.last_action_output = Some(Instant::now());
        }
        self.ending = ending;
        if is_new_end && !matches!(ending, Some(Ending::Exited | Ending::Stopped)) {
            self.stop_tool(None);
        }
        let what = match ending.filter(|_| is_new_end && self.terminal.is_some()) {
            Some(Ending::CommandEnded(status)) => format!("the command has ended ({status})"),
            Some(Ending::ProcessEnded) => "the process has ended".into(),
            Some(Ending::CgroupRemoved) => "the cgroup has been removed".into(),
            Some(Ending::TimeUp) => "the time is up".into(),
            _ => return,
        };
        self.console.diagnose(&format!(
            "{what}; what was gathered can still be read, and Ctrl-D leaves"
        ));
    }

    fn prompt(&mut self, turn: Turn) {
        if let Some(terminal) = &self.terminal {
            terminal.wait_for_printer();
            self.console.raise_prompt();
        }
        let _ = self.reader.turns.send(turn);
    }

    fn lower_prompt(&mut self) {
        let mut waiting = self.unprinted.take().unwrap_or_default().into_bytes();
        waiting.extend(self.console.lower_prompt());
        let _ = io::stdout()
            .write_all(&waiting)
            .and_then(|()| io::stdout().flush());
    }

    /// False while the terminal is behind. Events then wait, as they do for a full pipe.
    fn print_above_prompt(&mut self) -> bool {
        let Some(terminal) = &self.terminal else {
            return true;
        };
        let waiting = || String::from_utf8_lossy(&self.console.take_above_prompt()).into_owned();
        let text = self.unprinted.take().unwrap_or_else(waiting);
        if !text.is_empty()
            && let Err(TrySendError::Full(text)) = terminal.above_prompt.try_send(text)
        {
            self.unprinted = Some(text);
        }
        self.unprinted.is_none()
    }

    fn enter(&mut self, line: &str) {
        self.lower_prompt();
        INTERRUPTS.store(0, Ordering::SeqCst);
        self.tracer.flush();
        let input = std::mem::take(&mut self.unfinished) + line;
        let declared = self.last_probe_number();
        let hidden = self.console.swap_hidden(None);
        let outcome = self.tracer.evaluate(&input);
        self.console.swap_hidden(hidden);
        match outcome {
            Err(error) if error.kind() == ErrorKind::Unfinished => {
                self.unfinished = input + "\n";
                return self.prompt(Turn::Continuing);
            }
            Err(error) => self.report(&error, declared),
            Ok(values) if values.is_empty() || !self.commands.borrow().is_empty() => {}
            Ok(values) => self.answer(&values.join("\t")),
        }
        self.obey_commands();
        self.poll(Duration::ZERO);
        if !matches!(self.ending, Some(Ending::Exited | Ending::Stopped)) {
            self.prompt(Turn::Fresh(Some(input)));
        }
    }

    fn last_probe_number(&self) -> u32 {
        self.tracer
            .probes()
            .iter()
            .map(|probe| probe.number)
            .max()
            .unwrap_or(0)
    }

    /// On a terminal the answer stays there, even when the script's output goes to a file.
    fn answer(&self, text: &str) {
        if self.terminal.is_some() {
            say(text);
        } else {
            self.console
                .show(&Output::Text(format!("{text}\n").into_bytes()));
        }
    }

    fn report(&mut self, error: &tracelua_engine::Error, declared_before: u32) {
        self.failed_inputs += 1;
        self.console.diagnose(&error.to_string());
        for probe in self.tracer.probes() {
            if probe.attached && probe.number > declared_before {
                self.console.diagnose(&format!(
                    "probe {} is attached: {}",
                    probe.number, probe.label
                ));
            }
        }
    }

    fn obey_commands(&mut self) {
        // Carrying one out may add more.
        let commands = self.commands.clone();
        for command in std::iter::from_fn(|| commands.borrow_mut().pop_front()) {
            match command {
                Command::Resume => self.resume(),
                Command::StopTool(number) => self.stop_tool(number),
                Command::Fail(message) => {
                    self.failed_inputs += 1;
                    self.console.diagnose(&message);
                }
                Command::Start => drop(self.start()),
                Command::Wait(duration) if self.start() => self.wait(duration),
                Command::Wait(_) => {}
            }
        }
    }

    /// Results are never hidden, as a flood of events may be.
    fn stop_tool(&mut self, number: Option<i64>) {
        let detached = tools::detach(&mut self.tracer, number, self.ending.is_some());
        let hidden = self.console.swap_hidden(None);
        let finished = tools::finish(&mut self.tracer, number);
        self.console.swap_hidden(hidden);
        if let Err(error) = detached.and(finished) {
            self.report(&error, u32::MAX);
        }
    }

    fn start(&mut self) -> bool {
        self.tracer
            .start()
            .inspect_err(|error| self.report(error, u32::MAX))
            .is_ok()
    }

    fn wait(&mut self, duration: Option<Duration>) {
        let since = Instant::now();
        let left = || duration.map_or(TICK, |duration| duration.saturating_sub(since.elapsed()));
        while self.ending.is_none() && !left().is_zero() {
            if INTERRUPTS.swap(0, Ordering::SeqCst) > 0 {
                return self.hide_flood();
            }
            // A tool may stop itself meanwhile, but the input's next commands come after the wait.
            let later = self.commands.take();
            self.poll(left().min(TICK));
            self.obey_commands();
            self.commands.replace(later);
        }
    }

    fn interrupt(&mut self) {
        self.unfinished.clear();
        self.hide_flood();
        self.lower_prompt();
        self.prompt(Turn::Fresh(None));
    }

    fn hide_flood(&mut self) {
        let is_recent = self
            .last_action_output
            .take()
            .is_some_and(|time| time.elapsed() < FLOOD_MEMORY);
        if is_recent || self.unprinted.is_some() {
            let hidden = self.console.swap_hidden(None);
            self.console.swap_hidden(hidden.or(Some(0)));
            self.console
                .diagnose("the output of actions is hidden until resume(); the probes stay");
        }
    }

    fn resume(&self) {
        if let Some(hidden) = self.console.swap_hidden(None) {
            self.console
                .diagnose(&format!("{hidden} items of output were hidden"));
        }
    }
}

fn say(text: &str) {
    let _ = writeln!(io::stdout(), "{text}");
}
