-- Show how many threads wait for each CPU.

local report = require("report")
local opts = require("options").parse{
  about = "Shows a histogram of how many threads wait for a CPU. With a target, for the CPUs that it is running on.",
  { "-C --by-cpu", help = "a histogram for each CPU" },
  { "-F --hz RATE", type = "integer", min = 1, default = 99, help = "samples a second" },
  report.OPTIONS, report.METRICS,
  examples = { "--interval 1s", "--by-cpu -d 10" },
}

local function has(record, field) return (pcall(offsetof, record, field)) end
if not has("struct cfs_rq", "rq") then
  warn("runqlen: this kernel's tasks do not lead to their run queue, as it lacks CONFIG_FAIR_GROUP_SCHED")
  exit(1)
end

-- Since Linux 6.12, a thread that has gone to sleep may stay in the queue for a while.
local counts_runnable, counts_delayed = has("struct cfs_rq", "h_nr_runnable"), has("struct cfs_rq", "h_nr_delayed")
local function sleeping(fair)
  if counts_delayed then return fair.h_nr_delayed end
  return counts_runnable and fair.h_nr_queued - fair.h_nr_runnable or 0
end

local lengths = lhist(0, 256, 1, { title = "run queue length", labels = { "cpu" } })
report.start(lengths, opts)

sampler(opts.hz, function()
  local task = curtask()
  local queue = task.se.cfs_rq.rq
  local waiting = math.max(queue.nr_running - sleeping(queue.cfs) - (task.pid == 0 and 0 or 1), 0)
  if opts.by_cpu then lengths:add(waiting, cpu()) else lengths:add(waiting) end
end)
