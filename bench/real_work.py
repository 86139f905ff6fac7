"""Tracers on running programs. Each workload is ready before a tracer attaches, and times itself."""

import contextlib
import os
import shutil
import time
from pathlib import Path

from harness import FIXTURES, Process, bpftrace_total, build, copy_library, require, run

PYTHON_ROUNDS = 400
REDIS_REQUESTS = 20_000
PROFILE_SECONDS = 5

# Ends a script that has `probe`, and an aggregation `by_stack` whose first key is a user stack.
REPORT = """
on_start(function() print("ready") io.flush() end)
on_end(function()
  local all, complete = 0, 0
  for _, row in ipairs(by_stack:rows()) do
    all = all + row.value
    if row.keys[1].complete then complete = complete + row.value end
  end
  print("result", all, complete, probe:stats().hits, probe:stats().lost)
end)
"""


def tracelua_result(tracer):
    """The aggregation's total, the percentage of it under complete stacks, and the hits."""
    total, complete, hits, lost = map(int, tracer.interrupt().find(r"^result\s(.*)")[1].split())
    require(total > 0 and lost == 0, f"a total of {total}, and {lost} of {hits} hits lost")
    return total, 100 * complete / total, hits


def private_libraries():
    return {"LD_LIBRARY_PATH": str(Path("lib").resolve())}


def work_when_told(process):
    process.send()
    return float(process.wait_for(r"^result (\S+)\n")[1])


def compare_allocations(bench, workload, library):
    """`workload` is a context that gives a pid, and a function that works and returns seconds."""

    def untraced():
        with workload() as (_, work):
            return (work(),)

    def tracelua():
        script = f"""
        local by_stack = sum{{quiet=true}}
        local probe = uprobe("{library}:malloc", function(size) by_stack:add(size, ustack()) end)
        """
        with workload() as (pid, work), Process(*bench.tracelua(script + REPORT, "-p", pid)) as tracer:
            tracer.wait_for("^ready")
            return work(), *tracelua_result(tracer)

    def bpftrace():
        script = f"uprobe:{library}:malloc {{ @[ustack(raw)] = sum(arg0); }} interval:s:1 {{ print(1); }}"
        env = {"BPFTRACE_MAX_MAP_KEYS": "100000"}
        with workload() as (pid, work), Process(*bench.bpftrace(script, "-p", pid), env=env) as tracer:
            tracer.wait_for('"type": "value"')
            return work(), bpftrace_total(tracer.interrupt())

    def perf():
        with workload() as (pid, work), perf_event(bench, library) as event:
            record = "record", "--call-graph", "dwarf", "--no-buildid-cache", "-e", event, "-p", pid
            with Process(bench.options.perf, *record, "--delay=100") as tracer:
                tracer.wait_for("Events enabled")
                seconds = work()
                tracer.interrupt()
        samples = run(bench.options.perf, "report", "--stats", "-i", "perf.data").find(r"SAMPLE events: +(\d+)")[1]
        os.remove("perf.data")
        return seconds, int(samples)

    require(bench.options.perf, "no perf: put it in PATH, or set PERF")
    (alone,), (us, total, complete, hits), (them, their_total), (perfs, samples) = bench.in_turns(
        untraced=untraced, tracelua=tracelua, bpftrace=bpftrace, perf=perf
    )
    require(abs(total / their_total - 1) < 0.02, f"{total} bytes, but bpftrace saw {their_total}")
    bench.report(f"untraced, for {hits:.0f} allocations", alone, "s")
    bench.report("tracelua, slowdown", us / alone, "x")
    bench.report("bpftrace ustack, slowdown", them / alone, "x")
    bench.report(f"perf dwarf, slowdown (it kept {samples / hits:.0%} of the hits)", perfs / alone, "x")
    bench.report("tracelua's slowdown / bpftrace's", us / them, target=("<", 1))
    bench.report("bytes under complete stacks, none lost", complete, "%", (">=", 99.9))


@contextlib.contextmanager
def perf_event(bench, library):
    name = f"bench_{os.getpid()}:malloc"
    probe = bench.options.perf, "--buildid-dir", "buildids", "probe"
    # By address, since a name would bring in the inlined copies too.
    address = run("nm", "--dynamic", library).find(r"^0*(\w+) T malloc\b")[1]
    run(*probe, "-x", library, "--add", f"{name}=0x{address}")
    try:
        yield name
    finally:
        run(*probe, "--del", name)


def python(bench):
    """bytes allocated by stack in python3"""
    library = copy_library("libc.so", "/usr/bin/python3")
    env = private_libraries() | {"PYTHONMALLOC": "malloc", "PYTHONHASHSEED": "0"}

    @contextlib.contextmanager
    def workload():
        with Process("/usr/bin/python3", FIXTURES / "work.py", bench.scaled(PYTHON_ROUNDS), env=env) as process:
            process.wait_for("^waiting")
            yield process.pid, lambda: work_when_told(process)

    compare_allocations(bench, workload, library)


def redis(bench):
    """bytes allocated by stack in redis-server under redis-benchmark"""
    library = copy_library("libjemalloc", shutil.which("redis-server"))

    def work():
        load = "-s", "redis.sock", "-n", bench.scaled(REDIS_REQUESTS), "-t", "set,get,lpush", "-q"
        return run("redis-benchmark", *load).seconds

    @contextlib.contextmanager
    def workload():
        options = "--port", 0, "--unixsocket", "redis.sock", "--save", ""
        with Process("redis-server", *options, env=private_libraries()) as server:
            server.wait_for("(?i)ready to accept")
            yield server.pid, work

    compare_allocations(bench, workload, library)


def processor_seconds(pid):
    stats = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in stats) / 1e9


def profile(bench):
    """a profile at 99 Hz, of user and kernel stacks"""
    program = build("spin", FIXTURES / "spin.c", "-fomit-frame-pointer")
    seconds = bench.scaled(PROFILE_SECONDS)
    script = """
    local by_stack = count{quiet=true}
    local probe = sampler(99, function() by_stack:add(ustack(), kstack()) end)
    """

    def untraced():
        with Process(program, seconds) as target:
            return (work_when_told(target),)

    def traced():
        with Process(program, seconds) as target:
            target.wait_for("^waiting")
            with Process(*bench.tracelua(script + REPORT, "-p", target.pid)) as tracer:
                tracer.wait_for("^ready")
                used, start = processor_seconds(tracer.pid), time.monotonic()
                interrupted = work_when_told(target)
                load = (processor_seconds(tracer.pid) - used) / (time.monotonic() - start)
                samples, complete, _ = tracelua_result(tracer)
        due = 99 * seconds * (1 - interrupted)
        require(samples > 0.9 * due and complete > 99, f"{samples} samples of {due:.0f}, {complete}% complete")
        return interrupted, load

    (before,), (after, load) = bench.in_turns(untraced=untraced, traced=traced)
    bench.report("time that the target is interrupted, untraced", 100 * before, "%")
    bench.report("more of it when profiled", 100 * (after - before), "%", ("<", 1))
    bench.report("the tracer's share of a core", 100 * load, "%", ("<", 1))
