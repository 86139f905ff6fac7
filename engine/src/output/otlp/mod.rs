//! OpenTelemetry's profiles, sent over HTTP as OTLP specifies.

mod client;
mod dictionary;
mod exporter;
mod proto;
mod request;
mod settings;

pub(crate) use exporter::Exporter;
pub(crate) use request::{check, encode};
pub(crate) use settings::{Endpoint, Settings, Variables};

/// Each `RandomState` has keys of its own, which start from the system's entropy.
fn random() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(())
}
