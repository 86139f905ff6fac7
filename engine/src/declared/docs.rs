//! The names that declare probes, with their documentation.

use super::{Probing, declare, definitions, watchpoint};
use crate::builtins::{Builtin, Call};
use crate::doc::{Doc, Topic};

const fn entry(
    name: &'static str,
    call: Option<Call<Probing>>,
    signature: &'static str,
    text: &'static str,
) -> Builtin<Probing> {
    Builtin {
        doc: Doc {
            topic: Topic::Probes,
            name,
            signature,
            text,
        },
        call,
        compile: None,
    }
}

const WITH_SPEC: &str = "fun(spec: string|table, options?: ProbeOptions, action: function): Probe";

pub(crate) const BUILTINS: &[Builtin<Probing>] = &[
    entry(
        "uprobe",
        Some(declare::uprobe),
        WITH_SPEC,
        "Runs the action at every entry to a function of a program or library, with the function's \
         arguments. A spec is `\"libc:usleep\"`, `\"./app:ns::f\"`, `\"./app:f+12\"`, \
         `\"./app:0x1139\"`, `\"./app:main.c:40\"`, or `\"f\"` in the target. It may hold `*`, and \
         may be a list. `{file=, symbol=, offset=}` and `{file=, source=, line=}` are never ambiguous.",
    ),
    entry(
        "uretprobe",
        Some(declare::uretprobe),
        WITH_SPEC,
        "Runs the action when a function returns, with its result and then its arguments as they \
         were at entry. Specs are as for `uprobe`.",
    ),
    entry(
        "usdt",
        Some(declare::usdt),
        WITH_SPEC,
        "Runs the action at a static probe, `\"./app:provider:name\"`, with its arguments.",
    ),
    entry(
        "kprobe",
        Some(declare::kprobe),
        WITH_SPEC,
        "Runs the action at every entry to a kernel function, such as `\"vfs_read\"` or \
         `\"tcp_*\"`, with its arguments.",
    ),
    entry(
        "kretprobe",
        Some(declare::kretprobe),
        WITH_SPEC,
        "Runs the action when a kernel function returns, with its result and then its arguments as \
         they were at entry.",
    ),
    entry(
        "tracepoint",
        Some(declare::tracepoint),
        WITH_SPEC,
        "Runs the action at a kernel tracepoint, such as `\"sched:sched_switch\"`, with its fields \
         in order. `\"syscalls:sys_enter_openat\"` gives a system call's arguments, \
         `\"syscalls:sys_exit_openat\"` its result and then those arguments, and \
         `\"raw:sched_switch\"` the tracepoint's own, typed arguments.",
    ),
    entry(
        "sampler",
        Some(declare::sampler),
        "fun(spec: integer|table, options?: ProbeOptions, action: function): Probe",
        "Runs the action this many times for each second of CPU time, or as \
         `{event=\"page-faults\", period=100}` or `{event=\"cycles\", hz=99}` says. At a fault, the \
         action gets the address. \
         `{guest=\"gdb.sock\", symbols=\"kernel.elf\", hz=49}` samples a virtual machine from outside.",
    ),
    entry(
        "watchpoint",
        Some(watchpoint::watchpoint),
        "fun(place: string|integer|userdata, options?: table, action: function): Probe",
        "Runs the action after each write to a variable, such as `\"settings.level\"`, or to an \
         address, with the value and the address. Its options are `where`, `pid` and `optional`, \
         `size` (1, 2, 4 or 8 bytes), and `on=\"access\"` for reads too. A thread can have four.",
    ),
    entry(
        "interval",
        Some(declare::interval),
        "fun(seconds: number, action: function): Probe",
        "Runs the action in Lua once each period, after the events that came before. Ticks that \
         are missed are skipped.",
    ),
    entry(
        "on_start",
        Some(declare::on_start),
        "fun(action: function): Probe",
        "Runs the action once every probe is attached, and before a command starts.",
    ),
    entry(
        "on_end",
        Some(declare::on_end),
        "fun(action: function): Probe",
        "Runs the action once every event is delivered, and before results print.",
    ),
    Builtin {
        compile: Some(super::detach::compile_list),
        ..entry(
            "probes",
            Some(declare::probes),
            "fun(): Probe[]",
            "The probes that are attached, oldest first.",
        )
    },
    entry(
        "target",
        Some(declare::target),
        "fun(): integer?",
        "The pid of the target's first process, if there is a target. For a cgroup or a container, \
         that is its oldest process at the start, or 0 if it had none.",
    ),
    entry(
        "definitions",
        Some(definitions::definitions),
        "fun(symbols: string[], options?: {file?: string, pid?: integer}): table[]",
        "Which of these functions the target has, and where: a list of specs, `{file=, symbol=}`. \
         The names are exact, and mangled. It searches the target's programs and the exports of its \
         libraries, and leaves out a function that the loader replaces with an earlier file's. \
         `file` searches all of that file instead, and `pid` another process.",
    ),
    entry(
        "Probe:detach",
        None,
        "fun()",
        "Detaches the probe. In an action, the hit that calls it is the probe's last. Earlier \
         events are still delivered.",
    ),
    entry(
        "Probe:replace",
        None,
        "fun(action: function): Probe",
        "Gives the probe another action, and starts its counts again. Each hit runs the old action \
         or the new one.",
    ),
    entry(
        "Probe:stats",
        None,
        "fun(): ProbeStats",
        "The probe's counts so far, and where its action runs.",
    ),
    entry(
        "Probe:cost",
        None,
        "fun(): ProbeCost",
        "Estimates what the probe has cost the target so far, with the kernel's traps. The first \
         call takes some tens of milliseconds to measure those.",
    ),
    entry(
        "ProbeCost.total",
        None,
        "integer",
        "Nanoseconds of CPU time, at all of its sites.",
    ),
    entry(
        "ProbeCost.in_duration",
        None,
        "integer",
        "How many nanoseconds of a return probe's `elapsed()` are the probe's own, on average. For \
         any other probe, the cost of one hit.",
    ),
    entry(
        "ProbeStats.hits",
        None,
        "integer",
        "How often the probe fired.",
    ),
    entry(
        "ProbeStats.sent",
        None,
        "integer",
        "The events that reached Lua.",
    ),
    entry(
        "ProbeStats.lost",
        None,
        "integer",
        "The hits whose action did not run to its end.",
    ),
    entry(
        "ProbeStats.errors",
        None,
        "integer",
        "The errors that the action raised.",
    ),
    entry(
        "ProbeStats.where",
        None,
        "\"kernel\"|\"split\"|\"lua\"",
        "Where the action runs. `\"split\"` means that some of its paths finish in the kernel.",
    ),
    entry(
        "ProbeOptions.where",
        None,
        "\"kernel\"|\"lua\"|nil",
        "`\"lua\"` sends every hit to Lua. `\"kernel\"` makes it an error if any path needs Lua.",
    ),
    entry(
        "ProbeOptions.pid",
        None,
        "integer?",
        "Fires for the threads of this process alone.",
    ),
    entry(
        "ProbeOptions.all",
        None,
        "boolean?",
        "Fires for the whole system even if there is a target.",
    ),
    entry(
        "ProbeOptions.optional",
        None,
        "boolean?",
        "Passes over each spec that matches nothing. A malformed spec is still an error.",
    ),
    entry(
        "ProbeOptions.types",
        None,
        "string?",
        "The function's C type, such as `\"int(char*, long)\"`, where there is no debug info.",
    ),
    entry(
        "ProbeOptions.inlined",
        None,
        "boolean?",
        "`false` skips a user function's inlined copies.",
    ),
    entry(
        "ProbeOptions.trampoline",
        None,
        "boolean?",
        "Makes a `uretprobe` use the kernel's trampoline. That is cheaper, but can crash a program \
         that throws through the function or switches stacks in it.",
    ),
];
