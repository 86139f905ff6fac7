//! Turns a script, as it was saved, into a function.

use mlua::chunk::ChunkMode;
use mlua::{Function, Lua};

use crate::encoding::decode;

/// `name` is a chunk name in Lua's sense: `@file` or `=label`.
pub(crate) fn compile(lua: &Lua, name: &str, saved: &[u8]) -> mlua::Result<Function> {
    let text = decode(saved);
    let text = brace_named_arguments(without_shebang(&text));
    lua.load(text)
        .set_name(name)
        .set_mode(ChunkMode::Text)
        .into_function()
}

/// Keeps the line's end, and so the numbers of the other lines.
fn without_shebang(text: &[u8]) -> &[u8] {
    if text.starts_with(b"#!") {
        &text[line_end(text, 0)..]
    } else {
        text
    }
}

fn line_end(text: &[u8], from: usize) -> usize {
    let length = text[from..].iter().position(|byte| b"\r\n".contains(byte));
    length.map_or(text.len(), |length| from + length)
}

/// Rewrites `ustack(mode="fp")` as `ustack({mode="fp"})`. Valid Lua never has the first form.
fn brace_named_arguments(text: &[u8]) -> Vec<u8> {
    let tokens: Vec<(usize, &[u8])> = tokens(text).collect();
    let token = |index: usize| tokens.get(index).map_or(&b""[..], |&(_, token)| token);
    let mut rewritten = Vec::with_capacity(text.len());
    let mut copied = 0;
    // For each open parenthesis, whether it got a brace.
    let mut braced = Vec::new();
    for (index, &(start, current)) in tokens.iter().enumerate() {
        let (position, brace) = match current {
            b"(" => {
                let callee = index.checked_sub(1).map(token);
                let is_named = matches!(callee, Some(b"ustack" | b"kstack"))
                    && token(index + 1).first().is_some_and(is_word_byte)
                    && token(index + 2) == b"=";
                braced.push(is_named);
                (is_named.then_some(start + 1), b'{')
            }
            b")" => (braced.pop().unwrap_or(false).then_some(start), b'}'),
            _ => continue,
        };
        if let Some(position) = position {
            rewritten.extend(&text[copied..position]);
            rewritten.push(brace);
            copied = position;
        }
    }
    rewritten.extend(&text[copied..]);
    rewritten
}

fn is_word_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

/// Words, strings and punctuation with their offsets, without spaces and comments.
fn tokens(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut next = 0;
    let pieces = std::iter::from_fn(move || {
        let start = next;
        next = match &text[start..] {
            [] => return None,
            [b'-', b'-', ..] => {
                long_bracket_end(text, start + 2).unwrap_or_else(|| line_end(text, start))
            }
            [b'[', ..] => long_bracket_end(text, start).unwrap_or(start + 1),
            [b'"' | b'\'', ..] => quoted_end(text, start),
            [b'=', b'=', ..] => start + 2,
            rest => {
                start
                    + rest
                        .iter()
                        .take_while(|byte| is_word_byte(byte))
                        .count()
                        .max(1)
            }
        };
        Some((start, &text[start..next]))
    });
    pieces.filter(|(_, piece)| !piece[0].is_ascii_whitespace() && !piece.starts_with(b"--"))
}

fn long_bracket_end(text: &[u8], start: usize) -> Option<usize> {
    let rest = text[start..].strip_prefix(b"[")?;
    let level = rest.iter().take_while(|&&byte| byte == b'=').count();
    let body = rest[level..].strip_prefix(b"[")?;
    let closing = [b"]", &rest[..level], b"]"].concat();
    let length = memchr::memmem::find(body, &closing).map_or(body.len(), |at| at + closing.len());
    Some(text.len() - body.len() + length)
}

fn quoted_end(text: &[u8], start: usize) -> usize {
    let mut position = start + 1;
    while position < text.len() && text[position] != text[start] {
        position += if text[position] == b'\\' { 2 } else { 1 };
    }
    text.len().min(position + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewrite(text: &str) -> String {
        String::from_utf8(brace_named_arguments(text.as_bytes())).unwrap()
    }

    #[test]
    fn named_arguments_become_a_table() {
        assert_eq!(
            rewrite("f(ustack (mode = ')', limit=g(1)), kstack(--[[)]] limit=2))"),
            "f(ustack ({mode = ')', limit=g(1)}), kstack({--[[)]] limit=2}))"
        );
    }

    #[test]
    fn valid_lua_is_left_alone() {
        for text in [
            "ustack(mode == 'fp' and 'fp' or nil)",
            r#"print("\" ustack(mode=1)") -- ustack(mode=1)"#,
            "print[==[ ]] ustack(mode=1) ]==]",
            "my_ustack(mode) x = 1",
        ] {
            assert_eq!(rewrite(text), text);
        }
    }

    #[test]
    fn random_text_gains_only_braces() {
        let pieces = [
            "ustack", "(", ")", "a", "=", "[", "]", "--", "\n", "'", "\\", " ", "é",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..16))
                .map(|_| random.choice(pieces).unwrap())
                .collect();
            assert_eq!(rewrite(&text).replace(['{', '}'], ""), text);
        }
    }
}
