//! Child processes that cannot hang a test or outlive it.

use std::fmt;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::{patience, pattern};

pub trait Run {
    /// Starts the command in a process group of its own, and collects its output.
    fn start(&mut self) -> Running;

    /// Runs the command to its end, with empty input.
    fn run(&mut self) -> Outcome {
        self.start().finish()
    }
}

impl Run for Command {
    fn start(&mut self) -> Running {
        // Files, since a pipe would fill up or be held open by a grandchild.
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let child = self
            .stdin(Stdio::piped())
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap())
            .process_group(0)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", self.get_program()));
        Running {
            child,
            stdout,
            stderr,
            reaped: false,
        }
    }
}

/// A started command. Dropping it kills its process group.
pub struct Running {
    child: Child,
    stdout: File,
    stderr: File,
    reaped: bool,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Writes to its standard input. A command that has ended gets nothing.
    pub fn send(&mut self, input: impl AsRef<[u8]>) {
        let _ = self.child.stdin.as_ref().unwrap().write_all(input.as_ref());
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the child is not reaped yet, so the pid is still its own.
        unsafe { libc::kill(self.pid() as i32, signal) };
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    /// Waits until its standard output or error matches the pattern.
    #[track_caller]
    pub fn wait_for(&self, source: &str) {
        let wanted = pattern(source);
        let seen = || wanted.is_match(&self.stdout()) || wanted.is_match(&self.stderr());
        wait_until(|| self.has_ended() || seen());
        assert!(seen(), "never printed {source:?}\n{}", self.outcome(-1));
    }

    pub fn has_ended(&self) -> bool {
        let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        // SAFETY: all zeros is a valid siginfo_t, and waitid writes only to it.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            libc::waitid(libc::P_PID, self.pid(), &mut info, options) == 0 && info.si_pid() != 0
        }
    }

    /// Closes its input and waits for its end.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        let ended = wait_until(|| self.has_ended());
        let status = self.reap();
        let outcome = self.outcome(status);
        assert!(ended, "no end in {:?}\n{outcome}", patience());
        outcome
    }

    fn reap(&mut self) -> i32 {
        // SAFETY: the group's leader is not reaped yet, so the group is still the child's.
        unsafe { libc::killpg(self.pid() as i32, libc::SIGKILL) };
        self.reaped = true;
        let status = self.child.wait().unwrap();
        status
            .code()
            .unwrap_or_else(|| 128 + status.signal().unwrap())
    }

    fn outcome(&self, status: i32) -> Outcome {
        Outcome {
            status,
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.reaped {
            self.reap();
        }
    }
}

fn wait_until(done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() > patience() {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}

/// Reads without moving the offset, which the child shares.
fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// How a command ended. It displays in full, for a failed assertion's message.
#[derive(Debug)]
pub struct Outcome {
    /// As a shell gives it: 128 plus the signal, if one killed the command.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn assert_success(self) -> Self {
        assert!(self.status == 0, "the command failed\n{self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "status: {}", self.status)?;
        write!(f, "stdout:\n{}", Self::excerpt(&self.stdout))?;
        write!(f, "stderr:\n{}", Self::excerpt(&self.stderr))
    }
}

impl Outcome {
    /// The start and the end of a text, indented.
    pub fn excerpt(text: &str) -> String {
        const KEPT: usize = 25;
        let count = text.lines().count();
        let mut excerpt = String::new();
        for (index, line) in text.lines().enumerate() {
            if index < KEPT || index + KEPT >= count {
                excerpt += &format!("    {line:.600}\n");
            } else if index == KEPT {
                excerpt += &format!("    ({} more lines)\n", count - 2 * KEPT);
            }
        }
        excerpt
    }
}
