//! The events that a sampler can count.

use tracelua_probes::abi::{Location, WATCHED_ADDRESS};
use tracelua_probes::{Point, Rate};

use super::{hook, is_name};
use crate::error::{Error, Result};
use crate::hook::Resolved;
use crate::suggest::quoted_suggestion;
use crate::types::{Function, Parameter};

const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const DEFAULT_EVENT: &str = "cpu-clock";

/// Each has perf's name, type and config.
pub(super) const EVENTS: [(&str, (u32, u64)); 21] = [
    ("cpu-clock", (SOFTWARE, 0)),
    ("task-clock", (SOFTWARE, 1)),
    ("page-faults", (SOFTWARE, 2)),
    ("faults", (SOFTWARE, 2)),
    ("context-switches", (SOFTWARE, 3)),
    ("cpu-migrations", (SOFTWARE, 4)),
    ("minor-faults", (SOFTWARE, 5)),
    ("major-faults", (SOFTWARE, 6)),
    ("alignment-faults", (SOFTWARE, 7)),
    ("emulation-faults", (SOFTWARE, 8)),
    ("cycles", (HARDWARE, 0)),
    ("cpu-cycles", (HARDWARE, 0)),
    ("instructions", (HARDWARE, 1)),
    ("cache-references", (HARDWARE, 2)),
    ("cache-misses", (HARDWARE, 3)),
    ("branches", (HARDWARE, 4)),
    ("branch-misses", (HARDWARE, 5)),
    ("bus-cycles", (HARDWARE, 6)),
    ("stalled-cycles-frontend", (HARDWARE, 7)),
    ("stalled-cycles-backend", (HARDWARE, 8)),
    ("ref-cycles", (HARDWARE, 9)),
];

pub(crate) fn sampler(event: Option<&str>, rate: Rate) -> Result<Resolved> {
    if let Rate::Frequency(0) | Rate::Period(0) = rate {
        return Err(Error::probe(
            "a sampler's rate or period must be at least 1",
        ));
    }
    let wanted = event.unwrap_or(DEFAULT_EVENT);
    let Some(&(name, event)) = EVENTS.iter().find(|(name, _)| *name == wanted) else {
        let hint = quoted_suggestion(wanted, EVENTS.iter().map(|(name, _)| name));
        let hint = hint.unwrap_or_else(|| "; tracelua -l 'sampler:*' lists them".into());
        return Err(
            Error::probe(format!("there is no event {wanted:?} to sample{hint}"))
                .absence_if(is_name(wanted)),
        );
    };
    let address = Parameter {
        name: Some("address".into()),
        ty: None,
        location: Location::register(WATCHED_ADDRESS, 0),
        text: None,
    };
    let period = match rate {
        Rate::Frequency(hz) => 1_000_000_000 / hz,
        Rate::Period(period) => period,
    };
    let function = Function {
        cpu_period: name.ends_with("-clock").then_some(period),
        name: name.into(),
        parameters: Vec::from_iter(name.ends_with("faults").then_some(address)),
        typed_by: name.ends_with("faults").then_some("the event"),
        spec: format!("sampler:{name}"),
        ..Function::default()
    };
    Ok(Resolved {
        hooks: vec![hook(Point::Sampler { event, rate }, function)],
        ..Resolved::default()
    })
}
