//! What a variable's name says: `[FILE:][SOURCE:]NAME`.

use std::path::Path;

use crate::error::{Error, Result};
use crate::resolve::user::spec::lone_colon;

const SOURCE_ENDINGS: [&str; 6] = [".c", ".cc", ".cpp", ".cxx", ".C", ".c++"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Name<'a> {
    /// As in a probe's spec.
    pub file: Option<&'a str>,
    /// Chooses among static variables of one name.
    pub source: Option<&'a str>,
    pub variable: &'a str,
}

impl<'a> Name<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let split = |text: &'a str| match lone_colon(text) {
            Some(at) => (Some(&text[..at]), &text[at + 1..]),
            None => (None, text),
        };
        let (first, rest) = split(text);
        let (second, variable) = split(rest);
        if variable.is_empty() || second == Some("") {
            return Err(Error::probe(format!(
                "{text:?} names no variable; write NAME or FILE:NAME, as in \"libc:environ\""
            )));
        }
        let is_source = |it: &str| SOURCE_ENDINGS.iter().any(|end| it.ends_with(end));
        let (file, source) = match first {
            Some(source) if second.is_none() && is_source(source) => (None, first),
            _ => (first, second),
        };
        Ok(Self {
            file,
            source,
            variable,
        })
    }

    /// The address that stands in place of a name, as `nm` prints it.
    pub fn address(&self) -> Option<u64> {
        u64::from_str_radix(self.variable.strip_prefix("0x")?, 16).ok()
    }

    pub fn admits_source(&self, path: &str) -> bool {
        self.source.is_none_or(|it| Path::new(path).ends_with(it))
    }
}

/// A name without its namespaces.
pub(super) fn unqualified(name: &str) -> &str {
    name.rsplit("::").next().unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_files_from_sources_and_namespaces() {
        for (text, file, source, variable) in [
            ("ns::n", None, None, "ns::n"),
            ("libc:environ", Some("libc"), None, "environ"),
            (":n", Some(""), None, "n"),
            ("a.c:n", None, Some("a.c"), "n"),
            (
                "./app:src/a.cc:ns::n",
                Some("./app"),
                Some("src/a.cc"),
                "ns::n",
            ),
        ] {
            let name = Name::parse(text).unwrap();
            assert_eq!(
                (name.file, name.source, name.variable),
                (file, source, variable)
            );
        }
        assert!(Name::parse("libc:").is_err() && Name::parse("").is_err());
    }
}
