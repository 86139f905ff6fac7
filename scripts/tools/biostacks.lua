-- Add up the time of block I/O, by the stack that asked for it.

local report = require("report")
local opts = require("options").parse{
  about = "Adds up the time of block I/O requests, in the queue and on the device, by the stacks that made them.",
  report.SIDES,
  { "-H --histogram", help = "a histogram for each stack, instead of the sum" },
  { "-m --min TIME", type = "duration", default = "0", help = "pass over faster requests" },
  { "-D --disk NAME", help = "only this disk, such as nvme0n1" },
  report.OPTIONS, report.BY, report.PUSH,
  examples = { "--top 5 -d 10", "--save io.svg -- ./app" },
}
report.check_stacks(opts)

local labels = { "comm", "disk", "operation", opts.kernel and "kstack" or "ustack", "kstack" }
local time = (opts.histogram and hist or sum){ title = "block I/O time", unit = "ns", labels = labels }
report.start(time, opts)

require("blockio").watch(function(io)
  local ns, name = io.queue_ns + io.device_ns, io.comm or "[unknown]"
  if ns < opts.min or opts.disk and io.disk ~= opts.disk then return end
  if opts.user or opts.kernel then
    time:add(ns, name, io.disk, io.operation, opts.user and io.ustack or io.kstack)
  else
    time:add(ns, name, io.disk, io.operation, io.ustack, io.kstack)
  end
end, { stacks = true })
