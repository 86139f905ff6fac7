-- Count calls of functions.

local report = require("report")
local opts = require("options").parse{
  about = "Counts calls of user or kernel functions.",
  { "FUNCTION...", help = "a function or a wildcard, such as libc:str*" },
  { "-k --kernel", help = "the functions are the kernel's" },
  { "-P --by-process", help = "count each process apart" },
  report.OPTIONS, report.METRICS,
  examples = { "'libc:str*' -- ls", "--kernel 'vfs_*' --interval 1s" },
}

local calls = count{ title = "calls", labels = { "function", "comm", "pid" } }
report.start(calls, opts)

local probe = opts.kernel and kprobe or uprobe
probe(opts.functions, function()
  if opts.by_process then calls:add(func(), comm(), pid()) else calls:add(func()) end
end)
