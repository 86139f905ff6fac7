-- Measures the time that threads spend blocked, with the stacks at which they blocked.
--
--   local blocked = sum("blocked")
--   require("offcpu").watch(function(ns, sleep) blocked:add(ns, sleep.comm, sleep.ustack) end)

local offcpu = {}

-- Bits of sched_switch's prev_state. A thread that is preempted has none of the low eight.
local BLOCKED, UNINTERRUPTIBLE, DEAD = 0xff, 0x02, 0x30
local IS_LISTING = -1

---@class offcpu.Sleep
---@field comm string
---@field pid integer
---@field tid integer
---@field ustack Stack?
---@field kstack Stack?

---@class offcpu.Waker
---@field comm string of the thread that was running. If an interrupt did the waking, `kstack` shows that.
---@field ustack Stack? `nil` outside the target
---@field kstack Stack?

---@class offcpu.Options
---@field ustack? boolean `false` leaves it out
---@field kstack? boolean `false` leaves it out
---@field only? "native"|"python"|"java" the kind of frame that the user stack keeps
---@field uninterruptible? boolean only sleeps that a signal cannot interrupt, which mostly wait for disks
---@field preempted? boolean also the time that a runnable thread waits after it is preempted
---@field wakers? boolean also find out what ended each sleep

--- Calls `action` when a thread that blocked runs again, and at the end of the run for each thread
--- that still sleeps. The action need not run in the sleeper's context, so it should use `sleep`
--- and not `comm()` or `ustack()`. A sleep of the target's that began before tracing counts from
--- the start of the run. With no target, those are not seen.
---@param action fun(nanoseconds: integer, sleep: offcpu.Sleep, waker: offcpu.Waker?)
---@param options? offcpu.Options
function offcpu.watch(action, options)
  options = options or {}
  local sleeps = map("sleeping threads")

  -- The threads that resume while the earlier sleeps are being listed.
  local resumed = map("resumed threads")
  resumed[IS_LISTING] = target() and true

  local wakers = options.wakers and map("wakers of threads")

  local function finish(key, waker)
    local sleep = sleeps[key]
    if sleep then
      sleeps[key] = nil
      action(nsecs() - sleep.start, sleep, waker)
    end
  end

  -- An earlier sleep has the negative key, so that Lua cannot overwrite one that the kernel noted.
  local function wake(thread)
    if resumed[IS_LISTING] then resumed[thread] = true end
    local waker = wakers and wakers[thread] or nil
    if waker then wakers[thread] = nil end
    finish(sleeps[thread] and thread or -thread, waker)
  end

  -- Newer kernels have an event in the thread that resumes. Elsewhere only the thread that gives
  -- way has one, and that may be any thread of the system.
  local has_resume_event = pcall(tracepoint, "raw:sched_exit_tp", function() wake(tid()) end)
  if not has_resume_event then
    tracepoint("sched:sched_switch", { all = true }, function(_, _, _, _, _, next_pid) wake(next_pid) end)
  end

  -- A thread can be woken just before it has left its CPU, so its sleep may not be noted yet.
  local function note_waker(address)
    local task = cast("struct task_struct", address)
    local process, thread = task_ids(task)
    if not in_target(process) then return end
    local waker = { comm = comm() }
    if options.ustack ~= false and in_target() then waker.ustack = ustack{ only = options.only } end
    if options.kstack ~= false then waker.kstack = kstack() end
    wakers[has_resume_event and thread or task.pid] = waker
  end
  if wakers then tracepoint("raw:sched_waking", { all = true }, note_waker) end

  local wanted = options.uninterruptible and UNINTERRUPTIBLE or BLOCKED
  tracepoint("sched:sched_switch", function(_, prev_pid, _, state)
    if wakers and state & DEAD ~= 0 then wakers[has_resume_event and tid() or prev_pid] = nil end
    local counts = state & wanted ~= 0 or options.preempted and state & BLOCKED == 0
    if counts and state & DEAD == 0 and prev_pid ~= 0 then
      local sleep = { start = nsecs(), comm = comm(), pid = pid(), tid = tid() }
      if options.ustack ~= false then sleep.ustack = ustack{ only = options.only } end
      if options.kstack ~= false then sleep.kstack = kstack() end
      sleeps[has_resume_event and tid() or prev_pid] = sleep
    end
  end)

  local function add_earlier_sleep(thread, start)
    local id = has_resume_event and thread.tid or thread.global_tid
    if sleeps[id] or resumed[id] then return end
    local sleep = { start = start, comm = thread.comm, pid = thread.pid, tid = thread.tid }
    if options.ustack ~= false then sleep.ustack = thread.ustack end
    if options.kstack ~= false then sleep.kstack = thread.kstack end
    sleeps[-id] = sleep
    if resumed[id] then sleeps[-id] = nil end
  end

  on_start(function()
    if not target() then return end
    local start = nsecs()
    local counted = { uninterruptible = true, sleeping = not options.uninterruptible }
    counted.stopped = counted.sleeping
    local is_listed, list = pcall(threads, { only = options.only })
    if not is_listed then warn(("sleeps that began before tracing are left out: %s"):format(list)) end
    for _, thread in ipairs(is_listed and list or {}) do
      if counted[thread.state] then add_earlier_sleep(thread, start) end
    end
    resumed[IS_LISTING] = nil
  end)

  on_end(function()
    for key in pairs(sleeps) do finish(key) end
  end)
end

return offcpu
