-- Print host name look-ups, and how long they take.

local columns = require("columns")
local latency = require("latency")
local units = require("units")
local opts = require("options").parse{
  about = "Prints each host name look-up through the C library, with the time that it took.",
  { "-m --min TIME", type = "duration", default = "0", help = "pass over quicker look-ups" },
  { "-l --library FILE", default = "libc", help = "the file that holds getaddrinfo" },
  latency.TRAMPOLINE,
  columns.TIME,
  examples = { "--min 100ms", "-p 1234" },
}

local row = columns.new({
  { "pid", 7 }, { "comm", -16 }, { "duration_ns", 10, title = "DURATION", format = units.duration },
  { "found", -5 }, { "host" },
}, opts)

local function looked_up(name, found)
  if name ~= 0 and elapsed() >= opts.min then row(pid(), comm(), elapsed(), found, str(name)) end
end

local timed = {}
local function on_return(name, types, action)
  local options = { types = types, inlined = false, trampoline = opts.trampoline }
  timed[#timed + 1] = uretprobe({ file = opts.library, symbol = name }, options, action)
end

on_return("getaddrinfo", "int(char*)", function(failure, name) looked_up(name, failure == 0) end)
for _, variant in ipairs{ "gethostbyname", "gethostbyname2" } do
  on_return(variant, "void*(char*)", function(entry, name) looked_up(name, entry ~= 0) end)
end
latency.report_cost(timed)
