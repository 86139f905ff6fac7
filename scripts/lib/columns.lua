-- Rows printed as they come: aligned under a header as text, objects under `-f json`.
--
--   local row = require("columns").new{ { "pid", 7 }, { "comm", -16 }, { "path" } }
--   uprobe("libc:open", function(path) row(pid(), comm(), str(path)) end)

local columns = {}

---@class columns.Column
---@field [1] string the field's name in JSON
---@field [2]? integer the width: aligned right, or left if negative. A longer value is not truncated.
---@field title? string the heading; by default the name in capitals
---@field format? string|fun(value: any): string formats the value as text; JSON has the raw value

--- An entry for `options.parse` that produces the setting `time` of `new`.
columns.TIME = { "-T --time", help = "show the time of day of each event; in JSON, time_ns since 1970" }

--- Formats a `walltime()` as the local time of day, such as `"14:03:59.123456"`.
---@param nanoseconds integer
---@return string
function columns.time_of_day(nanoseconds)
  return ("%s.%06d"):format(os.date("%H:%M:%S", nanoseconds // 1000000000), nanoseconds // 1000 % 1000000)
end

local TIME_COLUMN = { "time_ns", -15, title = "TIME", format = columns.time_of_day }

local function pad(text, width)
  local gap = (" "):rep(math.abs(width or 0) - (utf8.len(text) or #text))
  return width and width > 0 and gap .. text or text .. gap
end

local function cell(column, value)
  if value == nil then return "-" end
  local format = column.format or tostring
  return printable(type(format) == "string" and format:format(value) or format(value))
end

local function print_line(spec, cells)
  for i, column in ipairs(spec) do
    local is_open_end = i == #spec and (column[2] or 0) <= 0
    cells[i] = is_open_end and cells[i] or pad(cells[i], column[2])
  end
  print(table.concat(cells, " "))
end

local function print_header(spec)
  local titles = {}
  for i, column in ipairs(spec) do titles[i] = column.title or column[1]:upper() end
  print_line(spec, titles)
end

local function row_printer(spec)
  if output_format() == "json" then
    return function(...)
      local values, record = { ... }, {}
      for i, column in ipairs(spec) do record[column[1]] = values[i] end
      print(record)
    end
  end
  return function(...)
    local values, cells = { ... }, {}
    for i, column in ipairs(spec) do cells[i] = cell(column, values[i]) end
    print_line(spec, cells)
  end
end

--- Returns a function that prints one row from its arguments, a value for each column. The header
--- prints when tracing starts. Control characters in a value are escaped, so a row is one line.
---@param spec columns.Column[]
---@param settings? { time: boolean? } `time` puts the event's time before the other columns
---@return fun(...: any)
function columns.new(spec, settings)
  if settings and settings.time then
    local row = columns.new{ TIME_COLUMN, table.unpack(spec) }
    return function(...) row(walltime(), ...) end
  end
  if output_format() ~= "json" then on_start(function() print_header(spec) end) end
  return row_printer(spec)
end

--- Prints a whole table now: a header, and a row for each list of values.
---@param spec columns.Column[]
---@param rows any[][]
---@param settings? { time: boolean? } `time` puts the present time before the other columns
function columns.print(spec, rows, settings)
  local now = settings and settings.time and walltime()
  local all = now and { TIME_COLUMN, table.unpack(spec) } or spec
  if output_format() ~= "json" then print_header(all) end
  local row = row_printer(all)
  for _, values in ipairs(rows) do
    if now then row(now, table.unpack(values, 1, #spec)) else row(table.unpack(values, 1, #spec)) end
  end
end

return columns
