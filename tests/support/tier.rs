//! Which checks run under `make test`. Emulation is slow, so no guest repeats the host without a
//! reason.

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
            "attach/mechanisms/with_a_target",
            "attach/running/family",
            "kernel/functions/kprobe",
            "kernel/syscall_exits/",
            "kernel/syscalls/a",
            "kernel/tracepoints/fields",
            "kernel/tracepoints/raw",
            "languages/python/",
            "probes/detours/entries",
            "probes/stray_breakpoints/copied/prog_copy",
            "probes/usdt/arguments/prog_plain",
            "returns/tail_calls/an_indirect_call_is_seen_where_it_lands_or_is_counted/prog_guarded",
            "returns/tail_calls/the_trampoline",
            "stacks/entry/auto_and_dwarf/prog_guarded",
            "stacks/kernel/kprobe",
            "store/busy_key/",
            "store/lru/order",
            "store/maps/",
            "threads/go/ids/prog",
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
            "kernel/syscall_exits/",
            "kernel/syscalls/arguments",
            "languages/python/",
            "probes/stray_breakpoints/copied/prog_copy",
            "probes/usdt/arguments/prog_plain",
            "returns/fork/",
            "returns/tail_calls/each_with",
            "returns/unwinding/exceptions",
            "stacks/entry/auto_and_dwarf",
            "stacks/go_runtime/system_stack",
            "stacks/kernel/context_switch",
            "stacks/lazy_binding/",
            "stacks/shapes/signalled",
            "threads/native/at_rest",
            "threads/go/ids/prog",
            "types/kernel/current_task",
            "types/locals/in_the_kernel/optimised",
            "types/paths/",
        ],
        _ => &[],
    }
}

/// By the start of their names, the checks that take too long for `make test` to run at all.
const LONGEST: &[&str] = &[
    "actions/property/in_the_kernel_with_exit",
    "attach/churn/samples",
    "attach/containers/a_watchpoint",
    "attach/containers/names_outlive",
    "attach/killed/at_any_moment",
    "attach/killed/the_next_run_sweeps/one_event",
    "attach/neighbours/an_old_kernel_names",
    "attach/slow_fork/samples",
    "cli/limits/aggregations_in_the_kernel",
    "kernel/functions/fentry",
    "languages/python/tools",
    "names/kernel/modules_and_bpf_programs",
    "stacks/hazards/no_event_for_each_thread",
    "store/scale/a_million_keys",
    "store/scale/bins_are_not_keys",
    "tools/functions/kernel_functions",
    "tools/profile/the_whole_system",
    "tools/system/packets_memory_disks_and_wakers/cgroup",
];

/// Only `make test` sets the variable.
pub fn leaves_out(name: &str, is_slow: bool, needs: &[String]) -> bool {
    if std::env::var_os("TRACELUA_SHORT_GUESTS").is_none() {
        return false;
    }
    if LONGEST.iter().any(|it| name.starts_with(it)) {
        return true;
    }
    let Some(guest) = guest() else {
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
