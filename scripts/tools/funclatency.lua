-- Show how long functions take, as histograms with percentiles.

local latency, report, units = require("latency"), require("report"), require("units")
local opts = require("options").parse{
  about = "Times calls of user or kernel functions, with a histogram for each function.",
  { "FUNCTION...", help = "a function or a wildcard, such as libc:read" },
  { "-k --kernel", help = "the functions are the kernel's" },
  { "-u --unit UNIT", choices = { "ns", "us", "ms" }, default = "ns", help = "the unit of time" },
  latency.TRAMPOLINE, report.OPTIONS, report.METRICS,
  examples = { "libc:read -p 1234", "--kernel vfs_fsync_range --unit us" },
}

local durations = hist{ title = "latency", unit = opts.unit, labels = { "function" } }
report.start(durations, opts)

local probe = latency.on_return(opts.functions, opts, function()
  durations:add(elapsed() // units[opts.unit], func())
end)
latency.report_cost{ probe }
