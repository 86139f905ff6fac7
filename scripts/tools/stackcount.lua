-- Count the stacks that lead to a function or a tracepoint.

local options, report = require("options"), require("report")
local opts = options.parse{
  about = "Counts the stacks that lead to a function or a tracepoint.",
  { "PROBE...", help = "a function or a wildcard, such as libc:malloc" },
  { "-k --kernel", help = "the probes are kernel functions" },
  { "-t --tracepoint", help = "the probes are tracepoints" },
  { "-m --mode MODE", choices = { "auto", "dwarf", "fp" }, default = "auto", help = "how to walk user stacks" },
  report.ONLY,
  report.BY,
  report.OPTIONS,
  report.PUSH,
  examples = { "libc:malloc --save malloc.svg -- ./app", "--tracepoint syscalls:sys_enter_write -p 1234" },
}
if opts.kernel and opts.tracepoint then options.fail("choose one of --kernel and --tracepoint") end
report.check_stacks{ only = opts.only, mode = opts.mode }

local calls = count{ title = "calls", labels = { "comm", "ustack", "kstack" } }
report.start(calls, opts)

local probe = opts.kernel and kprobe or opts.tracepoint and tracepoint or uprobe
if probe ~= uprobe and not opts.only then
  probe(opts.probes, function() calls:add(comm(), ustack(opts.mode), kstack()) end)
else
  probe(opts.probes, function() calls:add(comm(), ustack{ mode = opts.mode, only = opts.only }) end)
end
