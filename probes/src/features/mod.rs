//! What this kernel and these privileges allow. Everything is tried, not told from a version.

mod causes;
mod processor;
mod usercopy;
pub(crate) mod version;

use std::os::fd::AsFd;
use std::path::Path;
use std::{fs, io};

pub use causes::{blame, diagnose, require_kernel_probes};
pub(crate) use causes::{obstacle, refusal, require_kprobes, tracefs_refusal};
use libbpf_rs::btf::Btf;
use libbpf_rs::btf::types::Func;
use libbpf_sys as abi;
pub use processor::{has_shadow_stacks, has_trap_free_nop};
pub use usercopy::check_user_reads;

use crate::sys::bpf;
use crate::sys::perf::{Event, Place};

/// A number under /proc/sys, by its sysctl name.
pub(crate) fn setting(name: &str) -> Option<i64> {
    let text = fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")));
    text.ok()?.trim().parse().ok()
}

fn has_btf() -> bool {
    Path::new("/sys/kernel/btf/vmlinux").exists()
}

pub(crate) fn has_event_source(name: &str) -> bool {
    Path::new("/sys/bus/event_source/devices")
        .join(name)
        .exists()
}

fn can_load_programs() -> io::Result<()> {
    bpf::load_empty(abi::BPF_PROG_TYPE_KPROBE, |_| {}).map(drop)
}

/// The newest feature that tracelua cannot do without.
fn can_sleep_in_uprobes() -> bool {
    let sleepable =
        |options: &mut abi::bpf_prog_load_opts| options.prog_flags = abi::BPF_F_SLEEPABLE;
    bpf::load_empty(abi::BPF_PROG_TYPE_KPROBE, sleepable).is_ok()
}

pub(crate) fn can_sleep_in_system_calls() -> bool {
    let sleepable =
        |options: &mut abi::bpf_prog_load_opts| options.prog_flags = abi::BPF_F_SLEEPABLE;
    bpf::load_empty(abi::BPF_PROG_TYPE_RAW_TRACEPOINT, sleepable).is_ok()
}

/// Whether uprobes can be kept to a target and its descendants.
pub(crate) fn can_bind_inherited_events() -> bool {
    let outcome = Event::dummy()
        .inherited(true)
        .bound_to_its_task()
        .open(Place::ThisThread);
    outcome.is_ok()
}

fn fails_with<T>(outcome: io::Result<T>, errors: &[i32]) -> bool {
    outcome.is_err_and(|error| errors.contains(&error.raw_os_error().unwrap_or(0)))
}

/// A kernel that has it gets as far as finding that a folder is no program.
pub(crate) fn has_uprobe_multi() -> bool {
    let kind = |options: &mut abi::bpf_prog_load_opts| {
        options.expected_attach_type = abi::BPF_TRACE_UPROBE_MULTI
    };
    let link = bpf::load_empty(abi::BPF_PROG_TYPE_KPROBE, kind)
        .and_then(|program| bpf::link_uprobes(program.as_fd(), "/", &[[0; 3]], false));
    fails_with(link, &[libc::EBADF])
}

/// A kernel that has it gets as far as finding the list of functions empty.
pub fn has_kprobe_multi() -> bool {
    let kind = |options: &mut abi::bpf_prog_load_opts| {
        options.expected_attach_type = abi::BPF_TRACE_KPROBE_MULTI
    };
    let link = bpf::load_empty(abi::BPF_PROG_TYPE_KPROBE, kind)
        .and_then(|program| bpf::link_kprobes(program.as_fd(), &[], false));
    has_event_source("kprobe") && fails_with(link, &[libc::EINVAL])
}

/// Tried on a function that the kernel has for such tests, and never calls by itself.
pub fn has_fentry() -> bool {
    // Without BTF, libbpf would print a warning.
    let types = has_btf().then(Btf::from_vmlinux).and_then(Result::ok);
    let function = types.and_then(|types| {
        let mut functions = types.type_by_kind::<Func>();
        let found = functions.find(|it| it.name().is_some_and(|name| name == "bpf_fentry_test1"));
        found.map(|it| u32::from(it.type_id()))
    });
    let program = bpf::load_empty(abi::BPF_PROG_TYPE_TRACING, |options| {
        options.expected_attach_type = abi::BPF_TRACE_FENTRY;
        options.attach_btf_id = function.unwrap_or(0);
    });
    program.is_ok_and(|program| bpf::link_raw(program.as_fd(), None).is_ok())
}

pub(crate) fn has_hardware_counters() -> bool {
    let cycles = Event::new(
        abi::PERF_TYPE_HARDWARE,
        abi::PERF_COUNT_HW_CPU_CYCLES.into(),
    );
    cycles
        .sampled(crate::Rate::Frequency(99))
        .open(Place::ThisThread)
        .is_ok()
}
