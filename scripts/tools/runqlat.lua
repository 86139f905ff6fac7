-- Show how long threads wait for a CPU.

local report = require("report")
local opts = require("options").parse{
  about = "Shows a histogram of the time from when a thread can run until it does.",
  { "-C --by-comm", help = "a histogram for each thread name" },
  report.OPTIONS, report.METRICS,
  examples = { "--interval 1s", "--by-comm -- make -j8" },
}

local waits = hist{ title = "run queue latency", unit = "ns", labels = { "comm" } }
report.start(waits, opts)

-- Bits of sched_switch's prev_state. A thread that is preempted has none of the low eight.
local BLOCKED, DEAD = 0xff, 0x30
local timer, asleep = require("latency").timer("runnable threads"), map("sleeping threads")

-- These two happen in the target's own threads, and so tell which those are.
tracepoint("sched:sched_wakeup_new", function() timer.start(args().pid) end)
tracepoint("sched:sched_switch", function()
  local thread, state = args().prev_pid, args().prev_state
  if thread == 0 or state & DEAD ~= 0 then return end
  if state & BLOCKED == 0 then timer.start(thread) else asleep[thread] = true end
end)

tracepoint("sched:sched_wakeup", { all = true }, function()
  local thread = args().pid
  if asleep[thread] then
    asleep[thread] = nil
    timer.start(thread)
  end
end)

tracepoint("sched:sched_switch", { all = true }, function()
  local waited = timer.stop(args().next_pid)
  if not waited then return end
  if opts.by_comm then waits:add(waited, args().next_comm) else waits:add(waited) end
end)
