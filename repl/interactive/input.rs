//! The thread that reads input, and its talk with the session.

use std::io::BufRead;
use std::sync::mpsc::{Receiver, Sender, channel};

use tracelua_engine::{Completion, Handle};

pub enum Request {
    /// A line was entered. The reader waits for a `Turn`.
    Line(String),
    Complete(String, Sender<Completion>),
    /// Ctrl-C at the prompt. The reader waits for a `Turn`.
    Interrupt,
    End,
}

/// Lets the reader read the next line.
pub enum Turn {
    /// With the input that has just run, for the history.
    Fresh(Option<String>),
    Continuing,
}

/// The reader's way to the session.
#[derive(Clone)]
pub struct Line {
    requests: Sender<Request>,
    pub tracer: Handle,
}

impl Line {
    pub fn send(&self, request: Request) {
        let _ = self.requests.send(request);
        self.tracer.wake();
    }
}

/// The session's way to the reader.
pub struct Reader {
    pub requests: Receiver<Request>,
    pub turns: Sender<Turn>,
}

impl Reader {
    pub fn spawn(tracer: Handle, read: impl FnOnce(Line, Receiver<Turn>) + Send + 'static) -> Self {
        let (to_session, requests) = channel();
        let (turns, from_session) = channel();
        std::thread::spawn(move || {
            read(
                Line {
                    requests: to_session,
                    tracer,
                },
                from_session,
            )
        });
        Self { requests, turns }
    }
}

pub fn read_pipe(session: Line, turns: Receiver<Turn>) {
    let mut lines = std::io::stdin().lock().split(b'\n');
    while turns.recv().is_ok() {
        let Some(Ok(line)) = lines.next() else {
            return session.send(Request::End);
        };
        let line = String::from_utf8_lossy(&line);
        session.send(Request::Line(
            line.trim_start_matches('\u{feff}')
                .trim_end_matches('\r')
                .into(),
        ));
    }
}
