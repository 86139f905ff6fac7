"""usage: host.py LIBRARY HEADER. Calls every function of the header, well and badly."""

import ctypes as c
import json
import re
import select
import sys
import threading

library = c.CDLL(sys.argv[1])
called = set()
SCRIPT, PROBE, FILE, TARGET, LIMIT, USAGE = -1, -2, -3, -4, -7, -9


class Value(c.Structure):
    _fields_ = [
        ("kind", c.c_int),
        ("integer", c.c_int64),
        ("number", c.c_double),
        ("string", c.c_char_p),
        ("length", c.c_size_t),
    ]


def call(name, *arguments, gives=c.c_int):
    called.add(name)
    function = getattr(library, "tracelua_" + name)
    function.restype = gives
    return function(*arguments)


def error():
    return call("error", gives=c.c_char_p).decode()


def ok(name, *arguments):
    assert call(name, *arguments) == 0, error()


def read(name, *arguments):
    text = c.c_char_p()
    ok(name, *arguments, c.byref(text))
    value = json.loads(text.value)
    call("string_free", text)
    return value


def new_options():
    return c.c_void_p(call("options_new", gives=c.c_void_p))


def words(*items):
    return (c.c_char_p * (len(items) + 1))(*items, None)


output, notices, seen = [], [], []
tracer = c.c_void_p()


@c.CFUNCTYPE(None, c.c_void_p, c.c_char_p, c.c_size_t)
def on_output(_, text, length):
    output.append(json.loads(text[:length]))


@c.CFUNCTYPE(None, c.c_void_p, c.c_int, c.c_char_p)
def on_notice(_, kind, text):
    notices.append((kind, text.decode()))


@c.CFUNCTYPE(c.c_int, c.c_void_p, c.POINTER(Value), c.c_size_t, c.POINTER(Value))
def echo(_, arguments, count, result):
    seen.append((call("poll", tracer, 0), call("free", tracer)))
    seen.extend((it.kind, it.string) for it in arguments[1:count])
    result[0] = arguments[0]
    return arguments[0].string == b"fail"


assert re.fullmatch(rb"\d+\.\d+\.\d+", call("version", gives=c.c_char_p))
assert call("run", None) == USAGE and error() == "the tracer is null"
call("options_free", new_options())

options = new_options()
ok("options_pid", options, 2**31 - 1)
assert call("new", options, c.byref(tracer)) == TARGET and tracer.value is None

options = new_options()
assert call("options_duration", options, c.c_double(-1)) == USAGE
ok("options_duration", options, c.c_double(600))
assert call("options_cgroup", options, None) == USAGE
assert call("options_container", options, None) == USAGE
assert call("options_max_overhead", options, c.c_double(0)) == USAGE
ok("options_max_overhead", options, c.c_double(100))
ok("options_inherit_signals", options, 0)
ok("options_command", options, words(b"sh", b"-c", b"cd /; cd /; exit 4"))
ok("options_arguments", options, words(b"name", b"first"))
ok("options_memory_limit", options, c.c_size_t(20_000_000))
ok("options_action_time_limit", options, c.c_double(0.05))
ok("options_sandboxed", options, 1)
ok("options_on_output", options, 1, on_output, None)
ok("options_on_notice", options, on_notice, None)
ok("new", options, c.byref(tracer))
ok("register_function", tracer, b"host.echo", echo, None)
ok("register_module", tracer, b"answer", b"return 42")

assert call("load", tracer, b"a", None) == USAGE
assert call("load", tracer, b"a", b"io.write(1)") == SCRIPT
assert call("load", tracer, b"a", b"uprobe('no_such_function', print)") == PROBE
assert call("load", tracer, b"a", b"local s = ('x'):rep(1e8 // 1)") == LIMIT
assert call("load", tracer, b"a", b"require'host'.echo('fail')") == SCRIPT
assert error().startswith("a:1: fail"), error()
assert call("load_file", tracer, b"/no/such/script.lua") == FILE
ok("load", tracer, b"a", b"""
    print(arg[1], require"host".echo(1.5, {1, 2}), (require"answer"))
    visits = count{title = "visits", quiet = true}
    limits = {most = 3}
    tracepoint("syscalls:sys_enter_chdir", function(path) visits:add(str(path)) end)
    on_start(function() while true do end end)
""")
assert output == [{"type": "values", "data": ["first", 1.5, 42]}], output
assert seen[-2:] == [(USAGE, USAGE), (5, b"[1,2]")], seen

other = threading.Thread(target=lambda: seen.append(call("start", tracer)))
other.start()
other.join()
assert seen[-1] == USAGE

ok("start", tracer)
while call("poll", tracer, 0) == 0:
    select.select([call("fd", tracer)], [], [])
ok("flush", tracer)
ok("finish", tracer)
assert [text for kind, text in notices if kind == 1 and "longer than its limit" in text], notices
assert read("aggregation", tracer, b"visits")["rows"] == [{"keys": ["/"], "value": 2}]
assert read("global", tracer, b"limits") == {"most": 3}
summary = read("summary", tracer)
assert (summary["ending"], summary["command_status"]) == ("command_ended", 4), summary
ok("free", tracer)

ok("new", None, c.byref(tracer))
ok("load", tracer, b"a", b"interval(600, function() end)")
assert call("fd", tracer) > 2
threading.Timer(0.05, lambda: call("stop", tracer)).start()
ok("run", tracer)
assert read("summary", tracer)["ending"] == "stopped"
ok("free", tracer)

options = new_options()
assert call("options_command_environment", options, words(b"STATUS")) == USAGE
assert call("options_lua_path", options, None) == USAGE
assert call("options_debuginfod_timeout", options, c.c_double(-1)) == USAGE
ok("options_command", options, words(b"sh", b"-c", b'[ "$PWD $SUM" = "/usr 1+1=2" ] && exit 7'))
ok("options_command_environment", options, words(b"SUM=1+1=2"))
ok("options_command_directory", options, b"/usr")
ok("options_lua_path", options, b"/no/such/?.lua")
ok("options_limits", options, b"no_such_limit=1")
ok("options_debuginfod_urls", options, b"")
ok("options_debuginfod_cache", options, b"/no/such/cache")
ok("options_debuginfod_timeout", options, c.c_double(1))
ok("options_debuginfod_max_time", options, c.c_double(1))
ok("options_debuginfod_max_size", options, c.c_uint64(1 << 20))
ok("options_debuginfod_certificates", options, b"/no/such/file.pem")
ok("options_attach_mechanisms", options, b"")
ok("options_usercopy_fixed", options, 0)
ok("options_verifier_log", options, 0)
ok("options_raise_descriptor_limit", options, 0)
ok("options_capture_libbpf_log", options, 0)
ok("options_on_notice", options, on_notice, None)
ok("new", options, c.byref(tracer))
assert "no_such_limit" in notices[-1][1], notices
ok("load", tracer, b"a", b"path = package.path; local c = count{max_keys = 1}; c:add(1); c:add(2)")
assert read("global", tracer, b"path") == "/no/such/?.lua"
ok("run", tracer)
summary = read("summary", tracer)
assert summary["command_status"] == 7, summary
assert summary["typed_losses"] == [
    {"kind": "dropped_updates", "count": 1, "probe": None, "message": summary["losses"][0]}
], summary
ok("free", tracer)

with open(sys.argv[2]) as header:
    declared = set(re.findall(r"^\w[\w *]*\btracelua_(\w+)\(", header.read(), re.MULTILINE))
assert declared == called, declared ^ called
print("all functions were called")
