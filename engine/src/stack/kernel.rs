//! Names kernel stacks, and takes the tracer's own frames out of them.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use tracelua_probes::mappings::abi::{ORIGIN_KPROBE, ORIGIN_SAMPLE};

use super::trace::KernelTrace;
use super::{Facts, Frame};
use crate::notice::Notices;
use crate::symbols::kernel::KernelSymbols;
use crate::unwind::Ending;

/// The functions between a probed place and its program begin with these.
const TRACING: &[&str] = &[
    "bpf_prog_",
    "bpf_trampoline_",
    "bpf_trace_run",
    "bpf_get_stack",
    "__bpf_get_stack",
    "__bpf_trace_",
    "__traceiter_",
    "perf_trace_",
    "perf_syscall_",
    "perf_tp_event",
    "trace_call_bpf",
];
/// Return probes leave these anywhere in a stack.
const TRAMPOLINES: &[&str] = &[
    "arch_rethook_trampoline",
    "__kretprobe_trampoline",
    "kretprobe_trampoline",
    "return_to_handler",
    "bpf_trampoline_",
];
/// Where patched entries end: after `bti c`, `mov x9, lr` and a `bl`.
const AARCH64_ENTRY_SIZE: u64 = 12;
/// The size of a definition in `bpf/unwind_state.h`.
const MOST_FRAMES: usize = 256;

pub(super) struct KernelNamer {
    symbols: KernelSymbols,
    named: FxHashMap<(u64, bool), Frame>,
    depth: OnceLock<usize>,
}

fn starts_with_any(frame: &Frame, prefixes: &[&str]) -> bool {
    prefixes
        .iter()
        .any(|prefix| frame.name().starts_with(prefix))
}

impl KernelNamer {
    pub fn new(notices: Notices) -> Self {
        Self {
            symbols: KernelSymbols::running(notices),
            named: FxHashMap::default(),
            depth: OnceLock::new(),
        }
    }

    pub fn name(&self, address: u64) -> Option<String> {
        Some(self.symbols.find(address)?.name.to_string())
    }

    pub fn frames(&mut self, trace: &KernelTrace) -> (Vec<Frame>, Ending) {
        let starts_at_registers = matches!(trace.origin, ORIGIN_SAMPLE | ORIGIN_KPROBE);
        let addresses = trace.addresses.iter().enumerate();
        let mut frames: Vec<_> = addresses
            .map(|(depth, &address)| self.frame(address, depth == 0 && starts_at_registers))
            .collect();
        if trace.origin != ORIGIN_SAMPLE {
            let is_tracing =
                |frame: &Frame| frame.module() == "bpf" || starts_with_any(frame, TRACING);
            // Programs have no names where `net.core.bpf_jit_kallsyms` is off.
            let top = frames
                .iter()
                .take_while(|it| is_tracing(it) || it.name().contains('+'));
            let own = top.enumerate().filter(|(_, it)| is_tracing(it)).last();
            frames.drain(..own.map_or(0, |(depth, _)| depth + 1));
        }
        // At a function's entry its caller is not yet in the chain of frame pointers.
        if trace.link_register != 0
            && frames
                .first()
                .is_some_and(|top| top.offset() <= AARCH64_ENTRY_SIZE)
            && trace.addresses.get(1) != Some(&trace.link_register)
        {
            frames.insert(1, self.frame(trace.link_register, false));
        }
        frames.retain(|frame| !starts_with_any(frame, TRAMPOLINES));
        match trace.addresses.len() < *self.depth.get_or_init(most_frames) {
            true => (frames, Ending::Complete),
            false => (frames, Ending::KernelLimit),
        }
    }

    fn frame(&mut self, address: u64, interrupted: bool) -> Frame {
        let make = || {
            let past = u64::from(!interrupted);
            let symbol = self.symbols.find(address.wrapping_sub(past));
            let symbol = symbol.as_ref();
            Frame::from(Facts {
                name: symbol
                    .map_or_else(|| format!("kernel+{address:#x}"), |it| it.name.to_string()),
                offset: symbol.map(|it| it.offset + past),
                address,
                module: symbol
                    .and_then(|it| it.module.clone())
                    .unwrap_or("kernel".into()),
                ..Facts::default()
            })
        };
        self.named
            .entry((address, interrupted))
            .or_insert_with(make)
            .clone()
    }
}

fn most_frames() -> usize {
    let setting = std::fs::read_to_string("/proc/sys/kernel/perf_event_max_stack");
    let setting = setting.ok().and_then(|text| text.trim().parse().ok());
    setting.unwrap_or(127).min(MOST_FRAMES)
}
