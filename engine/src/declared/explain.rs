//! What `--explain` says.

use std::collections::BTreeSet;
use std::sync::Arc;

use mlua::Lua;
use tracelua_probes::{Settings, attach};

use super::{Planner, Probe, Trigger, detours};
use crate::compile::{Place, Plan};
use crate::error::Result;
use crate::hook::Detour;
use crate::types::Function;

const FUNCTIONS_SHOWN: usize = 5;

impl Planner {
    /// A paragraph for each probe.
    pub fn explain(&self, lua: &Lua, settings: &Settings) -> Result<String> {
        let planned = self
            .plan(lua)
            .into_iter()
            .map(|(probe, plan)| Ok((probe, plan?)));
        let planned = planned.collect::<Result<Vec<_>>>()?;
        let mut plans = planned.iter().zip(detours::choose(&planned)).peekable();
        let mut text = String::new();
        for probe in self.probes.live() {
            let (place, details) = match plans.next_if(|((planned, _), _)| planned.id == probe.id) {
                Some(((_, plan), taken)) => (plan.place, details(settings, &probe, plan, &taken)),
                None => match &probe.declaration.trigger {
                    Trigger::Guest(feed) => (Place::Lua, vec![feed.borrow().guest.describe()]),
                    _ => (Place::Lua, Vec::new()),
                },
            };
            let place = match place {
                Place::Kernel => "runs in the kernel",
                Place::Split => "is split between the kernel and Lua",
                Place::Lua => "runs in Lua",
            };
            text += &format!("{} {place}\n", probe.label());
            text.extend(details.iter().map(|line| format!("  {line}\n")));
        }
        Ok(text)
    }
}

fn details(settings: &Settings, probe: &Probe, plan: &Plan, taken: &[Arc<Detour>]) -> Vec<String> {
    let sites = probe.sites.borrow();
    let mut lines = Vec::new();
    for class in sites.classes() {
        let points: Vec<_> = sites
            .of_class(class)
            .map(|site| site.point.clone())
            .collect();
        lines.push(attach::describe(settings, &points, probe.declaration.scope));
    }
    if let (all @ 1.., stepped) = detours::count_steps(&sites, taken) {
        lines.push(format!(
            "breakpoints: {all}, of which the kernel single-steps {stepped}"
        ));
    }
    let named = sites
        .functions
        .iter()
        .filter(|function| !function.name.is_empty());
    let signatures: BTreeSet<String> = named.map(|function| signature(function)).collect();
    lines.extend(signatures.iter().take(FUNCTIONS_SHOWN).cloned());
    if signatures.len() > FUNCTIONS_SHOWN {
        lines.push(format!(
            "and {} more functions",
            signatures.len() - FUNCTIONS_SHOWN
        ));
    }
    lines.extend(sites.notes.iter().chain(&plan.explanation).cloned());
    lines.extend(plan.warnings.iter().map(|it| format!("warning: {it}")));
    lines
}

fn signature(function: &Function) -> String {
    let Some(source) = function.typed_by else {
        return format!(
            "{}: no types, so parameters are whole registers",
            function.name
        );
    };
    let parameters = function.parameters.iter().map(|parameter| {
        let ty = parameter.ty.as_ref().map(|ty| ty.name());
        let lost = parameter.location.is_missing().then(|| "(nil)".into());
        [ty, parameter.name.clone(), lost]
            .into_iter()
            .flatten()
            .collect::<Vec<String>>()
            .join(" ")
    });
    format!(
        "{}({}), typed by {source}",
        function.name,
        parameters.collect::<Vec<_>>().join(", ")
    )
}
