-- Show how long block devices take.

local report = require("report")
local opts = require("options").parse{
  about = "Shows a histogram of the time that requests spend on each disk.",
  { "-Q --queued", help = "count the time in the kernel's queues too" },
  { "-O --by-operation", help = "keep reads, writes and the rest apart" },
  { "-D --disk NAME", help = "only this disk, such as nvme0n1" },
  report.OPTIONS, report.METRICS,
  examples = { "--interval 1s", "--by-operation --disk sda" },
}

local latency = hist{ title = "block I/O latency", unit = "ns", labels = { "disk", "operation" } }
report.start(latency, opts)

require("blockio").watch(function(io)
  if opts.disk and io.disk ~= opts.disk then return end
  local ns = opts.queued and io.queue_ns + io.device_ns or io.device_ns
  if opts.by_operation then latency:add(ns, io.disk, io.operation) else latency:add(ns, io.disk) end
end)
