//! What decides which x86-64 instructions are cheap and safe to probe.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::sync::LazyLock;
use std::thread;

use crate::memory_file;
use crate::sys::bpf;

/// The ten-byte no-op, and `ret`.
const LONG_NOP: [u8; 11] = [0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0, 0xc3];

/// Whether a process can have a shadow stack. Yes, if that cannot be told.
pub fn has_shadow_stacks() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        let lines = File::open("/proc/cpuinfo").map(|it| BufReader::new(it).lines());
        let mut lines = lines.into_iter().flatten().map_while(Result::ok);
        let flags = lines.find(|line| line.starts_with("flags"));
        flags.is_none_or(|it| it.contains("user_shstk"))
    });
    *ANSWER
}

/// Whether the kernel probes the ten-byte no-op without a trap. All others refuse to probe it.
pub fn has_trap_free_nop() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| probe_long_nop().is_some());
    *ANSWER
}

fn probe_long_nop() -> Option<()> {
    let file = memory_file::with(&LONG_NOP).ok()?;
    // The kernel looks at an instruction only where it is mapped.
    let _mapped = memory_file::Executable::map(&file).ok()?;
    let kind = |options: &mut libbpf_sys::bpf_prog_load_opts| {
        options.expected_attach_type = libbpf_sys::BPF_TRACE_UPROBE_MULTI
    };
    let program = bpf::load_empty(libbpf_sys::BPF_PROG_TYPE_KPROBE, kind).ok()?;
    let link =
        bpf::link_uprobes(program.as_fd(), &memory_file::path(&file), &[[0; 3]], false).ok()?;
    // Detaching is slow. Without a thread, dropping the closure does it here.
    let _ = thread::Builder::new().spawn(move || drop(link));
    Some(())
}
