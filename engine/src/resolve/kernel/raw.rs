//! Tracepoints with the arguments that the kernel passes them, typed by BTF.

use tracelua_probes::Point;
use tracelua_probes::abi::Location;

use super::tracepoints::RAW;
use super::{Resolver, hook, matches};
use crate::hook::Hook;
use crate::types::Parameter;
use crate::types::{Prototype, Shape, Type, signature};

/// The kernel makes these functions for each tracepoint. Only they name its arguments.
const FUNCTION_PREFIXES: [&str; 2] = ["__probestub_", "__traceiter_"];

impl Resolver {
    pub(super) fn raw_names(&self, pattern: &str) -> Vec<String> {
        if !pattern.contains('*') {
            return self
                .raw_prototype(pattern)
                .map(|_| pattern.into())
                .into_iter()
                .collect();
        }
        let functions = self.scope().function_names();
        let names = functions.iter().filter_map(|function| {
            FUNCTION_PREFIXES
                .iter()
                .find_map(|prefix| function.strip_prefix(prefix))
        });
        let mut names: Vec<_> = names
            .filter(|name| matches(pattern, name))
            .map(String::from)
            .collect();
        names.sort();
        names.dedup();
        names
    }

    pub(super) fn raw_hook(&self, name: &str) -> Hook {
        let mut function = self.tracepoint_function(RAW, name, "BTF");
        let declared = self
            .raw_prototype(name)
            .into_iter()
            .flat_map(|it| it.parameters);
        // The first is the kernel's own.
        for (register, (name, ty)) in (0..).zip(declared.skip(1)) {
            function.parameters.push(Parameter {
                name,
                location: signature::narrow(Location::register(register, 0), &ty),
                ty: Some(ty),
                text: None,
            });
        }
        let (category, name) = (self.category_of(name), name.into());
        hook(Point::RawTracepoint { category, name }, function)
    }

    fn category_of(&self, name: &str) -> Option<String> {
        let (tracefs, categories) = (self.tracefs().ok()?, self.folders("events", "*").ok()?);
        let has_it =
            |category: &String| tracefs.path(&format!("events/{category}/{name}")).is_dir();
        categories.into_iter().find(has_it)
    }

    fn raw_prototype(&self, name: &str) -> Option<Prototype> {
        let scope = self.scope();
        let named = |prefix| scope.function(&format!("{prefix}{name}"));
        let unnamed = || scope.find(&format!("btf_trace_{name}")).ok();
        prototype(&FUNCTION_PREFIXES.iter().find_map(named).or_else(unnamed)?)
    }
}

fn prototype(ty: &Type) -> Option<Prototype> {
    match ty.shape() {
        Shape::Function(prototype) => Some(prototype),
        Shape::Pointer(target) => prototype(&target),
        _ => None,
    }
}
