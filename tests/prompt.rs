//! The REPL, through a real pseudo-terminal.

#[path = "prompt/screens.rs"]
mod screens;
pub mod support;

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use support::{Run, Scratch};

const ROWS: u16 = 60;
const COLUMNS: u16 = 160;
const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const UP: &str = "\x1b[A";

struct Terminal {
    tracer: Child,
    keyboard: File,
    screen: Arc<Mutex<vt100::Parser>>,
}

impl Terminal {
    fn open(scratch: &Scratch, arguments: &[&str]) -> Self {
        Self::running(scratch, scratch.tracelua(arguments))
    }

    /// Waits for the command's prompt.
    fn running(scratch: &Scratch, mut command: Command) -> Self {
        let size = libc::winsize {
            ws_row: ROWS,
            ws_col: COLUMNS,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        let (mut outer, mut inner) = (0, 0);
        // SAFETY: the pointers outlive the call, and nothing else owns the new descriptors.
        let (outer, inner) = unsafe {
            assert_eq!(
                libc::openpty(
                    &mut outer,
                    &mut inner,
                    std::ptr::null_mut(),
                    std::ptr::null(),
                    &size
                ),
                0
            );
            (File::from_raw_fd(outer), File::from_raw_fd(inner))
        };
        command
            .env("TERM", "xterm")
            .env("XDG_STATE_HOME", scratch.join("state"));
        command
            .stdin(inner.try_clone().unwrap())
            .stdout(inner.try_clone().unwrap())
            .stderr(inner);
        // SAFETY: both calls are safe between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY, 0);
                Ok(())
            })
        };
        let [rows, columns] = [ROWS, COLUMNS].map(|size| size.try_into().unwrap());
        let screen = Arc::new(Mutex::new(vt100::Parser::new(rows, columns, 0)));
        let (mut display, shown) = (outer.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(length @ 1..) = display.read(&mut buffer) {
                shown.lock().unwrap().process(&buffer[..length]);
            }
        });
        let terminal = Self {
            tracer: command.spawn().unwrap(),
            keyboard: outer,
            screen,
        };
        terminal.expect(r"^>\z");
        terminal
    }

    fn text(&self) -> String {
        let contents = self.screen.lock().unwrap().screen().contents();
        contents
            .lines()
            .map(str::trim_end)
            .collect::<Vec<_>>()
            .join("\n")
            .trim_end()
            .into()
    }

    /// Waits until the screen matches.
    fn expect(&self, pattern: &str) {
        let (pattern, since) = (support::pattern(pattern), Instant::now());
        while !pattern.is_match(&self.text()) {
            assert!(
                since.elapsed() < support::patience(),
                "no {pattern} in:\n{}",
                self.text()
            );
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Enters a line, and waits for this answer and the next prompt.
    fn enter(&mut self, line: &str, answer: &str) {
        self.press(&format!("{line}\r"));
        self.expect(&format!(r"{}\n{answer}\n?^>>?\z", regex::escape(line)));
    }

    /// Enters a line again and again, until it has this answer.
    fn enter_until(&mut self, line: &str, answer: &str) {
        let since = Instant::now();
        for attempt in 0.. {
            self.enter(&format!("{line} -- {attempt}"), "(?s:.*)");
            if self.text().ends_with(&format!("\n{answer}\n>")) {
                return;
            }
            assert!(
                since.elapsed() < support::patience(),
                "no {answer} in:\n{}",
                self.text()
            );
        }
    }

    fn leave(&mut self) {
        self.leave_with_status(0);
    }

    fn leave_with_status(&mut self, status: i32) {
        self.press(CTRL_D);
        let ended = self.tracer.wait().unwrap();
        assert_eq!(ended.code(), Some(status), "{}", self.text());
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.tracer.try_wait().unwrap().is_none() {
            // SAFETY: takes no pointer, and the pid is still our child's.
            unsafe { libc::kill(self.tracer.id() as i32, libc::SIGTERM) };
            let _ = self.tracer.wait();
        }
    }
}

/// The program calls `tick` until the file `stop` exists.
fn ticking() -> (Scratch, Terminal) {
    let scratch = Scratch::of("probes/handles");
    let terminal = Terminal::open(&scratch, &["-c", "./prog"]);
    (scratch, terminal)
}

#[test]
fn expressions_statements_and_unfinished_input() {
    let mut terminal = Terminal::open(&Scratch::empty(), &[]);
    terminal.enter("1 + 2, 'text', nil", r#"3\s+"text"\s+nil"#);
    terminal.enter("local function double(x)", "");
    terminal.expect(r"^>>\z");
    terminal.enter("return 2 * x end", "");
    terminal.enter(
        "{double(4), name = 'x'}",
        r#"\{(?s:.*)8(?s:.*)name = "x"(?s:.*)\}"#,
    );
    terminal.enter(
        "h = hist('sizes') h:add(5) return h",
        "sizes(?s:.*)p50(?s:.*)",
    );
    terminal.enter(
        "double()",
        "tracelua: prompt:2: attempt to perform arithmetic(?s:.*)",
    );
    terminal.enter("help(uprobe)", r"uprobe\(spec(?s:.*)every entry(?s:.*)");
    terminal.enter("help()", "(?s:.*)start wait resume(?s:.*)ustack(?s:.*)");
    terminal.leave();
}

#[test]
fn the_command_waits_and_results_print_at_the_end() {
    let (scratch, mut terminal) = ticking();
    terminal.enter("calls = count('calls by name')", "");
    let declaration =
        "uprobe({'begin', 'finish'}, function() calls:add(func()) kept = ustack() end)";
    terminal.enter(declaration, r"probe 1: uprobe.* 0 hits.*");
    terminal.enter("start()", "");
    terminal.enter_until("calls:get('begin')", "1");
    terminal.enter("kept", r" *begin\+0(?s:.*)main(?s:.*)_start.*");
    scratch.write("stop", "");
    terminal.expect(r"the command has ended.*\n>\z");
    terminal.enter("calls:get('finish')", "1");
    terminal.leave();
    terminal.expect(r"^calls by name(?s:.*)finish");
}

#[test]
fn events_print_above_what_is_being_typed() {
    let (scratch, mut terminal) = ticking();
    terminal.enter(
        "p = uprobe('finish', function() print('it has finished') end) start()",
        "",
    );
    terminal.press("40 +");
    terminal.expect(r"^> 40 \+\z");
    scratch.write("stop", "");
    terminal.expect(r"^it has finished\ntracelua: the command has ended.*\n> 40 \+\z");
    terminal.press(" 2\r");
    terminal.expect(r"^42\n>\z");
    terminal.leave();
}

#[test]
fn probes_are_live_follow_globals_and_can_be_replaced_and_detached() {
    let (_scratch, mut terminal) = ticking();
    terminal.enter("start() key, seen = 'old', count()", "");
    terminal.enter(
        "p = uprobe('tick', {where = 'kernel'}, function() seen:add(key) end)",
        "",
    );
    terminal.enter_until("seen:get('old') > 0", "true");
    terminal.enter("key = 'new'", "");
    terminal.enter("old = seen:get('old')", "");
    terminal.enter_until("seen:get('new') > 0 and seen:get('old') == old", "true");
    terminal.enter(
        "p:replace(function() seen:add('replaced') end)",
        r"probe 1: .*\[kernel\].*",
    );
    terminal.enter_until("seen:get('replaced') > 0", "true");
    terminal.enter("probes()", r"(?s:.*)probe 1: uprobe(?s:.*)");
    terminal.enter("p:detach() before = seen:get('replaced') wait(0.05)", "");
    terminal.enter("#probes(), seen:get('replaced') - before", r"0\s+0");
    terminal.leave();
}

#[test]
fn a_chunk_that_fails_says_which_of_its_probes_are_attached() {
    let (_scratch, mut terminal) = ticking();
    terminal.enter("seen = count() start()", "");
    terminal.enter(
        "uprobe('tick', function() seen:add() end) uprobe('tock', print) uprobe('finish', print)",
        r#"tracelua: prompt:1: .*tock.*\ntracelua: probe 1 is attached: uprobe\("tick"\)"#,
    );
    terminal.enter_until("#probes() == 1 and seen:get() > 0", "true");
    terminal.leave();
}

#[test]
fn ctrl_c_stops_a_flood_and_an_endless_loop_and_keeps_the_probes() {
    let (scratch, mut terminal) = ticking();
    terminal.enter("seen = count{quiet = true} start()", "");
    terminal.press(
        "p = uprobe('tick', function(i) seen:add() if i % 50 == 0 then print('flood') end end)\r",
    );
    terminal.expect("(flood\n){50}");
    terminal.press(CTRL_C);
    terminal.expect(r"hidden until resume\(\); the probes stay\n(flood\n)*>\z");
    terminal.press("print('looping') while true do pcall(function() while true do end end) end\r");
    terminal.expect(r"^looping\z");
    terminal.press(CTRL_C);
    terminal.expect(r"tracelua: interrupted\n>\z");
    terminal.enter("function spin() while true do end end", "");
    for (number, endless) in [
        "xpcall(spin, spin)",
        "setmetatable({}, {__gc = spin}) collectgarbage()",
        "coroutine.wrap(function() local _ <close> = setmetatable({}, {__close = spin}) spin() end)()",
        "string.find(('x'):rep(1e5), '.-.-.-y')",
        "table.move({}, 1, 1 << 62, 2)",
    ].iter().enumerate() {
        terminal.press(&format!("print('case {number}') {endless}\r"));
        terminal.expect(&format!(r"^case {number}\z"));
        terminal.press(CTRL_C);
        terminal.expect(r"tracelua: interrupted\n>\z");
    }
    terminal.enter("before = seen:get()", "");
    terminal.enter_until("seen:get() > before", "true");
    terminal.enter(
        "p:detach() resume()",
        r"tracelua: \d+ items of output were hidden",
    );

    let stuck = "q:detach() io.open('stuck', 'w') while true do end";
    terminal.press(&format!("q = uprobe('tick', function() {stuck} end)\r"));
    while !scratch.join("stuck").exists() {
        std::thread::sleep(Duration::from_millis(5));
    }
    terminal.press(CTRL_C);
    terminal.expect(r"in uprobe.*interrupted\n(?s:.*)>\z");
    terminal.enter("1 + 1", "2");
    // The action that was cut short counts as failed.
    terminal.leave_with_status(1);
}

#[test]
fn tab_completes_names_and_specs() {
    let (_scratch, mut terminal) = ticking();
    terminal.enter("seen = count()", "");
    for (typed, completed) in [
        ("uretp", "uretprobe"),
        ("x = string.upp", "x = string.upper"),
        ("seen:tak", "seen:take"),
        ("uprobe('libc:uslee", "uprobe('libc:usleep"),
        ("uprobe('finis", "uprobe('finish"),
        (
            "tracepoint(\"sched:sched_swit",
            "tracepoint(\"sched:sched_switch",
        ),
    ] {
        terminal.press(&format!("{typed}\t"));
        terminal.expect(&format!(r"^> {}\z", regex::escape(completed)));
        terminal.press(CTRL_C);
        terminal.expect(r"^>\z");
    }
    terminal.press("uprobe('lib\t\t");
    terminal.expect("libc");
}

#[test]
fn history_outlives_the_run() {
    let scratch = Scratch::empty();
    let mut first = Terminal::open(&scratch, &[]);
    first.enter("6 * 7", "42");
    first.leave();
    let mut second = Terminal::open(&scratch, &["-i", "-e", "given = 1"]);
    second.press(UP);
    second.expect(r"^> 6 \* 7\z");
    second.press(" + given\r");
    second.expect("^43$");
}

#[test]
fn piped_input_has_no_prompts_and_runs_the_command_at_its_end() {
    let scratch = Scratch::of("probes/handles");
    scratch.write("stop", "");
    let mut tracer = scratch.tracelua(["-c", "./prog"]).start();
    tracer.send(
        "1 + 1\nerror('goes on')\np = uprobe('finish',\n function(ticks) print(ticks) end)\n",
    );
    let outcome = tracer.finish().assert_success();
    assert_eq!(outcome.stdout, "2\n1\n");
    assert!(outcome.stderr.contains("goes on"), "{}", outcome.stderr);
}
