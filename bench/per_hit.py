"""What one hit costs the target, as the target itself times it."""

from harness import FIXTURES, bpftrace_total, build, require, run

HITS = 100_000

# Each script prints how many hits it got right, how many were lost, and where its action ran.
REPORT = """
on_end(function() print("result", right(), probe:stats().lost, probe:stats().where) end)
"""
COUNT = """
local calls = count{quiet=true}
local probe = KIND("SPEC", function() calls:add() end)
local function right() return calls:get() end
"""
UPVALUE = """
local calls = 0
local probe = uprobe("leaf", function() calls = calls + 1 end)
local function right() return calls end
"""
IS_RIGHT = """
local function is_right(stack)
  return stack.complete and #stack > 30 and stack[1].name == "leaf" and stack[#stack].name == "_start"
end
"""
COUNT_BY_STACK = IS_RIGHT + """
local calls = count{quiet=true}
local probe = uprobe("leaf", function() calls:add(ustack()) end)
local function right()
  local row = calls:rows()[1]
  return is_right(row.keys[1]) and row.value or 0
end
"""
STACK_IN_LUA = IS_RIGHT + """
local calls = {}
local probe = uprobe("leaf", {where="lua"}, function()
  local stack = ustack()
  calls[stack] = (calls[stack] or 0) + 1
end)
local function right()
  local stack, hits = next(calls)
  return is_right(stack) and hits or 0
end
"""
LIST_WALK = """
local total = sum{quiet=true}
local probe = uprobe("walk", function()
  local node, n = args().head, 0
  while node do n, node = n + node.value, node.next end
  total:add(n)
end)
local function right() return total:get() // 100 end
"""
STEP = "$n += $node->value; $node = $node->next;"
THEIR_LOOPS = {
    "while": f"$i = 0; while ($node != 0 && $i < 100) {{ {STEP} $i++; }}",
    "for": f"for ($i : 0..100000) {{ if ($node == 0) {{ break; }} {STEP} }}",
}


def with_frame_pointers(bench):
    return build("with_fp", bench.options.source, "-fno-omit-frame-pointer")


def without_frame_pointers(bench):
    return build("without_fp", bench.options.source, "-fomit-frame-pointer")


def count_script(kind="uprobe", spec="leaf"):
    return COUNT.replace("KIND", kind).replace("SPEC", spec)


def microseconds(process):
    return (int(process.find(r"^ns/hit (\d+)")[1]) / 1000,)


def ours(bench, program, script, where="kernel"):
    def measure():
        hits = bench.scaled(HITS)
        process = run(*bench.tracelua(script + REPORT, "-c", f"{program} {hits}"))
        result = process.find(r"^result\s(.*)")[1].split()
        require(result == [str(hits), "0", where], f"of {hits} hits: right, lost, where = {result}")
        return microseconds(process)

    return measure


def theirs(bench, program, key=""):
    def measure():
        hits = bench.scaled(HITS)
        script = f"uprobe:{program}:leaf {{ @{key} = count(); }}"
        process = run(*bench.bpftrace(script, "-c", f"{program} {hits}"))
        require(bpftrace_total(process) == hits, f"bpftrace did not count {hits} hits")
        return microseconds(process)

    return measure


def compare_counts(bench, program, bound, script=count_script()):
    (us,), (them,) = bench.in_turns(
        tracelua=ours(bench, program, script), bpftrace=theirs(bench, program)
    )
    bench.report("tracelua", us, "µs")
    bench.report("bpftrace", them, "µs")
    bench.report("ratio", us / them, target=("<=", bound))


def count(bench):
    """a plain count, per hit"""
    compare_counts(bench, with_frame_pointers(bench), 1.0)


def upvalue(bench):
    """a counter in an upvalue, per hit"""
    compare_counts(bench, with_frame_pointers(bench), 1.05, UPVALUE)


def endbr(bench):
    """a plain count on a function that starts with endbr64, per hit"""
    flags = "-fno-omit-frame-pointer", "-fcf-protection=full"
    compare_counts(bench, build("with_endbr", bench.options.source, *flags), 0.5)


def stacks(bench):
    """a stack of over 30 frames, per hit"""
    fp, no_fp = with_frame_pointers(bench), without_frame_pointers(bench)
    (kernel,), (lua,), (ustack,), (dw_ustack,) = bench.in_turns(
        kernel=ours(bench, no_fp, COUNT_BY_STACK),
        lua=ours(bench, no_fp, STACK_IN_LUA, where="lua"),
        ustack=theirs(bench, fp, "[ustack]"),
        dw_ustack=theirs(bench, no_fp, "[dw_ustack]"),
    )
    bench.report("tracelua, count by stack, no frame pointers", kernel, "µs")
    bench.report("tracelua, each stack to Lua, no frame pointers", lua, "µs")
    bench.report("bpftrace ustack, frame pointers", ustack, "µs")
    bench.report("bpftrace dw_ustack, no frame pointers", dw_ustack, "µs")
    bench.report("count by stack / ustack", kernel / ustack, target=("<=", 0.5))
    bench.report("count by stack / dw_ustack", kernel / dw_ustack, target=("<=", 0.25))
    bench.report("each stack to Lua / ustack", lua / ustack, target=("<=", 0.75))


def their_walk(bench, program, loop):
    def measure():
        hits = bench.scaled(HITS)
        action = f"$node = (struct item *)arg0; $n = (int64)0; {loop} @ = sum($n);"
        script = f"struct item {{ long value; struct item *next; }} uprobe:{program}:walk {{ {action} }}"
        process = run(*bench.bpftrace(script, "-c", f"{program} {hits}"))
        total = bpftrace_total(process)
        require(total == 100 * hits, f"bpftrace summed {total} in {hits} hits")
        return microseconds(process)

    return measure


def walk(bench):
    """a sum over a list of 100 nodes, per hit"""
    program = build("list", FIXTURES / "list.c")
    contenders = {"tracelua": ours(bench, program, LIST_WALK)}
    for name, loop in THEIR_LOOPS.items():
        contenders[f"bpftrace, {name}"] = their_walk(bench, program, loop)
    costs = [cost for (cost,) in bench.in_turns(**contenders)]
    for label, cost in zip(contenders, costs):
        bench.report(label, cost, "µs")
    bench.report("ratio to the cheaper", costs[0] / min(costs[1:]), target=("<=", 1.0))
