//! Names kernel stacks, and takes the tracer's own frames out of them.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use tracelua_probes::abi::{ORIGIN_KPROBE, ORIGIN_SAMPLE, SEGMENT_FRAMES};

use super::trace::KernelTrace;
use super::{Facts, Frame};
use crate::kallsyms::RunningSymbols;
use crate::language::FrameKind;
use crate::notice::Notices;
use crate::symbols::kernel::is_generated_code;
use crate::unwind::WalkEnd;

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
/// Where the longest patched entry ends: after aarch64's `bti c`, `mov x9, lr` and `bl`.
const PATCHED_ENTRY_SIZE: u64 = 12;
const MOST_CACHED: usize = 1 << 16;

pub(super) struct KernelNamer {
    symbols: RunningSymbols,
    named: FxHashMap<(u64, bool), Frame>,
    depth: OnceLock<usize>,
}

fn starts_with_any(frame: &Frame, prefixes: &[&str]) -> bool {
    prefixes
        .iter()
        .any(|prefix| frame.name().starts_with(prefix))
}

/// A program or a trampoline has no name once it is unloaded, or without `net.core.bpf_jit_kallsyms`.
fn is_unnamed(frame: &Frame) -> bool {
    frame.name().starts_with("kernel+")
}

/// Once a program or a trampoline is unloaded, another tracer's may take its address and name it.
fn is_generated(frame: &Frame) -> bool {
    is_generated_code(frame.module())
}

/// A stack that does not start at the event's registers starts in the tracer's program.
fn drop_own_top(frames: &mut Vec<Frame>, starts_at_registers: bool) {
    let is_tracing = |frame: &Frame| is_generated(frame) || starts_with_any(frame, TRACING);
    let Some(first_real) = (frames.iter()).position(|it| !is_tracing(it) && !is_unnamed(it)) else {
        return;
    };
    let own = match starts_at_registers {
        true => frames[..first_real].iter().rposition(is_tracing),
        false => first_real.checked_sub(1),
    };
    frames.drain(..own.map_or(0, |depth| depth + 1));
}

/// An fexit trampoline is called from its function's entry and calls the rest, which would show
/// the function twice.
fn drop_trampolines(frames: &mut Vec<Frame>) {
    let mut depth = 0;
    while let Some([body, between, entry]) = frames.get(depth..depth + 3) {
        if (starts_with_any(between, TRAMPOLINES) || is_unnamed(between) || is_generated(between))
            && !is_unnamed(entry)
            && entry.name() == body.name()
            && entry.offset() <= PATCHED_ENTRY_SIZE
        {
            frames.drain(depth + 1..depth + 3);
        }
        depth += 1;
    }
    frames.retain(|frame| !starts_with_any(frame, TRAMPOLINES));
}

impl KernelNamer {
    pub fn new(notices: Notices) -> Self {
        Self {
            symbols: RunningSymbols::new(notices),
            named: FxHashMap::default(),
            depth: OnceLock::new(),
        }
    }

    pub fn name(&self, address: u64) -> Option<String> {
        Some(self.symbols.find(address)?.name.to_string())
    }

    /// Modules and BPF programs come and go, so even the kernel has ever new addresses.
    pub fn sweep(&mut self) {
        if self.named.len() > MOST_CACHED {
            self.named.retain(|_, frame| frame.is_shared());
        }
    }

    pub fn frames(&mut self, trace: &KernelTrace) -> (Vec<Frame>, WalkEnd) {
        let starts_at_registers = matches!(trace.origin, ORIGIN_SAMPLE | ORIGIN_KPROBE);
        let addresses = trace.addresses.iter().enumerate();
        let mut frames: Vec<_> = addresses
            .map(|(depth, &address)| self.frame(address, depth == 0 && starts_at_registers))
            .collect();
        // aarch64 gives a tracepoint's place twice: as the start, and as the first return address.
        if !starts_at_registers && matches!(trace.addresses[..], [a, b, ..] if a == b) {
            frames.remove(0);
        }
        if trace.origin != ORIGIN_SAMPLE {
            drop_own_top(&mut frames, starts_at_registers);
        }
        let mut hidden_caller = None;
        // At a function's entry its caller is not yet in the chain of frame pointers.
        if trace.link_register != 0
            && frames
                .first()
                .is_some_and(|top| top.offset() <= PATCHED_ENTRY_SIZE)
            && trace.addresses.get(1) != Some(&trace.link_register)
        {
            // A trampoline whose caller is unknown stays, to show that a frame is hidden.
            let exactly = self.frame(trace.link_register, true);
            match exactly.offset() == 0 && starts_with_any(&exactly, TRAMPOLINES) {
                true => hidden_caller = Some(exactly),
                false => frames.insert(1, self.frame(trace.link_register, false)),
            }
        }
        drop_trampolines(&mut frames);
        if let Some(trampoline) = hidden_caller {
            frames.insert(frames.len().min(1), trampoline);
        }
        match trace.addresses.len() < *self.depth.get_or_init(most_frames) {
            true => (frames, WalkEnd::Complete),
            false => (frames, WalkEnd::KernelLimit),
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
                kind: FrameKind::Kernel,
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
    setting.unwrap_or(127).min(SEGMENT_FRAMES)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frames are written as `module:name@offset`.
    fn after(edit: impl FnOnce(&mut Vec<Frame>), stack: &str) -> String {
        let frame = |text: &str| {
            let (module, text) = text.split_once(':').unwrap_or(("kernel", text));
            let (name, offset) = text.split_once('@').unwrap_or((text, "99"));
            Frame::from(Facts {
                name: name.into(),
                offset: offset.parse().ok(),
                module: module.into(),
                ..Facts::default()
            })
        };
        let mut frames = stack.split(' ').map(frame).collect();
        edit(&mut frames);
        frames.iter().map(Frame::name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_tracers_frames_go_even_without_names() {
        let in_program = |stack| after(|frames| drop_own_top(frames, false), stack);
        assert_eq!(in_program("bpf_prog_1 kernel+0x1 f g"), "f g");
        assert_eq!(in_program("__builtin__ftrace:ftrace_trampoline f"), "f");
        assert_eq!(in_program("kernel+0x1 kernel+0x2"), "kernel+0x1 kernel+0x2");
        let at_registers = |stack| after(|frames| drop_own_top(frames, true), stack);
        assert_eq!(at_registers("kernel+0x1 g"), "kernel+0x1 g");
    }

    #[test]
    fn a_function_whose_return_is_probed_shows_once() {
        let cleaned = |stack| after(drop_trampolines, stack);
        assert_eq!(cleaned("f g bpf_trampoline_1 g@5 h"), "f g h");
        assert_eq!(cleaned("f g kernel+0x1 g@9 h"), "f g h");
        assert_eq!(cleaned("g __builtin__ftrace:ftrace_trampoline g@5"), "g");
        assert_eq!(cleaned("g kretprobe_trampoline g h"), "g g h");
    }
}
