//! Where output and diagnostics go.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tracelua_engine::{Handle, Notice, Output, Summary, Tracer};

use crate::export::Export;
use crate::failure::{Failure, diagnostic};
use crate::options::{Format, Options};
use crate::signals;
use crate::spool::Spool;

const BUFFER_SIZE: usize = 64 << 10;
const STANDARD_OUTPUT: &str = "standard output";
const ERASE_LINE: &str = "\r\x1b[K";

/// The script's output.
struct Sink {
    file: BufWriter<Spool>,
    name: String,
    export: Option<Export>,
    format: Format,
    is_terminal: bool,
    is_buffered: bool,
    /// A file keeps what it held until there is something to replace that with.
    must_truncate: bool,
    /// While output is hidden, how many items were.
    hidden: Option<u64>,
    shown: u64,
    failure: Option<io::Error>,
    tracer: Option<Handle>,
}

/// The terminal, which diagnostics share with a prompt and with progress.
#[derive(Default)]
struct Screen {
    /// While a prompt or a script's screen is up, the text that waits to be printed.
    above_prompt: Option<Vec<u8>>,
    /// Standard error is not the terminal, so diagnostics need not wait.
    passes_diagnostics: bool,
    shows_progress: bool,
}

/// The two locks are apart so that a blocked pipe does not block diagnostics.
#[derive(Clone)]
pub struct Console {
    sink: Arc<Mutex<Sink>>,
    screen: Arc<Mutex<Screen>>,
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Sink {
    fn attempt(&mut self, write: impl FnOnce(&mut BufWriter<Spool>) -> io::Result<()>) {
        if self.failure.is_some() {
            return;
        }
        if let Err(error) = write(&mut self.file) {
            self.failure = Some(error);
            // The Ctrl-C that the command is acting on ends the reader of a pipeline too.
            if !signals::key_went_to_command() {
                self.tracer.iter().for_each(Handle::stop);
            }
        }
    }

    fn drain(&mut self) {
        self.attempt(|file| file.flush().and_then(|()| file.get_ref().drain()));
    }

    fn start_file(&mut self) {
        if std::mem::take(&mut self.must_truncate) {
            self.attempt(|file| file.get_ref().file().set_len(0));
        }
    }
}

impl Console {
    pub fn open(options: &Options) -> Result<Self, Failure> {
        let path = options
            .output
            .as_deref()
            .filter(|path| path.as_os_str() != "-");
        let export = path.map(Export::named).transpose()?.flatten();
        let path = path.filter(|_| export.is_none());
        let name = path.map_or(STANDARD_OUTPUT.into(), |path| path.display().to_string());
        let file = match path {
            Some(path) => File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .open(path),
            None => io::stdout().as_fd().try_clone_to_owned().map(File::from),
        };
        let file = file.map_err(|error| Failure::error(format!("cannot write {name}: {error}")))?;
        let sink = Sink {
            name,
            export,
            format: options.format,
            is_terminal: file.is_terminal(),
            is_buffered: false,
            must_truncate: path.is_some() && file.metadata().is_ok_and(|it| it.is_file()),
            file: BufWriter::with_capacity(BUFFER_SIZE, Spool::new(file)),
            hidden: None,
            shown: 0,
            failure: None,
            tracer: None,
        };
        Ok(Self {
            sink: Arc::new(Mutex::new(sink)),
            screen: Arc::default(),
        })
    }

    /// Has a failed write end this tracer's run.
    pub fn stop_on_failure(&self, tracer: Handle) {
        lock(&self.sink).tracer = Some(tracer);
    }

    /// Buffered output waits for `flush`.
    pub fn set_buffered(&self, is_buffered: bool) {
        lock(&self.sink).is_buffered = is_buffered;
    }

    pub fn show(&self, item: &Output) {
        let mut sink = lock(&self.sink);
        if let Some(hidden) = &mut sink.hidden {
            *hidden += 1;
            return;
        }
        if sink
            .export
            .as_mut()
            .is_some_and(|export| export.takes(item))
        {
            return;
        }
        sink.shown += 1;
        let (format, is_terminal) = (sink.format, sink.is_terminal);
        let render = |out: &mut dyn Write| match format {
            Format::Text => item.render_text(out, is_terminal),
            Format::Json => item.render_json(out),
        };
        if is_terminal && let Some(waiting) = &mut lock(&self.screen).above_prompt {
            let _ = render(waiting);
            return;
        }
        sink.start_file();
        sink.attempt(|file| render(file));
        if !sink.is_buffered {
            sink.attempt(Write::flush);
        }
    }

    /// Writes text of tracelua's own, whatever the format.
    pub fn write_plain(&self, text: &str) {
        let mut sink = lock(&self.sink);
        let is_terminal = sink.is_terminal;
        sink.start_file();
        sink.attempt(|file| Output::Text(text.into()).render_text(file, is_terminal));
    }

    pub fn flush(&self) {
        lock(&self.sink).attempt(Write::flush);
    }

    /// Like `flush`, but waits for a reader that has stalled.
    pub fn drain(&self) {
        lock(&self.sink).drain();
    }

    /// Finishes the run, and sums up its errors and losses.
    pub fn conclude(&self, tracer: &mut Tracer) -> Summary {
        let summary = tracer.finish();
        self.drain();
        for probe in tracer.probes().iter().filter(|probe| probe.errors > 1) {
            self.diagnose(&format!(
                "{}: its action raised {} errors",
                probe.label, probe.errors
            ));
        }
        summary.losses.iter().for_each(|loss| self.diagnose(loss));
        summary
    }

    pub fn notify(&self, notice: &Notice) {
        match notice {
            Notice::Warning(text) => self.diagnose(&format!("warning: {text}")),
            Notice::ActionError(text) | Notice::Remark(text) => self.diagnose(text),
            Notice::Progress(work) => self.show_progress(work.as_deref()),
            _ => {}
        }
    }

    pub fn diagnose(&self, message: &str) {
        self.show_progress(None);
        let screen = &mut *lock(&self.screen);
        match &mut screen.above_prompt {
            Some(waiting) if !screen.passes_diagnostics => waiting.extend(diagnostic(message)),
            _ => drop(io::stderr().write_all(&diagnostic(message))),
        }
    }

    /// A diagnostic that is not worth keeping while a script's screen is up.
    pub fn hint(&self, message: &str) {
        if self.held_bytes().is_none() {
            self.diagnose(message);
        }
    }

    fn show_progress(&self, work: Option<&str>) {
        // Output that came first is seen first, unless its pipe is blocked.
        if let Ok(mut sink) = self.sink.try_lock() {
            sink.attempt(Write::flush);
        }
        let mut screen = lock(&self.screen);
        if screen.above_prompt.is_some() || !io::stderr().is_terminal() {
            return;
        }
        let mut text = Vec::from(if screen.shows_progress {
            ERASE_LINE
        } else {
            ""
        });
        if let Some(work) = work {
            text.extend(diagnostic(&format!("{work}...")).trim_ascii_end());
        }
        screen.shows_progress = work.is_some();
        let _ = io::stderr().write_all(&text);
    }

    /// Holds back text for the terminal, until `take_above_prompt` or `lower_prompt`.
    pub fn raise_prompt(&self) {
        self.flush();
        lock(&self.screen).above_prompt.get_or_insert_default();
    }

    /// The whole lines that wait.
    pub fn take_above_prompt(&self) -> Vec<u8> {
        let mut screen = lock(&self.screen);
        let Some(waiting) = &mut screen.above_prompt else {
            return Vec::new();
        };
        let whole = waiting
            .iter()
            .rposition(|&byte| byte == b'\n')
            .map_or(0, |end| end + 1);
        waiting.drain(..whole).collect()
    }

    /// Gives all that still waits.
    pub fn lower_prompt(&self) -> Vec<u8> {
        lock(&self.screen).above_prompt.take().unwrap_or_default()
    }

    /// Whether results are shown on a terminal that is standard output.
    pub fn is_on_terminal(&self) -> bool {
        let sink = lock(&self.sink);
        sink.is_terminal && sink.name == STANDARD_OUTPUT && sink.export.is_none()
    }

    /// Holds back text for the terminal while a script's screen is up, until `release`.
    pub fn hold(&self) {
        self.show_progress(None);
        self.raise_prompt();
        lock(&self.screen).passes_diagnostics = !io::stderr().is_terminal();
    }

    /// `None` unless text is being held.
    pub fn held_bytes(&self) -> Option<usize> {
        lock(&self.screen).above_prompt.as_ref().map(Vec::len)
    }

    pub fn last_held_line(&self) -> Option<Vec<u8>> {
        let screen = lock(&self.screen);
        let mut lines = screen.above_prompt.as_ref()?.rsplit(|&byte| byte == b'\n');
        lines.find(|line| !line.is_empty()).map(Vec::from)
    }

    /// Gives all that was held.
    pub fn release(&self) -> Vec<u8> {
        lock(&self.screen).passes_diagnostics = false;
        self.lower_prompt()
    }

    /// Sets the count of hidden items, where `None` shows them, and gives the count before.
    pub fn swap_hidden(&self, hidden: Option<u64>) -> Option<u64> {
        std::mem::replace(&mut lock(&self.sink).hidden, hidden)
    }

    /// How many items have gone to a terminal.
    pub fn shown_on_terminal(&self) -> u64 {
        let sink = lock(&self.sink);
        if sink.is_terminal { sink.shown } else { 0 }
    }

    /// A closed pipe is no failure: its reader has all that it wants.
    pub fn close(&self, has_run: bool) -> Result<(), Failure> {
        let mut sink = lock(&self.sink);
        if has_run {
            sink.start_file();
        }
        sink.drain();
        if let Some(export) = sink.export.take().filter(|_| has_run) {
            export.close()?;
        }
        match sink.failure.take() {
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Failure::error(
                format!("cannot write {}: {error}", sink.name),
            )),
            _ => Ok(()),
        }
    }
}
