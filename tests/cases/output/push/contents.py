"""Prints what a receiver finds in the profiles of a known workload."""

import socket
import subprocess
import time

from receiver import Receiver, tracelua

SCRIPT = """
local marks = count{title = "Marks made", labels = {"comm", "ustack", "pid", "container", "tid", "odd"}, quiet = true}
uprobe("./prog:mark", function() marks:add(comm(), ustack(), pid(), pid() ~= target() and "c0ffee" or nil, tid(), true) end)
local samples = count{quiet = true}
sampler(250, function() samples:add(kstack(), ustack()) end)
on_end(function()
  print(target())
  marks:take():push(url)
  marks:take():push(url)
  samples:push(url .. "/v1development/profiles")
end)
"""


def plain(value):
    return getattr(value, value.WhichOneof("value"))


def attributes(tables, indices):
    entries = [tables.attribute_table[index] for index in indices]
    return {tables.string_table[it.key_strindex]: plain(it.value) for it in entries}


def locations(tables, sample):
    return [tables.location_table[index] for index in tables.stack_table[sample.stack_index].location_indices]


def describe(tables, line):
    function = tables.function_table[line.function_index]
    file = tables.string_table[function.filename_strindex].split("/")[-1]
    return f"{tables.string_table[function.name_strindex]}@{file}:{line.line}"


def types(tables, profile):
    pairs = [profile.sample_type, profile.period_type]
    return [tables.string_table[index] for it in pairs for index in (it.type_strindex, it.unit_strindex)]


receiver, before = Receiver().listen(), time.time_ns()
printed, errors = tracelua(
    *["--strict", "-e", f"url = '{receiver.url}'", "-e", SCRIPT, "-c", "./prog"],
    OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20abc==, x-tenant = 7",
    OTEL_RESOURCE_ATTRIBUTES="service.name=overridden,zone=north%2Ceast",
    OTEL_SERVICE_NAME="shop",
).communicate()
assert len(receiver.received) == 2, errors
marks, samples = receiver.received
print(marks.path, samples.path, *(marks.headers[it] for it in ["content-type", "authorization", "x-tenant"]))

for field, table in marks.request.dictionary.ListFields():
    entries = [it.encode() if isinstance(it, str) else it.SerializeToString() for it in table]
    assert entries[0] == b"" and len(set(entries)) == len(entries), field.name
print(len(marks.request.dictionary.ListFields()), "tables")

tables, lines = marks.request.dictionary, []
build_id = subprocess.check_output("readelf -n prog | awk '/Build ID/ { printf $3 }'", shell=True, text=True)
for process in marks.request.resource_profiles:
    found = {it.key: plain(it.value) for it in process.resource.attributes}
    [profile] = process.scope_profiles[0].profiles
    [sample] = profile.samples
    own, stack = attributes(tables, sample.attribute_indices), locations(tables, sample)
    mapping = tables.mapping_table[stack[0].mapping_index]
    assert found["host.name"] == socket.gethostname() and found["process.pid"] == own["thread.id"]
    assert found["process.executable.path"] == tables.string_table[mapping.filename_strindex]
    assert attributes(tables, mapping.attribute_indices) == {"process.executable.build_id.gnu": build_id}
    assert mapping.memory_start <= stack[0].address < mapping.memory_limit and len(profile.profile_id) == 16
    assert before < profile.time_unix_nano < profile.time_unix_nano + profile.duration_nano < time.time_ns()
    words = [*sample.values, found["process.pid"] == int(printed), found.get("container.id"), found["service.name"]]
    words += [found["zone"], own["thread.name"], own["odd"], *types(tables, profile)]
    lines.append(words + ["+".join(describe(tables, line) for line in it.lines) for it in stack[:2]])
for words in sorted(lines):
    print(*words)

tables, kinds, pids = samples.request.dictionary, set(), set()
for process in samples.request.resource_profiles:
    pids.update(plain(it.value) for it in process.resource.attributes if it.key == "process.pid")
    [profile] = process.scope_profiles[0].profiles
    for sample in profile.samples:
        frames = [attributes(tables, it.attribute_indices).get("profile.frame.type") for it in locations(tables, sample)]
        kinds.add(">".join(dict.fromkeys(filter(None, frames))))
print(*types(tables, profile), profile.period, pids == {int(printed)}, "kernel>native" in kinds, "native>kernel" in kinds)
