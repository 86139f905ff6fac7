-- Print the calls of functions that take longer than a limit.

local columns = require("columns")
local latency = require("latency")
local units = require("units")
local opts = require("options").parse{
  about = "Prints each call of a user or kernel function that is slow, as it returns.",
  { "FUNCTION...", help = "a function or a wildcard, such as libc:fsync" },
  { "-k --kernel", help = "the functions are the kernel's" },
  { "-m --min TIME", type = "duration", default = "1ms", help = "the shortest call to print" },
  { "-S --stack", help = "print each call's user stack too" },
  require("report").ONLY,
  latency.TRAMPOLINE,
  columns.TIME,
  examples = { "libc:fsync --min 10ms --stack -p 1234", "--kernel vfs_read" },
}

local row = columns.new({
  { "pid", 7 }, { "tid", 7 }, { "comm", -16 },
  { "duration_ns", 10, title = "DURATION", format = units.duration }, { "result", 16 }, { "function" },
}, opts)

local probe = latency.on_return(opts.functions, opts, function(result)
  if elapsed() < opts.min then return end
  row(pid(), tid(), comm(), elapsed(), result, func())
  if opts.stack or opts.only then print(ustack{ only = opts.only }) end
end)
latency.report_cost{ probe }
