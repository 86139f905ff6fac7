-- Add up the time that threads spend blocked, by their stacks and those of what woke them.

local options, report = require("options"), require("report")
local opts = options.parse{
  about = "Adds up blocked time by the stacks of the sleeper and of its waker. Code needs no frame pointers.",
  { "-U --user", help = "user stacks only" },
  { "-K --kernel", help = "kernel stacks only" },
  { "-m --min TIME", type = "duration", default = "0", help = "pass over shorter sleeps" },
  { "--uninterruptible", help = "only sleeps that no signal ends, which mostly wait for disks" },
  report.ONLY,
  report.OPTIONS, report.BY, report.PUSH,
  examples = { "--save waits.svg -- ./app", "--user --top 5 -p 1234 -d 10" },
}
if opts.user and opts.kernel then options.fail("choose one of --user and --kernel, or neither for both") end
report.check_only(opts)
local has_user, has_kernel = not opts.kernel, not opts.user and not opts.only

local sleeps = sum{ title = "sleeps", quiet = true }
require("offcpu").watch(function(nanoseconds, sleep, waker)
  if nanoseconds < opts.min then return end
  waker = waker or {}
  sleeps:add(nanoseconds // 1000, sleep.comm, sleep.ustack, sleep.kstack, waker.comm, waker.ustack, waker.kstack)
end, { ustack = has_user, only = opts.only, uninterruptible = opts.uninterruptible, wakers = true })

-- The thread that an interrupt happened to land on has no part in the wake-up.
local INTERRUPT_ENTRIES = { "^asm_sysvec_", "^asm_common_interrupt", "^fred_extint", "^el%d.*_irq", "^gic_handle_irq" }
local function is_interrupt(stack)
  for _, frame in ipairs(stack or {}) do
    for _, pattern in ipairs(INTERRUPT_ENTRIES) do
      if (frame.name or ""):find(pattern) then return true end
    end
  end
end

local function append_frames(keys, stack, is_outermost_first)
  local at = #keys + 1
  local function put(name) table.insert(keys, is_outermost_first and at or #keys + 1, name) end
  for _, frame in ipairs(stack or {}) do put(frame.name or "[unknown]") end
  if stack and not stack.complete then put("[incomplete]") end
end

-- The waker stands on the sleeper, upside down, so each frame has to be a key.
local function flame_graph_keys(name, user, kernel, waker, waker_user, waker_kernel)
  local keys = { name }
  append_frames(keys, user, true)
  append_frames(keys, kernel, true)
  keys[#keys + 1] = "--"
  append_frames(keys, waker_kernel)
  append_frames(keys, waker_user)
  keys[#keys + 1] = waker
  return table.unpack(keys)
end

local is_flame_graph = false
for _, file in ipairs(type(opts.save) == "table" and opts.save or { opts.save }) do
  is_flame_graph = is_flame_graph or file:lower():find("%.svg$") or file:lower():find("%.folded$")
end
local labels = not is_flame_graph and { "comm", "ustack", "kstack", "waker", "waker_ustack", "waker_kstack" } or nil
local blocked = sum{ title = "blocked", unit = "us", labels = labels }
local to_keys = is_flame_graph and flame_graph_keys or function(...) return ... end

local function collect()
  for _, row in ipairs(sleeps:take()) do
    local name, user, kernel, waker, waker_user, waker_kernel = table.unpack(row.keys, 1, 6)
    if is_interrupt(waker_kernel) then waker, waker_user = "[interrupt]", nil end
    if not has_kernel then kernel, waker_kernel = nil, nil end
    blocked:add(row.value, to_keys(name, user, kernel, waker or "[none]", waker_user, waker_kernel))
  end
end

-- An aggregation's own text would run the four stacks together.
local function print_rows()
  collect()
  local function print_side(heading, user, kernel)
    print(heading)
    for _, stack in ipairs{ kernel or "", user or "" } do
      for line in tostring(stack):gmatch("%S[^\n]*") do print("      " .. line) end
    end
  end
  for i, row in ipairs(blocked:take()) do
    if opts.top and i > opts.top then break end
    local keys = row.keys
    print_side(("%s was blocked for %d us"):format(printable(keys[1]), row.value), keys[2], keys[3])
    print_side("  woken by " .. printable(keys[4]), keys[5], keys[6])
  end
end

-- After the watch, so that the last report has the sleeps that are still in progress.
if opts.save or output_format() == "json" then return report.start(blocked, opts, { before = collect }) end
if opts.interval then interval(opts.interval / 1e9, print_rows) end
on_end(print_rows)
