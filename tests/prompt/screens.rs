//! `top`, the `screen` library and what `profile` shows on a terminal. They run under a shell that,
//! unlike bash, does not mend the terminal's modes itself.

use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::{CTRL_C, Terminal};
use crate::support::{self, Scratch};

const CTRL_Z: &str = "\x1a";
const DOWN: &str = "\x1b[B";

const SCRIPT: &str = r#"
local file = io.open("/proc/self/stat")
local own_pid, last = file:read("n"), "none"
assert(require("screen").open{
  draw = function(columns, rows)
    return { ("pid %d is %d by %d"):format(own_pid, columns, rows), { "key " .. last, "bold" }, "a\27[2J\nb" }
  end,
  key = function(name)
    last = name
    if name == "q" then exit() end
    if name == "e" then error("broken") end
    if name == "w" then warn("a warning") print("some output") end
  end,
})
if arg[1] then error("too early") end
"#;

impl Terminal {
    fn shell(scratch: &Scratch) -> Self {
        let mut shell = scratch.command("dash");
        shell.arg("-i").env("PS1", ">").env_remove("ENV");
        Self::running(scratch, shell)
    }

    /// The modes, the alternate screen and the hidden cursor.
    fn taken(&self) -> [bool; 3] {
        let modes = tcgetattr(&self.keyboard).unwrap().local_modes;
        let parser = self.screen.lock().unwrap();
        let is_raw = !modes.contains(LocalModes::ECHO | LocalModes::ICANON);
        [
            is_raw,
            parser.screen().alternate_screen(),
            parser.screen().hide_cursor(),
        ]
    }

    /// Waits for the shell's prompt, on a terminal that is as it was.
    fn expect_back(&self, pattern: &str) {
        self.expect(&format!(r"{pattern}(?s:.*)^>\z"));
        assert_eq!(self.taken(), [false; 3], "{}", self.text());
    }

    fn run(&mut self, arguments: &str) {
        self.press(&format!(
            "printf '\\033c'; $TRACELUA {arguments}; echo status $?\n"
        ));
    }

    /// Gives the tracer's pid.
    fn open_view(&mut self) -> i32 {
        self.run("view.lua");
        self.expect(r"\Apid \d+ is .*\nkey none\na\\x1b\[2J\\nb\z");
        assert_eq!(self.taken(), [true; 3]);
        self.text().split(' ').nth(1).unwrap().parse().unwrap()
    }
}

fn send(pid: i32, signal: i32) {
    // SAFETY: takes no pointer.
    unsafe { libc::kill(pid, signal) };
}

#[test]
fn a_screen_gives_the_terminal_back_on_every_way_out() {
    let scratch = Scratch::empty();
    scratch.write("view.lua", SCRIPT);
    let mut terminal = Terminal::shell(&scratch);

    terminal.open_view();
    terminal.press(DOWN);
    terminal.expect("^key down$");
    let size = Winsize {
        ws_row: 20,
        ws_col: 100,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    tcsetwinsize(&terminal.keyboard, size).unwrap();
    terminal.expect("is 100 by 20$");
    terminal.press("w");
    terminal.expect(r"is 100 by 19\n(?s:.*)^some output\z");
    terminal.press(CTRL_Z);
    terminal.expect_back("status 148");
    terminal.press("fg\n");
    terminal.expect(r"\Apid .*\nkey w$");
    assert_eq!(terminal.taken(), [true; 3]);
    terminal.press("q");
    terminal.expect_back("^tracelua: a warning\nsome output$");

    terminal.open_view();
    terminal.press("e");
    terminal.expect_back("view.lua:11: broken\nstatus 1$");
    terminal.run("view.lua early");
    terminal.expect_back("too early(?s:.*)status 1$");
    terminal.open_view();
    terminal.press(CTRL_C);
    terminal.expect_back("");
    for (signal, status) in [(libc::SIGTERM, 0), (libc::SIGHUP, 0), (libc::SIGUSR1, 138)] {
        send(terminal.open_view(), signal);
        terminal.expect_back(&format!("^status {status}$"));
    }

    terminal.run("view.lua >/dev/null");
    terminal.expect_back("the output is not a terminal(?s:.*)status 1$");
    terminal.run("-i view.lua");
    terminal.expect_back("the terminal is in use");
    terminal.press("\x04exit 0\n");
}

#[test]
fn top_sorts_and_shows_callers_until_the_target_ends() {
    support::require_root();
    let scratch = Scratch::of("tools/shares");
    let mut terminal = Terminal::shell(&scratch);
    terminal.run("top -U -i 100ms -w 1m -- ./prog stop");
    terminal.expect(
        r"\A\d+ samples in the last .*\n\n +\*SELF .*\n +[\d.]+% +[\d.]+% +\d+  churn \(prog\)$",
    );
    terminal.press("\r");
    terminal.expect(r"CALLERS OF churn \(prog\)\n +100.0% .* spin \(prog\)$");
    terminal.press("\r");
    terminal.expect(r"CALLERS OF spin \(prog\)\n.* descend \(prog\)\n.* light \(prog\)$");
    terminal.press("t");
    terminal.expect(r"\*TOTAL .*\n(?s:.*) descend \(prog\)\n(?s:.*) light \(prog\)$");
    terminal.press(" ");
    terminal.expect(r"\A.*\(paused\)$");
    scratch.write("stop", "");
    terminal
        .expect_back(r"\A\d+ samples .* by function.*\n.*\n.* churn \(prog\)$(?s:.*)^status 0$");

    terminal.run("profile -- ./prog");
    terminal.expect_back(r"^\d+ samples, by function.*\n *SELF%.*\n.* churn \(prog\)$(?s:.*)%  churn < spin < descend \(recursive\) < main");
    terminal.run("profile -o cpu.folded -- ./prog; cat cpu.folded");
    terminal.expect_back(";light;spin;churn [0-9]+$");
    terminal.press("exit 0\n");
}
