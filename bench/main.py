"""Measure tracelua beside its peers. docs/benchmarks.md gives the method."""

import argparse
import os
import platform
import shutil
import sys
import tempfile

import languages
import memory
import per_hit
import real_work
import shapes
import start_up
from harness import FIXTURES, Bench, Wrong, run

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        per_hit.count,
        per_hit.upvalue,
        per_hit.endbr,
        per_hit.stacks,
        per_hit.walk,
        shapes.shapes,
        shapes.latency,
        shapes.steps,
        shapes.scaling,
        shapes.printing,
        memory.memleak,
        memory.pages,
        start_up.start,
        start_up.attach,
        start_up.family,
        start_up.large,
        real_work.python,
        real_work.redis,
        real_work.profile,
        languages.python_stacks,
        languages.python_profile,
        languages.completeness,
    )
}


def program(name):
    path = shutil.which(name)
    return path and os.path.abspath(path)


def parse_options():
    variable = os.environ.get
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; the default is all")
    parser.add_argument("--tracelua", type=os.path.abspath, default="target/release/tracelua")
    parser.add_argument("--bpftrace", type=program, default=variable("BPFTRACE", "bpftrace"))
    parser.add_argument("--perf", type=program, default=variable("PERF", "perf"))
    parser.add_argument(
        "--source",
        type=os.path.abspath,
        default=variable("BENCH_SOURCE", str(FIXTURES / "chain.c")),
        help="a C program that calls leaf() N times under 28 or more frames, and prints 'ns/hit COST'",
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the amount of work")
    options = parser.parse_args()
    for name in set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark named {name}")
    return options


def main():
    options = parse_options()
    bench, wrong = Bench(options), []
    print(f"Linux {platform.release()}, {platform.machine()}, {os.cpu_count()} processors")
    for tracer in filter(None, [options.tracelua, options.bpftrace, options.perf]):
        print(run(tracer, "--version").stdout.strip())
    print(f"medians of {options.rounds} rounds")

    with tempfile.TemporaryDirectory(prefix="tracelua-bench-") as folder:
        os.chdir(folder)
        for name in options.names or BENCHMARKS:
            print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
            try:
                BENCHMARKS[name](bench)
            except Wrong as fault:
                print(f"  NO RESULT: {fault}")
                wrong.append(name)
    print(f"\ntargets missed: {bench.missed}; benchmarks without a result: {len(wrong)}")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
