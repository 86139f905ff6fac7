-- Adds up bytes that go in two directions, and prints a table with the busiest rows first.
--
--   local add = traffic.start({ { "comm", -16 } }, { "read", "written" }, opts)
--   tracepoint("syscalls:sys_exit_read", function(n) if n > 0 then add("read", n, comm()) end end)

local columns, units = require("columns"), require("units")

local traffic = {}

--- Entries for `options.parse` that produce the settings of `start`.
traffic.OPTIONS = {
  { "-n --top N", type = "integer", min = 1, help = "print only the N busiest rows" },
  { "-i --interval TIME", type = "duration", min = 1, help = "report this often, and start afresh each time" },
  { "--sort ORDER", choices = { "bytes", "calls" }, default = "bytes", help = "what makes a row busy" },
  { "-T --time", help = "show the time of day of each report; in JSON, time_ns since 1970" },
}

---@class traffic.Column: columns.Column
---@field decode? fun(key: any): any makes the column's value from the key that the kernel had

-- Joins the two directions of each key into one row.
local function join(rows, key_count, first_direction)
  local joined, by_key = {}, {}
  for _, row in ipairs(rows) do
    local key = tuple(table.unpack(row.keys, 2, key_count + 1))
    local both = by_key[key] or { key = key, order = #joined + 1, calls = 0, bytes = 0, 0, 0, 0, 0 }
    by_key[key], joined[both.order] = both, both
    local at = row.keys[1] == first_direction and 1 or 3
    both[at], both[at + 1] = row.value.count, row.value.sum
    both.calls, both.bytes = both.calls + row.value.count, both.bytes + row.value.sum
  end
  return joined
end

--- Reports at the end of the run, and each `interval`. Returns a function that counts one call.
--- A row has, for a direction `read`, the columns `read_calls` and `read_bytes`. They come after
--- the keys, except that a last key without a width stays last.
---@param keys traffic.Column[]
---@param directions [string, string]
---@param settings { top: integer?, interval: integer?, sort: "bytes"|"calls"?, time: boolean? }
---@return fun(direction: string, bytes: integer, ...: any)
function traffic.start(keys, directions, settings)
  local spec, place = { table.unpack(keys) }, keys[#keys][2] and #keys + 1 or #keys
  for i, name in ipairs(directions) do
    table.insert(spec, place + 2 * i - 2, { name .. "_calls", 8, title = "CALLS" })
    table.insert(spec, place + 2 * i - 1, { name .. "_bytes", 10, title = name:upper(), format = units.size })
  end
  local totals, measure, is_first = stats{ title = "traffic", quiet = true }, settings.sort or "bytes", true

  local function is_busier(a, b) return a[measure] > b[measure] or a[measure] == b[measure] and a.order < b.order end

  local function emit()
    local rows, lines = join(totals:take(), #keys, directions[1]), {}
    table.sort(rows, is_busier)
    for i = 1, math.min(#rows, settings.top or #rows) do
      local values = table.move(rows[i], 1, 4, place, {})
      for k, column in ipairs(keys) do
        local key = rows[i].key[k]
        values[k < place and k or k + 4] = column.decode and column.decode(key) or key
      end
      lines[i] = values
    end
    if not is_first and output_format() ~= "json" then print() end
    is_first = false
    columns.print(spec, lines, settings)
  end
  if settings.interval then interval(settings.interval / 1e9, emit) end
  on_end(emit)

  return function(direction, bytes, ...) totals:add(bytes, direction, ...) end
end

return traffic
