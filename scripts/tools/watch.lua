-- Say who writes a variable.

local columns, options, report = require("columns"), require("options"), require("report")
local opts = options.parse{
  about = "Counts the stacks that write to a variable or an address, or prints each write.",
  { "PLACE", help = "a variable with its fields, such as settings.level, or an address" },
  { "-a --access", help = "reads count too" },
  { "--size BYTES", type = "integer", min = 1, help = "watch 1, 2, 4 or 8 bytes from the start of the place" },
  { "--each", help = "print each access with its value and stack, instead of counting" },
  columns.TIME,
  report.ONLY,
  report.BY,
  report.OPTIONS,
  report.PUSH,
  examples = { "settings.level -- ./app", "libc:environ --each -p 1234", "0x55d0c0de92a0 --size 4 -p 1234" },
}
if opts.each and report.is_asked(opts) then
  options.fail("--each prints as it goes, so --top, --by, --save, --push and --interval do not apply")
end
if opts.time and not opts.each then options.fail("--time is for --each") end

local place = opts.place:match("^0x%x+$") and tonumber(opts.place) or opts.place
local how = { size = opts.size, on = opts.access and "access" or "write" }

if opts.each then
  local row = columns.new({ { "pid", 7 }, { "tid", 7 }, { "comm", -16 }, { "value" } }, opts)
  watchpoint(place, how, function(value)
    row(pid(), tid(), comm(), value)
    print(ustack{ only = opts.only })
  end)
else
  local accesses = count{ title = opts.access and "accesses" or "writes", labels = { "comm", "ustack" } }
  report.start(accesses, opts)
  watchpoint(place, how, function() accesses:add(comm(), ustack{ only = opts.only }) end)
end
