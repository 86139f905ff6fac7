//! Which checks each guest runs under `make test`. Emulation is slow, so none repeats the host
//! without a reason.

use super::guest;

/// The guest for the checks that any guest could run, and no host.
const GENERAL_GUEST: &str = "6.12";

/// By the start of their names, the checks whose outcome may depend on what sets a guest apart.
fn repeated_in(guest: &str) -> &'static [&'static str] {
    match guest {
        // The oldest verifier, and none of the newer ways to attach.
        "6.1" => &[
            "actions/context/",
            "actions/loops/",
            "actions/memory/an_empty",
            "actions/memory/at_the",
            "actions/memory/untouched",
            "actions/placement/strings",
            "actions/property/",
            "attach/mechanisms/with_",
            "attach/neighbours/another_tool",
            "attach/running/family",
            "attach/running/main_thread_gone",
            "kernel/functions/best",
            "kernel/functions/kprobe",
            "kernel/functions/wildcard_says",
            "kernel/syscall_exits/",
            "kernel/syscalls/",
            "kernel/tracepoints/fields",
            "kernel/tracepoints/raw",
            "languages/python/",
            "probes/detours/entries",
            "probes/stray_breakpoints/copied/prog_copy",
            "probes/usdt/arguments/prog_plain",
            "returns/tail_calls/an_indirect_call_is_seen_where_it_lands_or_is_counted/prog_guarded",
            "returns/tail_calls/the_trampoline",
            "stacks/entry/auto_and_dwarf/prog_guarded",
            "stacks/kernel/",
            "store/lru/order",
            "store/maps/",
            "threads/go/ids/prog",
            "threads/native/running",
            "types/locals/in_the_kernel/optimised",
            "types/paths/",
            "variables/libraries/loaded",
            "variables/watchpoints/threads",
        ],
        // A verifier that follows every turn of a callback.
        "6.12" => &["store/lru/order"],
        // Other instructions, registers and frames.
        "arm64" => &[
            "actions/context/",
            "attach/refused/",
            "harness/",
            "kernel/functions/best",
            "kernel/syscall_exits/",
            "kernel/syscalls/",
            "languages/",
            "probes/overhead/",
            "probes/stray_breakpoints/",
            "probes/usdt/",
            "returns/",
            "stacks/",
            "threads/native/at_rest",
            "threads/native/running",
            "threads/go/ids/prog",
            "types/kernel/",
            "types/locals/in_the_kernel/optimised",
            "types/own_values/go/go_plain",
            "types/own_values/rust/rust_0",
            "variables/globals/typed",
        ],
        _ => &[],
    }
}

/// Only `make test` sets the variable. Every check runs somewhere under it.
pub fn leaves_out(name: &str, is_slow: bool, needs: &[String]) -> bool {
    let (Some(guest), Some(_)) = (guest(), std::env::var_os("TRACELUA_SHORT_GUESTS")) else {
        return false;
    };
    let is_reason = |need: &String| match need.as_str() {
        "guest" | "kprobes" => guest == GENERAL_GUEST,
        "aarch64" => true,
        need => need == guest,
    };
    let is_repeated = repeated_in(guest).iter().any(|it| name.starts_with(it));
    !needs.iter().any(is_reason) && (is_slow || !is_repeated)
}
