-- Add up the time that threads spend blocked, by stack.

local report = require("report")
local opts = require("options").parse{
  about = "Adds up blocked time by user and kernel stack. Code needs no frame pointers.",
  report.SIDES,
  { "-m --min TIME", type = "duration", default = "0", help = "pass over shorter sleeps" },
  { "--uninterruptible", help = "only sleeps that no signal ends, which mostly wait for disks" },
  { "--preempted", help = "also the time that threads wait after they are preempted" },
  report.ONLY,
  report.BY,
  report.OPTIONS,
  report.PUSH,
  examples = { "--save blocked.svg -- ./app", "-p 1234 -d 10 --top 5" },
}
report.check_stacks(opts)
local is_user_only = opts.user or opts.only ~= nil

local labels = { "comm", opts.kernel and "kstack" or "ustack", "kstack" }
local blocked = sum{ title = "blocked", unit = "us", labels = labels }

require("offcpu").watch(function(nanoseconds, sleep)
  if nanoseconds < opts.min then return end
  if is_user_only or opts.kernel then
    blocked:add(nanoseconds // 1000, sleep.comm, sleep.ustack or sleep.kstack)
  else
    blocked:add(nanoseconds // 1000, sleep.comm, sleep.ustack, sleep.kstack)
  end
end, {
  ustack = not opts.kernel, kstack = not is_user_only, only = opts.only,
  uninterruptible = opts.uninterruptible, preempted = opts.preempted,
})

-- After the watch, so that the last report has the sleeps that are still in progress.
report.start(blocked, opts)
