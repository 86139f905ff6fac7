//! Turns the specs of kernel probes into hooks.

mod format;
mod functions;
mod list;
mod raw;
mod samplers;
mod syscalls;
mod tracepoints;
mod variables;

use std::cell::OnceCell;
use std::sync::Arc;

pub(crate) use samplers::sampler;
use tracelua_probes::tracefs::Tracefs;
use tracelua_probes::{Point, Settings};
pub(crate) use variables::variable;

use crate::error::Result;
use crate::hook::Hook;
use crate::types::Function;
use crate::types::{self, TypeScope};

/// Keeps what is slow to read, and does not change.
pub(crate) struct Resolver {
    settings: Settings,
    tracefs: OnceCell<Tracefs>,
    scope: OnceCell<TypeScope>,
}

impl Resolver {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            tracefs: OnceCell::new(),
            scope: OnceCell::new(),
        }
    }

    fn tracefs(&self) -> Result<&Tracefs> {
        if let Some(tracefs) = self.tracefs.get() {
            return Ok(tracefs);
        }
        let tracefs = Tracefs::open()?;
        Ok(self.tracefs.get_or_init(|| tracefs))
    }

    /// Without BTF, it has C's own types.
    fn scope(&self) -> &TypeScope {
        self.scope
            .get_or_init(|| types::kernel_scope().unwrap_or_default())
    }
}

/// A hook that runs the action.
fn hook(point: Point, function: Function) -> Hook {
    Hook {
        point,
        roles: 0,
        call: [0; 2],
        is_entry: true,
        function: Arc::new(function),
    }
}

/// Whether the text could be a name in the kernel, or a wildcard for some.
fn is_name(text: &str) -> bool {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "_-.$*".contains(it);
    !text.is_empty() && text.chars().all(is_allowed)
}

/// Whether the text is the pattern, with anything in place of each `*`.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inside = text.strip_prefix(head).and_then(|it| it.strip_suffix(tail));
    inside.is_some_and(|inside| {
        let mut parts = middle.split('*');
        parts
            .try_fold(inside, |rest, part| Some(rest.split_once(part)?.1))
            .is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn wildcards_match_any_text_but_never_overlap() {
        for pattern in ["*", "tcp_*", "*_connect", "t*v4*t", "tcp_v4_connect*", "**"] {
            assert!(matches(pattern, "tcp_v4_connect"), "{pattern}");
        }
        for pattern in ["", "tcp", "udp_*", "tcp_v4*4_connect", "*v6*"] {
            assert!(!matches(pattern, "tcp_v4_connect"), "{pattern}");
        }
    }
}
