"""What memleak costs its target."""

from __future__ import annotations

from harness import FIXTURES, Bench, build, copy_library, run
from per_hit import microseconds
from real_work import private_libraries
from shapes import Contender

ROUNDS = 100_000


def memleak(bench: Bench) -> None:
    """what memleak costs: a malloc and a free, and growth by a page"""
    program = build("heap", FIXTURES / "heap.c")
    copy_library("libc.so", program)

    def contender(work: str, rounds: int, *options: str, finds: str | None = None) -> Contender:
        def measure() -> tuple[float, ...]:
            tracer = [bench.options.tracelua, "memleak", *options, "--"] if finds else []
            process = run(*tracer, program, work, bench.scaled(rounds), env=private_libraries())
            process.find(finds or "")
            return (float(process.find(r"^ns/hit (\S+)")[1]) / 1000,)

        return measure

    def traps() -> tuple[float, ...]:
        script = 'uretprobe("malloc", {inlined=false}, function() end) uprobe("free", {inlined=false}, function() end)'
        command = bench.tracelua(script, "-c", f"{program} churn {bench.scaled(ROUNDS)}")
        return microseconds(run(*command, env=private_libraries()))

    (floor,), (exits,), (trampoline,) = bench.in_turns(
        traps=traps,
        exits=contender("churn", ROUNDS, finds=r"\b12345\b"),
        trampoline=contender("churn", ROUNDS, "--trampoline", finds=r"\b12345\b"),
    )
    bench.report("a malloc and a free", exits, "µs")
    bench.report("the same with --trampoline", trampoline, "µs")
    bench.report("the same with empty actions", floor, "µs")
    for label, work, rounds, finds in [
        ("mallocs and frees", "churn", 300 * ROUNDS, "touched and"),
        ("nothing but page faults", "grow", ROUNDS, r"^\s+grow\+"),
    ]:
        (alone,), (traced,) = bench.in_turns(
            alone=contender(work, rounds), traced=contender(work, rounds, "--pages", finds=finds)
        )
        bench.report(f"--pages, on {label}", 100 * (traced / alone - 1), "%", ("<", 5))
