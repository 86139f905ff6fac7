-- Print calls of functions, with their arguments and results.

local columns = require("columns")
local options, units = require("options"), require("units")
local opts = options.parse{
  about = "Prints each call of a user or kernel function with its arguments, and each return with its result.",
  { "FUNCTION...", help = "a function or a wildcard, such as libc:open*" },
  { "-k --kernel", help = "the functions are the kernel's" },
  { "-s --strings LIST", help = "the arguments to show as strings, by position: 1,3" },
  { "-t --types TYPE", help = "the C type where there is no debug info, such as 'int(char*, long)'" },
  { "-E --entries", help = "leave out the returns" },
  { "-S --stack", help = "print each call's user stack too" },
  require("report").ONLY,
  columns.TIME,
  examples = { "libc:open --strings 1 -- cat /etc/hostname", "./app:parse --types 'int(char*, long)' -p 1234" },
}

local string_positions = {}
for position in (opts.strings or ""):gmatch("[^,]+") do
  if not position:find("^%s*[1-8]%s*$") then options.fail("--strings takes positions from 1 to 8, such as 1,3") end
  string_positions[#string_positions + 1] = tonumber(position)
end

local function show(value)
  if type(value) == "string" then return '"' .. value:gsub('["\\]', "\\%0") .. '"' end
  local is_small = math.type(value) ~= "integer" or -0x100000 < value and value < 0x100000
  return is_small and tostring(value) or ("0x%x"):format(value)
end

local function show_all(arguments, texts)
  local shown = {}
  for i, value in ipairs(arguments) do shown[i] = texts[i] or value and show(value) or "?" end
  return "(" .. table.concat(shown, ", ") .. ")"
end

-- A language's own value takes the place of its number in text, and stands beside it in JSON.
local spec = {
  { "tid", 7 }, { "comm", -16 }, { "event", -6 }, { "function", -20 },
  { "duration_ns", 10, title = "DURATION", format = units.duration },
  { "result", 14 }, { "arguments" },
}
local is_json = output_format() == "json"
if is_json then spec[#spec + 1] = { "pretty" } end
local row = columns.new(spec, opts)

local on_call, on_return = opts.kernel and kprobe or uprobe, opts.kernel and kretprobe or uretprobe

-- The kernel can follow named parameters where the functions differ in how many they have.
local entries = on_call(opts.functions, { types = opts.types }, function(a1, a2, a3, a4, a5, a6, a7, a8, ...)
  local strings = {}
  -- With its type, an argument may say how long it is.
  for _, i in ipairs(string_positions) do
    local typed = args()[i]
    strings[i] = typed and str(typed)
  end
  local given, arguments, texts = { a1, a2, a3, a4, a5, a6, a7, a8, ... }, {}, {}
  -- `false` stands for an argument that cannot be had.
  for _, typed in pairs(args()) do
    local i = #arguments + 1
    arguments[i] = strings[i] or given[i] or false
    texts[i] = not strings[i] and pretty(typed) or nil
  end
  local text = show_all(arguments, texts)
  row(tid(), comm(), "call", func(), nil, nil, is_json and arguments or text, next(texts) and text)
  if opts.stack or opts.only then print(ustack{ only = opts.only }) end
end)

if not opts.entries then
  local returns = on_return(opts.functions, { types = opts.types }, function(result)
    local text = pretty(args()[-1])
    if not is_json then result = text or result and show(result) end
    row(tid(), comm(), "return", func(), elapsed(), result, nil, text)
  end)
  require("latency").report_cost({ returns }, entries)
end
