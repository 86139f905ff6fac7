//! Kernel functions, by name, wildcard and module.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use tracelua_probes::attach::{self, KprobeMechanism};
use tracelua_probes::{Point, features};

use super::{Resolver, hook, is_name, matches};
use crate::error::{Error, Result};
use crate::hook::{Hook, Resolved};
use crate::resolve::user::roles;
use crate::suggest::quoted_suggestion;
use crate::symbols::kernel::{Line, is_generated_code};
use crate::types::Function;
use crate::types::signature::{self, GivenPrototype};

/// The module of the kernel proper, in a spec.
const KERNEL_PROPER: &str = "vmlinux";
/// Up to so many functions, a kretprobe each is better than kprobe_multi, which can wait for only
/// a few calls of each at once.
const FEW: usize = 16;
/// A wildcard leaves out the functions that run probes: a probe on one can hang the kernel.
const PROBE_MACHINERY: [&str; 13] = [
    "*kprobe*",
    "*kretprobe*",
    "*fprobe*",
    "*rethook*",
    "*ftrace*",
    "*bpf_prog_enter*",
    "*bpf_prog_exit*",
    "*bpf_tramp*",
    "trace_call_bpf",
    "*rcu_read_*lock*",
    "migrate_*able",
    "preempt_count_*",
    "*rcu_is_watching*",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct KernelFunction<'a> {
    pub name: &'a str,
    pub module: Option<&'a str>,
    address: Option<u64>,
}

impl<'a> KernelFunction<'a> {
    /// A line of kallsyms, if it is a function.
    fn parse(line: &'a str) -> Option<Self> {
        let line = Line::parse(line).filter(Line::is_code)?;
        let Line { name, module, .. } = line;
        let is_padding = name.starts_with("__pfx_") || name.starts_with("__cfi_");
        let is_generated = module.is_some_and(is_generated_code);
        (!is_padding && !is_generated).then(|| Self {
            name,
            module,
            address: Some(line.address).filter(|&address| address != 0),
        })
    }

    /// A clone such as `f.isra.0` is `f` too. `f.cold` and `f.part.0` are only pieces of it.
    fn source_name(&self) -> Option<&'a str> {
        let mut parts = self.name.split('.');
        let name = parts.next()?;
        (!parts.any(|part| part == "cold" || part == "part")).then_some(name)
    }
}

/// A line of tracefs's list of the functions that can be traced.
fn name_and_module(text: &str) -> (&str, Option<&str>) {
    match text.split_once('[') {
        Some((name, module)) => (name.trim_end(), Some(module.trim_end_matches(']'))),
        None => (text, None),
    }
}

/// `[module:]name[+offset]`
#[derive(Debug, PartialEq)]
pub(super) struct Spec<'a> {
    module: Option<String>,
    name: &'a str,
    offset: u64,
}

impl<'a> Spec<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (module, rest) = text
            .split_once(':')
            .map_or((None, text), |(it, rest)| (Some(it), rest));
        let (name, offset) = rest.split_once('+').unwrap_or((rest, "0"));
        let offset = match offset.strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16),
            None => offset.parse(),
        };
        match offset {
            Ok(offset) if !name.is_empty() && (offset == 0 || !name.contains('*')) => Ok(Self {
                module: module.map(|name| name.replace('-', "_")),
                name,
                offset: offset.into(),
            }),
            _ => Err(Error::probe(format!(
                "{text:?} is no kernel function; write vfs_read, tcp_*, ext4:ext4_sync_fs or vfs_read+9"
            ))),
        }
    }

    fn is_wildcard(&self) -> bool {
        self.name.contains('*') || self.module.as_ref().is_some_and(|it| it.contains('*'))
    }

    fn is_well_formed(&self) -> bool {
        is_name(self.name) && self.module.as_deref().is_none_or(is_name)
    }

    /// What `probe_name()` gives at one of its matches.
    fn whole(&self, returns: bool, module: Option<&str>, name: &str) -> String {
        let kind = if returns { "kretprobe" } else { "kprobe" };
        let module = module.map(|it| format!("{it}:")).unwrap_or_default();
        match self.offset {
            0 => format!("{kind}:{module}{name}"),
            offset => format!("{kind}:{module}{name}+{offset}"),
        }
    }

    fn is_in_module(&self, symbol: &KernelFunction) -> bool {
        let module = symbol.module.unwrap_or(KERNEL_PROPER);
        self.module
            .as_ref()
            .is_none_or(|pattern| matches(pattern, module))
    }

    /// One symbol for each address.
    pub fn find<'k>(&self, kallsyms: &'k str) -> Vec<KernelFunction<'k>> {
        let longest_part = self
            .name
            .split('*')
            .max_by_key(|part| part.len())
            .unwrap_or("");
        let lines = kallsyms.lines().filter(|line| line.contains(longest_part));
        let mut seen = HashSet::new();
        let is_named = |symbol: &KernelFunction| match self.name.contains('.') || self.offset != 0 {
            true => matches(self.name, symbol.name) && !symbol.name.contains(".cold"),
            false => symbol
                .source_name()
                .is_some_and(|name| matches(self.name, name)),
        };
        let symbols = lines
            .filter_map(KernelFunction::parse)
            .filter(|it| is_named(it) && self.is_in_module(it));
        symbols
            .filter(|it| seen.insert(it.address.ok_or((it.name, it.module))))
            .collect()
    }

    fn not_found(&self, kallsyms: &str) -> Error {
        let name = self.name;
        let symbols = || {
            kallsyms
                .lines()
                .filter_map(KernelFunction::parse)
                .filter(|it| self.is_in_module(it))
        };
        if let (Some(module), None) = (&self.module, symbols().next()) {
            return Error::probe(format!(
                "no module {module} is loaded; load it with modprobe"
            ));
        }
        if self.is_wildcard() {
            return Error::probe(format!(
                "no kernel function that may be probed matches {name}"
            ));
        }
        let call = name.trim_start_matches("sys_");
        let piece = format!("{name}.part.");
        let hint = if super::syscalls::number(call).is_some() {
            format!("; for the system call, use tracepoint(\"syscalls:sys_enter_{call}\")")
        } else if let Some(piece) = symbols().find(|it| it.name.starts_with(&piece)) {
            format!("; what was not inlined of it is {}", piece.name)
        } else {
            quoted_suggestion(name, symbols().filter_map(|it| it.source_name()))
                .unwrap_or_else(|| "; try a caller of it".into())
        };
        Error::probe(format!(
            "the kernel has no function {name}: it may be inlined, or in a module that is not loaded{hint}"
        ))
    }
}

pub(super) fn kallsyms() -> Result<String> {
    features::require_kernel_probes()?;
    let text = crate::kallsyms::read();
    text.map_err(|error| Error::file(format!("cannot read /proc/kallsyms: {error}")))
}

impl Resolver {
    /// `types` is a prototype to use in place of BTF's.
    pub fn kprobe(
        &self,
        text: &str,
        returns: bool,
        types: Option<&GivenPrototype>,
    ) -> Result<Resolved> {
        let spec = Spec::parse(text)?;
        if returns && spec.offset != 0 {
            return Err(Error::probe(format!(
                "a kretprobe takes a whole function; leave the offset out of {text}"
            )));
        }
        // Whether or not this kernel has kprobes, a function that it lacks matches nothing.
        let is_lacking = || crate::kallsyms::read().is_ok_and(|all| spec.find(&all).is_empty());
        let kallsyms =
            kallsyms().map_err(|it| it.absence_if(spec.is_well_formed() && is_lacking()))?;
        let mut symbols = spec.find(&kallsyms);
        let matched = symbols.len();
        let mut resolved = Resolved {
            best_effort: spec.is_wildcard() || matched > 1,
            ..Resolved::default()
        };
        if spec.is_wildcard() {
            self.keep_traceable(&mut symbols);
        }
        if symbols.is_empty() {
            return Err(spec.not_found(&kallsyms).absence_if(spec.is_well_formed()));
        }
        if let skipped @ 1.. = matched - symbols.len() {
            let warning = format!(
                "{text}: skipped {skipped} of {matched} functions, which may not be probed"
            );
            resolved.warnings.push(warning);
        }
        check_offset(&spec, &symbols, &kallsyms)?;
        let forced = attach::forced_kprobe_mechanism(&self.settings)?;
        // Keeps BTF from being parsed again for each function.
        self.scope();
        for symbol in &symbols {
            let mut function = signature::kernel(symbol.module, symbol.name, types)?;
            function.name = symbol.source_name().unwrap_or(symbol.name).into();
            function.spec = spec.whole(returns, symbol.module, &function.name);
            if spec.offset != 0 {
                function.parameters.clear();
                function.parts.clear();
            }
            let mechanism = match (forced, symbols.len()) {
                _ if spec.offset != 0 => KprobeMechanism::Kprobe,
                (Some(mechanism), _) => mechanism,
                (_, 1) if suits_fentry(symbol, &function, &kallsyms) => KprobeMechanism::Fentry,
                (_, ..=FEW) if returns => KprobeMechanism::Kprobe,
                _ => KprobeMechanism::Multi,
            };
            let point = |returns| Point::Kprobe {
                module: symbol.module.map(String::from),
                symbol: symbol.name.into(),
                offset: spec.offset,
                address: symbol.address,
                returns,
                mechanism,
            };
            let entry = hook(point(false), function);
            match returns {
                true => resolved.hooks.extend(paired(entry, point(true), symbol)),
                false => resolved.hooks.push(entry),
            }
        }
        Ok(resolved)
    }

    /// Leaves out what ftrace may not touch, as kprobes may not either.
    pub(super) fn keep_traceable(&self, symbols: &mut Vec<KernelFunction>) {
        symbols.retain(|symbol| {
            !PROBE_MACHINERY
                .iter()
                .any(|pattern| matches(pattern, symbol.name))
        });
        let listing = self
            .tracefs()
            .ok()
            .and_then(|it| it.read("available_filter_functions").ok());
        if let Some(listing) = listing.filter(|it| !it.is_empty()) {
            let traceable: HashSet<_> = listing.lines().map(name_and_module).collect();
            symbols.retain(|symbol| traceable.contains(&(symbol.name, symbol.module)));
        }
    }
}

/// fentry finds a function by its name in BTF, and passes only the arguments that BTF declares.
fn suits_fentry(symbol: &KernelFunction, function: &Function, kallsyms: &str) -> bool {
    let anywhere = Spec {
        module: None,
        name: symbol.name,
        offset: 0,
    };
    let mut locations = function.parameters.iter().map(|it| it.location);
    function.typed_by == Some("BTF")
        && !symbol.name.contains('.')
        && locations.all(|it| !it.reads_memory() && it.offset == 0)
        && anywhere.find(kallsyms).len() == 1
}

/// The kernel would take an offset past a function's end as a place in the next one.
fn check_offset(spec: &Spec, symbols: &[KernelFunction], kallsyms: &str) -> Result<()> {
    let starts = symbols
        .iter()
        .filter_map(|symbol| symbol.address)
        .filter(|_| spec.offset != 0);
    for start in starts {
        let addresses = kallsyms
            .lines()
            .filter_map(|line| KernelFunction::parse(line)?.address);
        let end = addresses
            .filter(|&address| address > start)
            .min()
            .unwrap_or(u64::MAX);
        if spec.offset >= end - start {
            let Spec { name, offset, .. } = spec;
            let size = end - start;
            return Err(Error::probe(format!(
                "{name}+{offset} is past the end of {name}, which has at most {size} bytes"
            )));
        }
    }
    Ok(())
}

/// The hooks by which `calls.h` pairs a function's returns with its entries.
fn paired(entry: Hook, at_return: Point, symbol: &KernelFunction) -> [Hook; 2] {
    let identity = BuildHasherDefault::<DefaultHasher>::default().hash_one(symbol);
    let entry = Hook {
        roles: roles::WRAPPED_ENTRY,
        call: [identity as i64 | 1, 0],
        ..entry
    };
    let at_return = Hook {
        point: at_return,
        roles: roles::WRAPPED_RETURN,
        is_entry: false,
        ..entry.clone()
    };
    [entry, at_return]
}

#[cfg(test)]
mod tests {
    use super::*;

    const KALLSYMS: &str = "\
        0000000000000100 t __pfx_copy\n0000000000000110 T copy\n0000000000000110 T copy_alias\n\
        0000000000000200 t copy.isra.0\n0000000000000300 t copy.cold\n\
        0000000000000400 t split.part.0\n0000000000000500 d copy_count\n\
        0000000000000600 t copy\t[nf_nat]\n0000000000000700 t copy_prog\t[bpf]\n";

    fn found(text: &str) -> Vec<u64> {
        let symbols = Spec::parse(text).unwrap().find(KALLSYMS);
        symbols
            .iter()
            .map(|symbol| symbol.address.unwrap())
            .collect()
    }

    fn complaint(text: &str) -> String {
        Spec::parse(text).unwrap().not_found(KALLSYMS).to_string()
    }

    #[test]
    fn a_name_means_every_entry_once() {
        assert_eq!(found("copy"), [0x110, 0x200, 0x600]);
        assert_eq!(found("*cop*"), [0x110, 0x200, 0x600]);
        assert_eq!(found("vmlinux:copy"), [0x110, 0x200]);
        assert_eq!(found("nf-nat:*"), [0x600]);
        assert_eq!(found("split.part.0"), [0x400]);
        assert!(found("split").is_empty() && found("copy.cold").is_empty());
    }

    #[test]
    fn a_missing_function_gets_the_nearest_thing() {
        assert!(complaint("split").ends_with("what was not inlined of it is split.part.0"));
        assert!(complaint("sys_openat").ends_with(r#"tracepoint("syscalls:sys_enter_openat")"#));
        assert!(complaint("xfs:copy").starts_with("no module xfs is loaded"));
        assert!(complaint("copy_alais").contains("copy_alias"));
    }

    #[test]
    fn an_offset_stays_within_its_function() {
        let check = |text| {
            let spec = Spec::parse(text).unwrap();
            check_offset(&spec, &spec.find(KALLSYMS), KALLSYMS)
        };
        assert!(check("vmlinux:copy+0xef").is_ok());
        assert!(check("vmlinux:copy+0xf0").is_err());
        assert!(Spec::parse("copy*+4").is_err());
    }
}
