"""What memleak costs its target."""

from __future__ import annotations

from harness import FIXTURES, Bench, build, copy_library, run
from per_hit import microseconds
from real_work import private_libraries
from shapes import Contender

ROUNDS = 100_000


def memleak(bench: Bench) -> None:
    """what memleak makes a malloc and a free cost"""
    program = build("heap", FIXTURES / "heap.c")
    copy_library("libc.so", program)

    def contender(*options: str) -> Contender:
        def measure() -> tuple[float, ...]:
            command = bench.options.tracelua, "memleak", *options, "--", program, "churn", bench.scaled(ROUNDS)
            process = run(*command, env=private_libraries())
            process.find(r"^\s+12345$")
            return microseconds(process)

        return measure

    def traps() -> tuple[float, ...]:
        script = 'uretprobe("malloc", {inlined=false}, function() end) uprobe("free", {inlined=false}, function() end)'
        command = bench.tracelua(script, "-c", f"{program} churn {bench.scaled(ROUNDS)}")
        return microseconds(run(*command, env=private_libraries()))

    (floor,), (exits,), (trampoline,) = bench.in_turns(
        traps=traps,
        exits=contender(),
        trampoline=contender("--trampoline"),
    )
    bench.report("a malloc and a free", exits, "µs")
    bench.report("the same with --trampoline", trampoline, "µs")
    bench.report("the same with empty actions", floor, "µs")


def pages(bench: Bench) -> None:
    """how much longer memleak --pages makes a program take"""
    program = build("heap", FIXTURES / "heap.c")

    def contender(*command: object, finds: str = "") -> Contender:
        def measure() -> tuple[float, ...]:
            process = run(*command)
            process.find(finds)
            return (float(process.find(r"^ns/hit (\S+)")[1]),)

        return measure

    for label, command, finds in [
        ("mallocs and frees", [program, "churn", bench.scaled(300 * ROUNDS)], "touched and"),
        ("Python, which keeps what it parses", ["/usr/bin/python3", FIXTURES / "hoard.py"], r"^\s+\S*raw_decode "),
        ("nothing but page faults", [program, "grow", bench.scaled(ROUNDS)], r"^\s+grow\+"),
    ]:
        traced_command = bench.options.tracelua, "memleak", "--pages", "--", *command
        (alone,), (traced,) = bench.in_turns(alone=contender(*command), traced=contender(*traced_command, finds=finds))
        bench.report(label, 100 * (traced / alone - 1), "%", ("<", 5))
