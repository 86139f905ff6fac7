//! Lends the terminal to the `screen` library, which finds these functions in a module.

mod keys;

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tracelua_engine::{Output, Tracer, Value};
use unicode_width::UnicodeWidthChar;

use crate::console::Console;
use crate::{signals, terminal_mode};

const MODULE: &str = "tracelua.terminal";
/// Past this much output, the screen makes way for it.
const MAX_HELD: usize = 16 << 20;

type Answer = Result<Value, String>;

/// The terminal comes back when this is dropped, and is not lent again.
pub struct Loan(Arc<Lender>);

struct Lender {
    console: Console,
    may_open: AtomicBool,
    is_open: AtomicBool,
}

/// Tells scripts the terminal's size. They may take it over only if `has_keyboard`.
pub fn lend(
    tracer: &mut Tracer,
    console: &Console,
    has_keyboard: bool,
) -> tracelua_engine::Result<Loan> {
    let lender = Arc::new(Lender {
        console: console.clone(),
        may_open: has_keyboard.into(),
        is_open: false.into(),
    });
    type Function = fn(&Lender, &[Value]) -> Answer;
    let functions: [(_, Function); 5] = [
        ("size", |it, _| Ok(it.size())),
        ("open", |it, _| it.open()),
        ("keys", |it, _| it.keys()),
        ("draw", Lender::draw),
        ("close", |it, _| {
            it.close();
            Ok(Value::Nil)
        }),
    ];
    for (name, function) in functions {
        let lender = lender.clone();
        tracer.register_function(&format!("{MODULE}.{name}"), move |it| function(&lender, it))?;
    }
    Ok(Loan(lender))
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.may_open.store(false, Ordering::SeqCst);
        self.0.close();
    }
}

impl Lender {
    fn is_open(&self) -> bool {
        self.is_open.load(Ordering::SeqCst)
    }

    /// The latest line that waits for the screen to close. It takes the bottom row.
    fn message(&self) -> Option<Vec<u8>> {
        self.is_open().then(|| self.console.last_held_line())?
    }

    /// `{columns, rows}`, or nil if the output goes elsewhere.
    fn size(&self) -> Value {
        if !self.console.is_on_terminal() {
            return Value::Nil;
        }
        let (columns, rows) = terminal_mode::size();
        let rows = rows - usize::from(self.message().is_some());
        Value::List([columns, rows].map(|it| Value::Integer(it as i64)).into())
    }

    fn open(&self) -> Answer {
        if self.is_open() {
            return Err("another screen is open".into());
        } else if !self.console.is_on_terminal() {
            return Err("the output is not a terminal".into());
        } else if !self.may_open.load(Ordering::SeqCst) {
            return Err("the terminal is in use".into());
        } else if std::env::var_os("TERM").is_some_and(|it| it == "dumb") {
            return Err("TERM is dumb".into());
        }
        self.console.hold();
        self.is_open.store(true, Ordering::SeqCst);
        signals::guard_terminal()
            .and_then(|()| terminal_mode::open())
            .map(|()| Value::Nil)
            .map_err(|error| {
                self.close();
                format!("cannot use the terminal: {error}")
            })
    }

    /// The names of the keys that were pressed since the last call.
    fn keys(&self) -> Answer {
        if !self.is_open() {
            return Ok(Value::List(Vec::new()));
        }
        if self.console.held_bytes() > Some(MAX_HELD) {
            return Err(format!(
                "over {} MiB of output waits for the screen to close",
                MAX_HELD >> 20
            ));
        }
        let resumed = terminal_mode::resume().then(|| "redraw".to_owned());
        let names = resumed
            .into_iter()
            .chain(keys::names(&terminal_mode::read()));
        Ok(Value::List(
            names.map(|it| Value::String(it.into())).collect(),
        ))
    }

    /// Takes a list of lines, each `{text, style}`.
    fn draw(&self, arguments: &[Value]) -> Answer {
        let [Value::List(lines)] = arguments else {
            return Err("a screen is a list of lines".into());
        };
        let (columns, rows) = terminal_mode::size();
        let message = self.message();
        let mut frame = String::new();
        for row in 0..rows {
            let (text, style) = match (&message, lines.get(row)) {
                (Some(message), _) if row + 1 == rows => (&message[..], BOLD),
                (_, Some(line)) => text_and_style(line)?,
                (_, None) => (&b""[..], PLAIN),
            };
            frame += &format!(
                "\x1b[{};1H\x1b[{style}m{}\x1b[m",
                row + 1,
                fitted(text, columns)
            );
        }
        terminal_mode::write(frame.as_bytes());
        Ok(Value::Nil)
    }

    fn close(&self) {
        if self.is_open.swap(false, Ordering::SeqCst) {
            terminal_mode::close();
            let _ = io::stdout().write_all(&self.console.release());
            let _ = io::stdout().flush();
        }
    }
}

const PLAIN: u8 = 0;
const BOLD: u8 = 1;

fn text_and_style(line: &Value) -> Result<(&[u8], u8), String> {
    let parts = match line {
        Value::List(parts) => &parts[..],
        _ => &[],
    };
    let [Value::String(text), Value::String(style)] = parts else {
        return Err("a line of a screen is a string and its style".into());
    };
    let code = match &style[..] {
        b"plain" => PLAIN,
        b"bold" => BOLD,
        b"dim" => 2,
        b"reverse" => 7,
        _ => return Err("a line's style is plain, bold, dim or reverse".into()),
    };
    Ok((text, code))
}

/// Printable text of exactly this width. Padding, unlike erasing, does not flicker.
fn fitted(text: &[u8], columns: usize) -> String {
    let mut escaped = Vec::new();
    let _ = Output::Text(text.into()).render_text(&mut escaped, true);
    let (mut line, mut room) = (String::new(), columns);
    for character in String::from_utf8_lossy(&escaped).chars() {
        let character = if character.is_control() {
            ' '
        } else {
            character
        };
        let Some(left) = room.checked_sub(character.width().unwrap_or(0)) else {
            break;
        };
        line.push(character);
        room = left;
    }
    line + &" ".repeat(room)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_is_escaped_and_has_the_width_of_the_screen() {
        assert_eq!(super::fitted(b"a\x1b[2J\n\xff", 16), r"a\x1b[2J \xff   ");
        assert_eq!(super::fitted("日本語".as_bytes(), 5), "日本 ");
    }
}
