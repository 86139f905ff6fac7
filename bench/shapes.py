"""What a hit costs on each shape of function, with each way of timing a call, and on every CPU at once."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path
from typing import Callable

from harness import FIXTURES, Bench, bpftrace_total, build, copy_library, require, run
from per_hit import HITS, REPORT, count_script, microseconds, with_frame_pointers

Contender = Callable[[], tuple[float, ...]]

LATENCY = """
local times = hist{quiet=true}
local probe = uretprobe("SPEC", {trampoline=TRAMPOLINE}, function() times:add(elapsed()) end)
local function right() return times:get().count end
"""
THEIR_LATENCY = """
uprobe:PLACE { @start[tid] = nsecs; }
uretprobe:PLACE /@start[tid]/ { @times = hist(nsecs - @start[tid]); $_ = delete(@start, tid); }
"""
BY_ONE_KEY = """
local calls = count{quiet=true}
local probe = uprobe("pushes", function() calls:add(7) end)
local function right() return calls:get(7) end
"""


def shapes_program() -> str:
    return build("shapes", FIXTURES / "shapes.c", "-pthread")


def ours(bench: Bench, script: str, command: str, hits: int, env: dict[str, str] | None = None) -> Contender:
    def measure() -> tuple[float, ...]:
        process = run(*bench.tracelua(script + REPORT, "-c", command), env=env)
        result = process.find(r"^result\s(.*)")[1].split()
        require(result == [str(hits), "0", "kernel"], f"of {hits} hits: right, lost, where = {result}")
        return microseconds(process)

    return measure


def theirs(bench: Bench, script: str, command: str, hits: int) -> Contender:
    def measure() -> tuple[float, ...]:
        process = run(*bench.bpftrace(script, "-c", command))
        in_buckets = sum(map(int, re.findall(r'"max": \d+, "count": (\d+)', process.stdout)))
        require((in_buckets or bpftrace_total(process)) == hits, f"bpftrace did not count {hits} hits")
        return microseconds(process)

    return measure


def compare(bench: Bench, label: str, us: Contender, them: Contender, bound: float | None) -> None:
    (cost,), (their_cost,) = bench.in_turns(tracelua=us, bpftrace=them)
    target = ("<=", bound) if bound else None
    bench.report(f"{label}: {cost:.2f} / {their_cost:.2f} µs", cost / their_cost, target=target)


def shapes(bench: Bench) -> None:
    """a count on each shape of function, per hit, as a ratio to bpftrace"""
    program, hits = shapes_program(), bench.scaled(HITS)
    for label, function, kind, spec, bound in [
        ("starts with sub $n, %rsp", "reserves", "uprobe", "reserves", 0.4),
        ("starts with the ten-byte no-op", "long_nop", "uprobe", "long_nop", 1.05),
        ("a USDT", "marked", "usdt", "shapes:plain", 1.05),
        ("a USDT with the ten-byte no-op", "marked_with_long_nop", "usdt", "shapes:long_nop", 1.05),
    ]:
        command = f"{program} {function} {hits}"
        us = ours(bench, count_script(kind, spec), command, hits)
        compare(bench, label, us, theirs(bench, f"{kind}:{program}:{spec} {{ @ = count(); }}", command, hits), bound)


def latency(bench: Bench) -> None:
    """a histogram of latency, per call, as a ratio to bpftrace's uprobe, map and uretprobe"""
    anywhere, known, hits = shapes_program(), with_frame_pointers(bench), bench.scaled(HITS)
    for label, program, function, arguments, trampoline, bound in [
        ("callers unknown", anywhere, "pushes", f"pushes {hits}", "false", 2.3),
        ("callers known", known, "leaf", f"{hits}", "false", 1.2),
        ("with trampoline=true", anywhere, "pushes", f"pushes {hits}", "true", 1.0),
    ]:
        command = f"{program} {arguments}"
        us = ours(bench, LATENCY.replace("SPEC", function).replace("TRAMPOLINE", trampoline), command, hits)
        them = theirs(bench, THEIR_LATENCY.replace("PLACE", f"{program}:{function}"), command, hits)
        compare(bench, label, us, them, bound)
    command, place = f"{anywhere} pushes {hits}", f"{anywhere}:pushes"
    exit_at = run("objdump", "--disassemble=pushes", anywhere).find(r"^ +(\w+):.*\sret")[1]
    traps = f"uprobe:{place} {{ }} uprobe:{anywhere}:0x{exit_at} {{ @ = count(); }}"
    them = theirs(bench, THEIR_LATENCY.replace("PLACE", place), command, hits)
    compare(bench, "the floor: bpftrace on an entry and a ret", theirs(bench, traps, command, hits), them, None)


def steps(bench: Bench) -> None:
    """the share of exported functions on which a count needs no single step"""
    python = shutil.copy("/usr/bin/python3", Path("python3").resolve())
    for file, bound in (copy_library("libc.so", python), 70), (python, 85):
        names = set(re.findall(r" [TW] ([^@\s]+)", run("nm", "-D", "--defined-only", file).stdout))
        specs = ",".join(f'"{name}"' for name in sorted(names))
        script = f"""
        local specs, calls = {{{specs}}}, count()
        for i, name in ipairs(specs) do specs[i] = {{file = "{file}", symbol = name}} end
        uprobe(specs, {{inlined = false, optional = true}}, function() calls:add() end)
        """
        explained = run(*bench.tracelua(script, "--explain"))
        sites, stepped = map(int, explained.find(r"breakpoints: (\d+), .* single-steps (\d+)").groups())
        bench.report(f"{Path(file).name}, of {sites}", 100 - 100 * stepped / sites, "%", (">=", bound))


def scaling(bench: Bench) -> None:
    """a count under one key, per hit, from one thread and from one on every CPU, as a ratio to bpftrace"""
    program, hits = shapes_program(), bench.scaled(HITS)
    for threads in 1, len(os.sched_getaffinity(0)):
        command, total = f"{program} pushes {hits} {threads}", hits * threads
        them = theirs(bench, f"uprobe:{program}:pushes {{ @[7] = count(); }}", command, total)
        compare(bench, f"threads: {threads}", ours(bench, BY_ONE_KEY, command, total), them, None)
        unconfined = ours(bench, BY_ONE_KEY, command, total, {"TRACELUA_ATTACH": "uprobe_multi"})
        compare(bench, "the same, not kept to the target", unconfined, them, None)


def printing(bench: Bench) -> None:
    """the events a second that reach a printf, from one thread at full speed"""
    program, hits = shapes_program(), bench.scaled(20 * HITS)
    target = "-o", "printed", "-c", f"{program} pushes {hits}"
    require(bench.options.bpftrace, "no bpftrace: put it in PATH, or set BPFTRACE")

    def contender(tracer: str, script: str) -> Contender:
        def measure() -> tuple[float, ...]:
            (each,) = microseconds(run(tracer, "-e", script, *target))
            printed = Path("printed").read_bytes().count(b"hit ")
            os.remove("printed")
            return printed / hits / each, 100 - 100 * printed / hits

        return measure

    figures = bench.in_turns(
        tracelua=contender(bench.options.tracelua, r'uprobe("pushes", function(n) printf("hit %d\n", n) end)'),
        bpftrace=contender(bench.options.bpftrace, rf'uprobe:{program}:pushes {{ printf("hit %d\n", arg0); }}'),
    )
    for name, (millions, lost) in zip(["tracelua", "bpftrace"], figures):
        bench.report(f"{name}, which lost {lost:.1f} %", millions, "M/s")
