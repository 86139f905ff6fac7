//! The kernel side of tracelua: its BPF runtime, loading and attaching.
//!
//! This crate serves `tracelua-engine` alone, and its interface may change in any release.

pub mod attach;
pub mod calibration;
pub mod cgroup;
pub mod code;
pub mod command;
pub mod cpu_time;
mod error;
pub mod family;
pub mod features;
mod inspector;
mod loader;
mod map;
pub mod mappings;
mod memory_file;
mod point;
mod program;
mod report;
mod ring;
mod runtime;
pub mod semaphore;
mod settings;
mod sites;
mod stops;
pub mod stray_traps;
mod sys;
mod target;
pub mod tasks;
pub mod thread_inspector;
pub mod tracefs;
mod wait;
mod watch;

pub use error::{Error, Result};
pub use inspector::Inspector;
pub use map::{Map, MapKind, MapSpec, Shared, Update};
pub use point::{Class, FileId, Flavour, HeldFile, Point, Rate, SiteId};
pub use program::Program;
pub use report::kernel_report;
pub use ring::Pump;
pub use runtime::{Cell, Counter, Muted, Runtime};
pub use settings::Settings;
pub use sites::{Gate, Site};
pub use sys::{page_size, raise_descriptor_limit};
pub use target::{CommandInfo, TargetInfo};
pub use tracelua_abi as abi;
pub use tracelua_abi::ir::Scope;
pub use wait::{Bell, Timer, Waiter, monotonic_nsecs, wait_for_stalled_cpus, walltime_nsecs};
pub use watch::{Locate, Watch, Watched};
