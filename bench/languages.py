"""Stacks with Python and Java frames: what they cost, and how many are complete."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from harness import FIXTURES, Bench, Process, build, require, run
from per_hit import HITS, microseconds
from real_work import PROFILE_SECONDS, REPORT, processor_seconds, tracelua_result, work_when_told

PYTHON = os.environ.get("PYTHON", "/usr/bin/python3")
PY_SPY = FIXTURES.parent.parent / "tools" / "python-tool", "py-spy"
DEPTH = 30
JAVA_CLASSES = 150
JAVA_METHOD = """
    Map<String, List<Integer>> lengths{0}(List<String> words) {{
        return words.stream().filter(word -> word.length() > {0})
            .collect(Collectors.groupingBy(word -> word + "s", Collectors.mapping(String::length, Collectors.toList())));
    }}
"""

Figures = tuple[float, ...]

COUNT = """
local calls = count{quiet=true}
uprobe("PLACE", function() calls:add(STACK) end)
on_end(function()
  local hits = 0
  for _, row in ipairs(calls:rows()) do
    local frames = 0
    for _, frame in ipairs(row.keys[1]) do frames = frames + (frame.kind == "KIND" and 1 or 0) end
    if row.keys[1].complete and frames >= DEPTH then hits = hits + row.value end
  end
  print("result", hits)
end)
"""
SAMPLE = """
local by_stack = count{quiet=true}
local probe = sampler(HZ, function() by_stack:add(ustack(), kstack()) end)
"""


def python_stacks(bench: Bench) -> None:
    """a count by a stack of 30 Python frames, per hit"""
    hits = bench.scaled(HITS)
    native = build("chain", FIXTURES / "chain.c", "-fomit-frame-pointer")
    # The kernel emulates the first instruction of both probed functions.
    caller = build("caller.so", FIXTURES / "getppid.c", "-shared", "-fPIC", "-fno-omit-frame-pointer")
    env = {"LD_PRELOAD": str(Path(caller).resolve())}

    def counting(place: str, stack: str, kind: str, *command: object) -> Callable[[], Figures]:
        script = COUNT.replace("PLACE", place).replace("STACK", stack).replace("KIND", kind)

        def measure() -> Figures:
            process = run(*bench.tracelua(script.replace("DEPTH", str(DEPTH)), "--", *command, hits), env=env)
            require(int(process.find(r"^result\s(\d+)")[1]) == hits, f"not all {hits} hits had the whole stack")
            return microseconds(process)

        return measure

    in_python = PYTHON, FIXTURES / "calls.py"
    (in_c,), (whole,), (only,) = bench.in_turns(
        native=counting("leaf", "ustack()", "native", native),
        whole=counting(f"{caller}:getppid", "ustack()", "python", *in_python),
        only=counting(f"{caller}:getppid", 'ustack{only="python"}', "python", *in_python),
    )
    bench.report("native frames", in_c, "µs")
    bench.report("Python frames among native ones", whole, "µs")
    bench.report("Python frames only", only, "µs")
    bench.report("ratio", whole / in_c, target=("<=", 3))


def python_profile(bench: Bench) -> None:
    """a profile of Python at 99 Hz, beside py-spy record --native"""
    seconds = bench.scaled(PROFILE_SECONDS)
    command = PYTHON, FIXTURES / "spin.py", seconds
    run(*PY_SPY, "--version")

    def observe(target: Process, tracer: Process) -> Figures:
        used, start = processor_seconds(tracer.pid), time.monotonic()
        interrupted = work_when_told(target)
        return interrupted, (processor_seconds(tracer.pid) - used) / (time.monotonic() - start)

    def untraced() -> Figures:
        with Process(*command) as target:
            return (work_when_told(target),)

    def tracelua() -> Figures:
        with Process(*command) as target:
            target.wait_for("^waiting")
            with Process(*bench.tracelua(SAMPLE.replace("HZ", "99") + REPORT, "-p", target.pid)) as tracer:
                tracer.wait_for("^ready")
                figures = observe(target, tracer)
                samples, complete, _ = tracelua_result(tracer)
        require(samples > 85 * seconds and complete > 99, f"{samples} samples, {complete}% complete")
        return *figures, tracer.usage.ru_utime + tracer.usage.ru_stime

    def py_spy() -> Figures:
        with Process(*command) as target:
            target.wait_for("^waiting")
            record = "record", "--native", "--rate", 99, "--format", "raw", "--output", "spy.folded"
            with Process(*PY_SPY, *record, "--pid", target.pid) as tracer:
                tracer.wait_for("Sampling process")
                figures = observe(target, tracer)
                samples = int(tracer.interrupt().find(r"Samples: (\d+)")[1])
        require(samples > 85 * seconds, f"py-spy took {samples} samples")
        return *figures, tracer.usage.ru_utime + tracer.usage.ru_stime

    (alone,), ours, theirs = bench.in_turns(untraced=untraced, tracelua=tracelua, py_spy=py_spy)
    bench.report("more time that the target is interrupted, tracelua", 100 * (ours[0] - alone), "%", ("<", 1))
    bench.report("the same, py-spy", 100 * (theirs[0] - alone), "%")
    bench.report("the tracer's share of a core, tracelua", 100 * ours[1], "%")
    bench.report("the same, py-spy", 100 * theirs[1], "%")
    bench.report("ratio", ours[1] / theirs[1], target=("<", 1))
    bench.report("ratio of all their processor time, with start-up", ours[2] / theirs[2])


def completeness(bench: Bench) -> None:
    """complete stacks at 499 Hz, in a Python web server and in javac"""
    sources = [Path(f"Words{number}.java") for number in range(bench.scaled(JAVA_CLASSES))]
    methods = "".join(JAVA_METHOD.format(number) for number in range(8))
    for source in sources:
        source.write_text(f"import java.util.*;\nimport java.util.stream.*;\nclass {source.stem} {{{methods}}}\n")

    def sampling(*command: object) -> Callable[[], Figures]:
        def measure() -> Figures:
            tracer = run(*bench.tracelua(SAMPLE.replace("HZ", "499") + REPORT, "--", *command))
            total, complete = map(int, tracer.find(r"^result\s(\d+)\s(\d+)").groups())
            return (100 * complete / total,)

        return measure

    (in_python,), (in_java,) = bench.in_turns(
        python=sampling(PYTHON, FIXTURES / "web.py", bench.scaled(PROFILE_SECONDS)),
        java=sampling(os.environ.get("JAVAC", "javac"), "-d", "classes", *sources),
    )
    bench.report("http.server and its clients", in_python, "%", (">=", 99.5))
    bench.report("javac", in_java, "%", (">=", 99))
