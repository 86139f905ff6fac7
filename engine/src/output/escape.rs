//! Keeps text from the target from being anything but text.

use std::borrow::Cow;
use std::fmt::Write;

/// Whether a character moves the cursor, reorders what is shown, or is not allowed in XML.
pub(super) fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Printable text on one line.
pub(crate) fn line(bytes: &[u8]) -> Cow<'_, str> {
    escape(bytes, is_unprintable)
}

/// Printable text that keeps its newlines and tabs.
pub(super) fn lines(bytes: &[u8]) -> Cow<'_, str> {
    escape(bytes, |c| c != '\n' && c != '\t' && is_unprintable(c))
}

/// Valid UTF-8, for formats that have their own way to hold control characters.
pub(super) fn utf8(bytes: &[u8]) -> Cow<'_, str> {
    escape(bytes, |_| false)
}

/// A Lua string literal.
pub(super) fn quoted(bytes: &[u8]) -> String {
    let special = |c| c == '"' || c == '\\' || is_unprintable(c);
    format!("\"{}\"", escape(bytes, special))
}

/// Spells invalid bytes and special characters as Lua's escapes do.
pub(super) fn escape(bytes: &[u8], special: impl Fn(char) -> bool) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes)
        && !text.contains(&special)
    {
        return text.into();
    }
    let mut text = String::with_capacity(bytes.len() + 8);
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                _ if !special(c) => text.push(c),
                '\n' => text.push_str("\\n"),
                '\r' => text.push_str("\\r"),
                '\t' => text.push_str("\\t"),
                '"' | '\\' => text.extend(['\\', c]),
                _ => push_hex(&mut text, c.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        push_hex(&mut text, chunk.invalid());
    }
    text.into()
}

fn push_hex(text: &mut String, bytes: &[u8]) {
    for byte in bytes {
        let _ = write!(text, "\\x{byte:02x}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_and_invalid_bytes_become_text() {
        assert_eq!(line(b"a\x1b[2J\n\xff"), r"a\x1b[2J\n\xff");
        assert_eq!(line("é\u{9b}\u{202e}".as_bytes()), r"é\xc2\x9b\xe2\x80\xae");
        assert_eq!(lines(b"a\tb\r\n"), "a\tb\\r\n");
        assert_eq!(utf8(b"\x07\xc3"), "\x07\\xc3");
        assert_eq!(quoted(br#"a"\"#), r#""a\"\\""#);
    }
}
