//! The kernel side of tracelua: its BPF runtime, loading and attaching.
//!
//! This crate serves `tracelua-engine` alone, and its interface may change in any release.

pub mod abi;
pub mod attach;
pub mod code;
pub mod command;
mod error;
pub mod family;
pub mod features;
pub mod mappings;
mod point;
pub mod tracefs;

pub use error::{Error, Result};
pub use point::{Class, Flavour, HeldFile, Point, Rate, Scope, SiteId};
