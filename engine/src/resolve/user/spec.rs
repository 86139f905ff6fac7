//! What a user-space probe's spec says.

use std::fmt;

use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Spec {
    /// A path, a program or a short library name. If empty, the target's program; if absent,
    /// all the target's files.
    pub(super) file: Option<String>,
    pub(super) place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// A function, or `provider:name`.
    Name(String),
    Offset(String, u64),
    Address(u64),
    Line(String, u32),
}

impl Spec {
    pub fn parse(text: &str) -> Result<Self> {
        let (file, rest) = match lone_colon(text) {
            Some(at) if !is_decimal(&text[at + 1..]) => (Some(&text[..at]), &text[at + 1..]),
            _ => (None, text),
        };
        let place = Place::parse(rest).map_err(|why| {
            Error::probe(format!(
                "bad probe spec {text:?}: {why}; write FILE:FUNCTION, as in \"libc:malloc\""
            ))
        })?;
        let file = file.map(String::from);
        Ok(Self { file, place })
    }

    /// `{file=, symbol=, offset=}`.
    pub fn symbol(file: Option<String>, symbol: String, offset: u64) -> Self {
        let place = match offset {
            0 => Place::Name(symbol),
            _ => Place::Offset(symbol, offset),
        };
        Self { file, place }
    }

    /// `{file=, source=, line=}`.
    pub fn line(file: Option<String>, source: String, line: u32) -> Self {
        let place = Place::Line(source, line);
        Self { file, place }
    }

    pub fn file(&self) -> Option<&str> {
        self.file.as_deref()
    }

    pub fn has_path(&self) -> bool {
        self.file().is_some_and(|file| file.contains('/'))
    }

    pub fn is_wildcard(&self) -> bool {
        matches!(&self.place, Place::Name(name) | Place::Offset(name, _) if name.contains('*'))
    }
}

/// What `probe_name()` calls a file: the spec's own name for it, if that is no wildcard.
pub(super) fn file_name<'a>(given: Option<&'a str>, own: &'a str) -> &'a str {
    let given = given.filter(|name| !name.is_empty() && !name.contains('*'));
    given.unwrap_or(own)
}

impl Place {
    /// This place, with the function that it has matched for its name.
    pub fn matching(&self, function: &str) -> Self {
        match self {
            Self::Name(_) => Self::Name(function.into()),
            Self::Offset(_, offset) => Self::Offset(function.into(), *offset),
            other => other.clone(),
        }
    }

    fn parse(text: &str) -> Result<Self, &'static str> {
        if text.is_empty() {
            return Err("it names no function");
        }
        if text.starts_with("0x") {
            return number(text)
                .map(Self::Address)
                .ok_or("the address is not hexadecimal");
        }
        if let Some((source, line)) = text.rsplit_once(':')
            && is_decimal(line)
        {
            return match line.parse() {
                _ if source.is_empty() => Err("it names no source file"),
                Ok(line @ 1..) => Ok(Self::Line(source.into(), line)),
                _ => Err("there is no such line"),
            };
        }
        match text.rsplit_once('+') {
            Some((name, offset)) if offset.starts_with(|c: char| c.is_ascii_digit()) => {
                match number(offset) {
                    _ if name.is_empty() => Err("it names no function"),
                    Some(offset) => Ok(Self::Offset(name.into(), offset)),
                    None => Err("the offset is not a number"),
                }
            }
            _ => Ok(Self::Name(text.into())),
        }
    }
}

/// The first colon that is neither half of `::` nor inside an ABI tag's brackets.
pub(super) fn lone_colon(text: &str) -> Option<usize> {
    text.match_indices(':').map(|(at, _)| at).find(|&at| {
        let (before, after) = (&text[..at], &text[at + 1..]);
        !before.ends_with(':') && !after.starts_with(':') && !before.ends_with("[abi")
    })
}

fn is_decimal(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) if !digits.starts_with('+') => u64::from_str_radix(digits, 16).ok(),
        _ => text.parse().ok(),
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{file}:")?;
        }
        self.place.fmt(f)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Place::Name(name) => f.write_str(name),
            Place::Offset(name, offset) => write!(f, "{name}+{offset}"),
            Place::Address(address) => write!(f, "{address:#x}"),
            Place::Line(source, line) => write!(f, "{source}:{line}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_at_the_first_lone_colon() {
        let name = |name: &str| Place::Name(name.into());
        let cases = [
            ("libc:usleep", Some("libc"), name("usleep")),
            ("./app:ns::f", Some("./app"), name("ns::f")),
            (":f", Some(""), name("f")),
            ("ns::f", None, name("ns::f")),
            ("f[abi:cxx11]", None, name("f[abi:cxx11]")),
            ("a:V::operator+", Some("a"), name("V::operator+")),
            (
                "a:V::operator++4",
                Some("a"),
                Place::Offset("V::operator+".into(), 4),
            ),
            (
                "libstdc++:f+0x10",
                Some("libstdc++"),
                Place::Offset("f".into(), 16),
            ),
            ("a:0x1139", Some("a"), Place::Address(0x1139)),
            ("a:src/m.c:40", Some("a"), Place::Line("src/m.c".into(), 40)),
            ("m.c:40", None, Place::Line("m.c".into(), 40)),
            ("a:shop:order", Some("a"), name("shop:order")),
        ];
        for (text, file, place) in cases {
            let file = file.map(String::from);
            assert_eq!(Spec::parse(text).unwrap(), Spec { file, place });
        }
    }

    #[test]
    fn says_what_is_wrong() {
        for (text, why) in [
            ("", "names no function"),
            ("libc:", "names no function"),
            ("a:+4", "names no function"),
            ("a:f+4x", "offset is not a number"),
            ("a:0xg", "not hexadecimal"),
            ("a:m.c:0", "no such line"),
            ("a:m.c:99999999999", "no such line"),
        ] {
            let error = Spec::parse(text).unwrap_err().to_string();
            assert!(error.contains(why), "{text}: {error}");
        }
    }

    #[test]
    fn what_parses_prints_as_the_same_spec() {
        let pieces = [
            ":", "::", "+", "0x", "1", "0", "f", "é", "*", ".", "/", "[abi",
        ];
        let mut random = fastrand::Rng::with_seed(5);
        let mut parsed = 0;
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..7))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            if let Ok(spec) = Spec::parse(&text) {
                assert_eq!(Spec::parse(&spec.to_string()).unwrap(), spec, "{text}");
                parsed += 1;
            }
        }
        assert!(parsed > 5000);
    }
}
