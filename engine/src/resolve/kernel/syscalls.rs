//! System calls, under the names of their tracepoints.

use ::syscalls::Sysno;
use tracelua_probes::Point;
use tracelua_probes::abi::{Location, REG_SYSCALL_ARGUMENTS};

use super::format::{self, Storage};
use super::{Resolver, hook, matches};
use crate::error::Result;
use crate::hook::Hook;
use crate::types::Parameter;
use crate::types::signature;

pub(super) const CATEGORY: &str = "syscalls";
const ENTER: &str = "sys_enter_";
const EXIT: &str = "sys_exit_";

/// di, si, dx, r10, r8 and r9.
#[cfg(target_arch = "x86_64")]
const ARGUMENT_REGISTERS: [u8; 6] = [14, 13, 12, 7, 9, 8];
#[cfg(target_arch = "x86_64")]
const RESULT_REGISTER: u8 = 10;
/// The first is `orig_x0`, which the result does not overwrite.
#[cfg(target_arch = "aarch64")]
const ARGUMENT_REGISTERS: [u8; 6] = [34, 1, 2, 3, 4, 5];
#[cfg(target_arch = "aarch64")]
const RESULT_REGISTER: u8 = 0;

/// The kernel's name for a call, and the usual one, where they differ.
const ALIASES: [(&str, &str); 8] = [
    ("newstat", "stat"),
    ("newfstat", "fstat"),
    ("newlstat", "lstat"),
    ("newfstatat", "fstatat"),
    ("newuname", "uname"),
    ("sendfile64", "sendfile"),
    ("umount", "umount2"),
    ("fadvise64_64", "fadvise64"),
];

/// The calls that the `syscalls` crate lacks. They have the same numbers on every architecture.
const NEWEST: [(&str, u32); 2] = [("listns", 470), ("rseq_slice_yield", 471)];

/// Every call of this architecture, with its number.
fn calls() -> impl Iterator<Item = (&'static str, u32)> {
    let older = (0..=Sysno::last().id() as usize)
        .filter_map(Sysno::new)
        .map(|call| (call.name(), call.id() as u32));
    older.chain(NEWEST)
}

/// A call's name, and its other one if it has two.
fn spellings(call: &str) -> impl Iterator<Item = &str> {
    let other = ALIASES
        .iter()
        .filter_map(move |&(kernels, usual)| match call {
            _ if call == kernels => Some(usual),
            _ => (call == usual).then_some(kernels),
        });
    std::iter::once(call).chain(other)
}

pub(super) fn number(call: &str) -> Option<u32> {
    spellings(call).find_map(|name| Some(calls().find(|it| it.0 == name)?.1))
}

/// `sys_exit_read` gives `sys_exit_` and `read`.
fn split(name: &str) -> Option<(&'static str, &str)> {
    [ENTER, EXIT]
        .into_iter()
        .find_map(|prefix| Some((prefix, name.strip_prefix(prefix)?)))
}

impl Resolver {
    /// The calls that this kernel has, or if it does not list them, those that Linux has.
    pub(super) fn syscall_names(&self, pattern: &str) -> Vec<String> {
        let mut names = self.folders("events/syscalls", "*").unwrap_or_default();
        if names.is_empty() {
            let both = |(call, _)| [ENTER, EXIT].map(|prefix| format!("{prefix}{call}"));
            names = calls().flat_map(both).collect();
        }
        names.retain(|name| match split(name) {
            Some((prefix, call)) if !pattern.contains('*') => {
                spellings(call).any(|call| pattern.strip_prefix(prefix) == Some(call))
            }
            _ => matches(pattern, name),
        });
        names
    }

    pub(super) fn syscall_hook(&self, name: &str) -> Result<Hook> {
        let (prefix, call) = split(name).unwrap_or((ENTER, name));
        let (exit, number) = (prefix == EXIT, number(call));
        let mut function = self.tracepoint_function(CATEGORY, name, "tracefs");
        let Some(number) = number else {
            // It is newer than the table of numbers, so it takes its own tracepoint.
            let format = self.format(CATEGORY, name)?;
            let parameters = arguments(&format).map(|field| field.parameter(self.scope()));
            function.parameters = parameters.collect();
            let (category, name) = (CATEGORY.into(), name.into());
            return Ok(hook(Point::Tracepoint { category, name }, function));
        };
        let point = Point::Syscall { number, exit };
        if exit {
            let result = Location::register(RESULT_REGISTER, 0);
            function
                .parameters
                .push(self.parameter(result, Some(("long", "ret"))));
            function.is_syscall_exit = true;
        }
        let locations = (0..ARGUMENT_REGISTERS.len()).map(|index| argument_location(&point, index));
        if let Ok(format) = self.format(CATEGORY, &format!("{ENTER}{call}")) {
            let declared = arguments(&format).map(|field| Some((field.type_name, field.name)));
            let placed = locations.zip(declared);
            (function.parameters).extend(placed.map(|(at, declared)| self.parameter(at, declared)));
        } else {
            function.typed_by = None;
            (function.parameters).extend(locations.map(|at| self.parameter(at, None)));
        }
        Ok(hook(point, function))
    }

    /// `declared` is a type and a name.
    fn parameter(&self, whole: Location, declared: Option<(&str, &str)>) -> Parameter {
        let ty = declared.and_then(|(type_name, _)| self.scope().find(type_name).ok());
        let narrowed = ty.as_ref().map(|ty| signature::narrow(whole, ty));
        Parameter {
            name: declared.map(|(_, name)| name.into()),
            location: narrowed.filter(|it| !it.is_missing()).unwrap_or(whole),
            ty,
            text: None,
        }
    }
}

/// A task's saved registers keep the arguments until the exit, unless it runs another program.
fn argument_location(point: &Point, index: usize) -> Location {
    match point.ends_an_exec() {
        true => Location::memory(REG_SYSCALL_ARGUMENTS, 8 * index as i64),
        false => Location::register(ARGUMENT_REGISTERS[index], 0),
    }
}

/// The record also has the call's number, and on some kernels copies of its strings.
fn arguments(format: &str) -> impl Iterator<Item = format::Field<'_>> {
    format::fields(format)
        .filter(|field| field.storage == Storage::Scalar && field.name != "__syscall_nr")
}

#[cfg(test)]
mod tests {
    use super::number;

    #[test]
    fn a_call_has_its_number_under_either_name() {
        assert_eq!(number("openat"), Some(libc::SYS_openat as u32));
        assert_eq!(number("newuname"), Some(libc::SYS_uname as u32));
        assert_eq!(number("newfstatat"), Some(libc::SYS_newfstatat as u32));
        assert_eq!(number("umount"), Some(libc::SYS_umount2 as u32));
        assert_eq!(number("file_setattr"), Some(469));
        assert_eq!(number("rseq_slice_yield"), Some(471));
        assert_eq!(number("teleport"), None);
    }
}
