-- Measures the time that threads spend blocked, with the stacks at which they blocked.
--
--   local blocked = sum("blocked")
--   require("offcpu").watch(function(ns, sleep) blocked:add(ns, sleep.comm, sleep.ustack) end)

local offcpu = {}

-- Bits of sched_switch's prev_state. A thread that is preempted has none of the low eight.
local BLOCKED, UNINTERRUPTIBLE, DEAD = 0xff, 0x02, 0x30

---@class offcpu.Sleep
---@field comm string
---@field pid integer
---@field tid integer
---@field ustack Stack?
---@field kstack Stack?

---@class offcpu.Options
---@field ustack? boolean `false` leaves it out
---@field kstack? boolean `false` leaves it out
---@field only? "native"|"python"|"java" the kind of frame that the user stack keeps
---@field uninterruptible? boolean only sleeps that a signal cannot interrupt, which mostly wait for disks
---@field preempted? boolean also the time that a runnable thread waits after it is preempted

--- Calls `action` when a thread that blocked runs again, and at the end of the run for each thread
--- that still sleeps. The action need not run in the sleeper's context, so it should use `sleep`
--- and not `comm()` or `ustack()`. Sleeps that began before tracing did are not seen.
---@param action fun(nanoseconds: integer, sleep: offcpu.Sleep)
---@param options? offcpu.Options
function offcpu.watch(action, options)
  options = options or {}
  local sleeps = map("sleeping threads")

  local function wake(thread)
    local sleep = sleeps[thread]
    if sleep then
      sleeps[thread] = nil
      action(nsecs() - sleep.start, sleep)
    end
  end

  -- Newer kernels have an event in the thread that resumes. Elsewhere only the thread that gives
  -- way has one, and that may be any thread of the system.
  local has_resume_event = pcall(tracepoint, "raw:sched_exit_tp", function() wake(tid()) end)
  if not has_resume_event then
    tracepoint("sched:sched_switch", { all = true }, function(_, _, _, _, _, next_pid) wake(next_pid) end)
  end

  local wanted = options.uninterruptible and UNINTERRUPTIBLE or BLOCKED
  tracepoint("sched:sched_switch", function(_, prev_pid, _, state)
    local counts = state & wanted ~= 0 or options.preempted and state & BLOCKED == 0
    if counts and state & DEAD == 0 and prev_pid ~= 0 then
      local sleep = { start = nsecs(), comm = comm(), pid = pid(), tid = tid() }
      if options.ustack ~= false then sleep.ustack = ustack{ only = options.only } end
      if options.kstack ~= false then sleep.kstack = kstack() end
      sleeps[has_resume_event and tid() or prev_pid] = sleep
    end
  end)

  on_end(function()
    for thread in pairs(sleeps) do wake(thread) end
  end)
end

return offcpu
