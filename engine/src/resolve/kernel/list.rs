//! Lists kernel probes.

use std::collections::BTreeSet;

use super::functions::{Spec, kallsyms};
use super::{Resolver, matches, samplers};
use crate::error::{Error, Result};
use crate::types::signature;

impl Resolver {
    /// A line for each probe that a pattern such as `tracepoint:sched:*` matches. One that starts
    /// with no kind is looked for among all that this kernel has.
    pub fn list(&self, pattern: &str, with_arguments: bool) -> Result<Vec<String>> {
        let (kind, rest) = pattern.split_once(':').unwrap_or((pattern, ""));
        let completed = |spec: &str| match spec.is_empty() || spec.ends_with(':') {
            true => format!("{spec}*"),
            false => spec.into(),
        };
        let spec = completed(rest);
        match kind {
            "kprobe" | "kretprobe" => self.list_functions(kind, &spec, with_arguments),
            "tracepoint" => self.list_tracepoints(&spec, with_arguments),
            "sampler" => Ok(list_samplers(&spec)),
            _ => {
                let spec = completed(pattern);
                let mut lines = self
                    .list_functions("kprobe", &spec, with_arguments)
                    .unwrap_or_default();
                lines.extend(list_samplers(&spec));
                lines.extend(self.list_tracepoints(&spec, with_arguments)?);
                if lines.is_empty() && !rest.is_empty() {
                    let kinds = "uprobe, uretprobe, usdt, kprobe, kretprobe, tracepoint or sampler";
                    return Err(Error::probe(format!(
                        "nothing matches {pattern}; start it with a kind: {kinds}"
                    )));
                }
                Ok(lines)
            }
        }
    }

    fn list_functions(&self, kind: &str, spec: &str, with_arguments: bool) -> Result<Vec<String>> {
        let kallsyms = kallsyms()?;
        let mut symbols = Spec::parse(spec)?.find(&kallsyms);
        self.keep_traceable(&mut symbols);
        // Keeps BTF from being parsed again for each function.
        with_arguments.then(|| self.scope());
        let mut lines = BTreeSet::new();
        for symbol in symbols {
            let module = symbol
                .module
                .map(|module| format!("{module}:"))
                .unwrap_or_default();
            let arguments = match with_arguments {
                true => signature::describe(&signature::kernel(symbol.module, symbol.name, None)?),
                false => String::new(),
            };
            lines.insert(format!("{kind}:{module}{}{arguments}", symbol.name));
        }
        Ok(lines.into_iter().collect())
    }

    fn list_tracepoints(&self, spec: &str, with_arguments: bool) -> Result<Vec<String>> {
        let line = |(category, name): (String, String)| {
            let arguments = match with_arguments {
                true => signature::describe(&self.tracepoint_hook(&category, &name)?.function),
                false => String::new(),
            };
            Ok(format!("tracepoint:{category}:{name}{arguments}"))
        };
        self.tracepoint_names(spec)?.into_iter().map(line).collect()
    }
}

fn list_samplers(pattern: &str) -> Vec<String> {
    let names = samplers::EVENTS.iter().map(|(name, _)| name);
    names
        .filter(|name| matches(pattern, name))
        .map(|name| format!("sampler:{name}"))
        .collect()
}
