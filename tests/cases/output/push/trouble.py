"""Pushes to receivers that are slow, down or unwilling, all at once. Prints what each got, and what tracelua said."""

import signal
from concurrent.futures import ThreadPoolExecutor

from receiver import Receiver, service, tracelua

# Profile N has the value N.
SCRIPT = """
local stack
uprobe("./prog:work", function() stack = ustack() end)
on_end(function()
  local values = sum{quiet = true}
  for n = 1, count_of_profiles do
    values:add(n, stack)
    values:take():push(url)
  end
  warn("all pushed")
end)
"""


def start(receiver, count, timeout=600_000):
    tracer = tracelua(
        *["--strict", "-e", f"url, count_of_profiles = '{receiver.url}', {count}", "-e", SCRIPT, "-c", "./prog"],
        OTEL_EXPORTER_OTLP_HEADERS="authorization=Bearer%20hunter2",
        OTEL_EXPORTER_OTLP_TIMEOUT=str(timeout),
    )
    assert any("all pushed" in line for line in tracer.stderr)
    return tracer


def values(receiver):
    profiles = (it.request.resource_profiles[0].scope_profiles[0].profiles[0] for it in receiver.received)
    return [it.samples[0].values[0] for it in profiles]


def summary(tracer):
    said = [line.strip() for line in tracer.stderr if "dropped" in line and "so far" not in line]
    return tracer.wait(), *said


def throttling():
    receiver = Receiver((429, {"Retry-After": "2"}, b""), (503, {}, b"")).listen()
    outcome = summary(start(receiver, 2))
    first, second = receiver.received[:2]
    return values(receiver), second.time - first.time >= 2, first.request == second.request, *outcome


def throttling_past_the_end():
    receiver = Receiver((429, {"Retry-After": "99999999999999"}, b"")).listen()
    outcome = summary(start(receiver, 2))
    return values(receiver), *outcome


def refusing():
    message = b"bad token hunter2\x1b[2J"
    receiver = Receiver((400, {}, bytes([0x12, len(message)]) + message)).listen()
    outcome = summary(start(receiver, 2))
    return values(receiver), *outcome


def rejecting_a_part():
    answer = service.ExportProfilesServiceResponse(partial_success={"rejected_profiles": 1, "error_message": "too old"})
    receiver = Receiver((200, {}, answer.SerializeToString())).listen()
    outcome = summary(start(receiver, 1))
    return values(receiver), *outcome


def redirecting():
    elsewhere = Receiver().listen()
    outcome = summary(start(Receiver((307, {"Location": elsewhere.url}, b"")).listen(), 1))
    return values(elsewhere), *outcome


def down():
    receiver = Receiver()
    return summary(start(receiver, 3, timeout=1500))


def down_and_back():
    receiver = Receiver()
    tracer = start(receiver, 3)
    assert any("Connection refused" in line for line in tracer.stderr)
    receiver.listen()
    outcome = summary(tracer)
    return values(receiver), *outcome


def slow():
    receiver = Receiver().listen()
    receiver.may_answer.clear()
    tracer = start(receiver, 100)
    receiver.may_answer.set()
    outcome = summary(tracer)
    got = values(receiver)
    return got[-64:] == list(range(37, 101)), f"dropped {100 - len(got)} of" in outcome[-1], *outcome


def silent(timeout=500, interrupts=False):
    receiver = Receiver().listen()
    receiver.may_answer.clear()
    tracer = start(receiver, 2, timeout)
    if interrupts:
        receiver.has_request.wait()
        tracer.send_signal(signal.SIGINT)
    return summary(tracer)


def interrupted():
    return silent(600_000, interrupts=True)


cases = [throttling, throttling_past_the_end, refusing, rejecting_a_part, redirecting, down, down_and_back, slow]
cases += [silent, interrupted]
with ThreadPoolExecutor(4) as pool:
    for case, outcome in zip(cases, pool.map(lambda case: case(), cases), strict=True):
        print(f"{case.__name__}:", *outcome)
