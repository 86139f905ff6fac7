-- Add up the time that threads spend blocked, by their stacks and those of what woke them.

local report = require("report")
local opts = require("options").parse{
  about = "Adds up blocked time by the stacks of the sleeper and of its waker. Code needs no frame pointers.",
  report.SIDES,
  { "-m --min TIME", type = "duration", default = "0", help = "pass over shorter sleeps" },
  { "--uninterruptible", help = "only sleeps that no signal ends, which mostly wait for disks" },
  report.ONLY,
  report.OPTIONS, report.BY, report.PUSH,
  examples = { "--save waits.svg -- ./app", "--user --top 5 -p 1234 -d 10" },
}
report.check_stacks(opts)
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

-- A profile has one stack for each value, and offcputime has the sleepers'.
local function waker_keys(name, _, _, waker, waker_user, waker_kernel) return waker, name, waker_user, waker_kernel end

local views = {}
local function add_view(to_keys, title, labels)
  views[#views + 1] = { to_keys = to_keys, blocked = sum{ title = title, unit = "us", labels = labels, quiet = true } }
  return views[#views].blocked
end

local function collect()
  for _, row in ipairs(sleeps:take()) do
    local name, user, kernel, waker, waker_user, waker_kernel = table.unpack(row.keys, 1, 6)
    if is_interrupt(waker_kernel) then waker, waker_user = "[interrupt]", nil end
    if not has_kernel then kernel, waker_kernel = nil, nil end
    for _, view in ipairs(views) do
      view.blocked:add(row.value, view.to_keys(name, user, kernel, waker or "[none]", waker_user, waker_kernel))
    end
  end
end

-- After the watch, so that the last report has the sleeps that are still in progress.
local function start(blocked, settings)
  settings.interval, settings.top = opts.interval, opts.top
  report.start(blocked, settings, { before = collect })
end

local graphs, profiles, sheets = {}, {}, {}
for _, file in ipairs(report.paths(opts)) do
  table.insert(({ svg = graphs, folded = graphs, gz = profiles })[file:lower():match("%w*$")] or sheets, file)
end
local by = report.shares_by(opts)
if graphs[1] then start(add_view(flame_graph_keys, "blocked"), { save = graphs }) end
if profiles[1] or by or opts.push_url then
  start(add_view(waker_keys, "blocked by waker", { "comm", "sleeper", "ustack", "kstack" }),
    { save = profiles, push_url = opts.push_url, shares_by = by, shares_order = opts.shares_order })
end

local function add_whole_view()
  local labels = { "comm", "ustack", "kstack", "waker", "waker_ustack", "waker_kstack" }
  return add_view(function(...) return ... end, "blocked", labels)
end
if sheets[1] then start(add_whole_view(), { save = sheets }) end
if views[1] and opts.shares_by ~= "stack" then return end

local blocked = add_whole_view()
if output_format() == "json" then return start(blocked, {}) end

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

if opts.interval then interval(opts.interval / 1e9, print_rows) end
on_end(print_rows)
