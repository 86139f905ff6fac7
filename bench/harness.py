"""Running programs, taking turns, and reporting figures beside their targets."""

import contextlib
import json
import operator
import os
import re
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

FIXTURES = Path(__file__).resolve().parent / "fixtures"
PATIENCE_SECONDS = 300


class Wrong(Exception):
    """A run failed or gave a wrong result, so its speed means nothing."""


def require(condition, message):
    if not condition:
        raise Wrong(message)


class Process:
    """A program in a process group of its own, which ends with the `with` block."""

    def __init__(self, *command, env=None):
        self.name = Path(command[0]).name
        self.files = [tempfile.TemporaryFile() for _ in range(2)]
        self.started = time.perf_counter()
        self.child = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=self.files[0],
            stderr=self.files[1],
            env=os.environ | (env or {}),
            start_new_session=True,
        )
        self.pid = self.child.pid
        self.seconds = self.usage = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.child.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            self.child.wait()

    def _text(self, index):
        descriptor = self.files[index].fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    @property
    def stdout(self):
        return self._text(0)

    @property
    def stderr(self):
        return self._text(1)

    def find(self, pattern):
        """The pattern's match in what the program has printed."""
        match = re.search(pattern, self.stdout + self.stderr, re.MULTILINE)
        require(match, f"{self.name} printed no {pattern!r}: {self.stdout[-300:]} {self.stderr[-600:]}")
        return match

    def wait_for(self, pattern):
        deadline = time.monotonic() + PATIENCE_SECONDS
        ended = os.WEXITED | os.WNOHANG | os.WNOWAIT
        while time.monotonic() < deadline and not os.waitid(os.P_PID, self.pid, ended):
            with contextlib.suppress(Wrong):
                return self.find(pattern)
            time.sleep(0.05)
        return self.find(pattern)

    def send(self, line=""):
        self.child.stdin.write(f"{line}\n".encode())
        self.child.stdin.flush()

    def finish(self):
        """Wait for its end, and note its wall time and its use of resources."""
        timer = signal.signal(signal.SIGALRM, lambda *_: os.killpg(self.pid, signal.SIGKILL))
        signal.alarm(PATIENCE_SECONDS)
        _, status, self.usage = os.wait4(self.pid, 0)
        self.seconds = time.perf_counter() - self.started
        signal.alarm(0)
        signal.signal(signal.SIGALRM, timer)
        self.child.returncode = status = os.waitstatus_to_exitcode(status)
        require(status in (0, -signal.SIGINT), f"{self.name} ended with {status}: {self.stderr[-600:]}")
        return self

    def interrupt(self):
        os.kill(self.pid, signal.SIGINT)
        return self.finish()

    @property
    def peak_megabytes(self):
        return self.usage.ru_maxrss * 1024 / 1e6


def run(*command, env=None):
    with Process(*command, env=env) as process:
        return process.finish()


def build(output, source, *flags):
    """Compile into the current folder, and return the path to run."""
    run("gcc", "-O2", "-g", "-fcf-protection=none", source, *flags, "-o", output)
    return f"./{output}"


def copy_library(name, program):
    """Copy a library of `program` into ./lib, so that probes on it touch no other process."""
    match = run("ldd", program).find(rf"^\s*({re.escape(name)}\S*) => (\S+)")
    Path("lib").mkdir(exist_ok=True)
    return shutil.copy(match[2], Path("lib", match[1]).resolve())


def bpftrace_total(process):
    """The sum of all values in the map `@`, from bpftrace's JSON output."""
    for line in process.stdout.splitlines():
        if line.startswith('{"type": "map"'):
            values = json.loads(line, object_pairs_hook=list)[1][1][0][1]
            return values if isinstance(values, int) else sum(value for _, value in values)
    raise Wrong(f"bpftrace printed no map: {process.stderr[-600:]}")


class Bench:
    """What each benchmark is given."""

    def __init__(self, options):
        self.options = options
        self.missed = 0

    def scaled(self, amount):
        return max(1, round(amount * self.options.scale))

    def tracelua(self, script, *arguments):
        return self.options.tracelua, "-e", script, *arguments

    def bpftrace(self, script, *arguments):
        require(self.options.bpftrace, "no bpftrace: put it in PATH, or set BPFTRACE")
        return self.options.bpftrace, "-f", "json", "-e", script, *arguments

    def in_turns(self, **contenders):
        """Run each contender once a round. Each returns a tuple of figures; give their medians."""
        results = {name: [] for name in contenders}
        order = list(contenders)
        for _ in range(self.options.rounds):
            for name in order:
                results[name].append(contenders[name]())
            order.append(order.pop(0))
        return [tuple(map(statistics.median, zip(*runs))) for runs in results.values()]

    def report(self, label, value, unit="", target=None):
        """Print a figure. A target is a comparison and a bound, such as ("<=", 0.5)."""
        line = f"  {label:<58}{value:>10.3f} {unit:<3}"
        if target:
            comparison, bound = target
            compare = {"<": operator.lt, "<=": operator.le, ">=": operator.ge}[comparison]
            met = compare(value, bound)
            line += f" target {comparison} {bound:g}: {'met' if met else 'MISSED'}"
            self.missed += not met
        print(line.rstrip(), flush=True)
