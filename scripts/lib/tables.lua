-- Prints shares, and comparisons of them: as tables, or as records under `-f json`.
--
--   require("tables").print_shares(samples:rows(), { by = "function", top = 10 })

local shares = require("tracelua.shares")

local tables = {}

local OVERVIEW_FUNCTIONS, OVERVIEW_STACKS = 12, 3

---@class tables.Settings
---@field by "function"|"line"|"module"|"thread"|"keys"
---@field top? integer
---@field sort? "self"|"total"
---@field absolute? boolean a comparison is of values, not of shares

local function percent(value, sum)
  return 100 * value / math.max(sum, 1)
end

local function amount(rows, sum)
  local about = describe_result(rows)
  local counts_values = rows[1] and type(rows[1].value) == "table"
  local unit = about.unit and not counts_values and about.unit .. " " or ""
  return printable(("%d %s%s"):format(sum, unit, about.title or about.kind))
end

local function warn_of_drops(rows)
  local dropped = describe_result(rows).dropped
  if dropped > 0 then warn(("the shares leave out %d updates that did not fit: raise max_keys"):format(dropped)) end
end

local function tally_of(rows, by, options)
  local tally = shares.tally(rows, by, options)
  if tally.used_outermost_frames and #rows > 0 then
    warn("no key names a thread, so each stack's outermost frame stands for it")
  end
  warn_of_drops(rows)
  return tally
end

-- Every column but the last is aligned right.
local function print_aligned(lines)
  local widths = {}
  for _, cells in ipairs(lines) do
    for i = 1, #cells - 1 do widths[i] = math.max(widths[i] or 0, #cells[i]) end
  end
  for _, cells in ipairs(lines) do
    for i = 1, #cells - 1 do cells[i] = (" "):rep(widths[i] - #cells[i]) .. cells[i] end
    print(table.concat(cells, "  "))
  end
end

local function record(share, by)
  return {
    [by == "line" and "function" or by] = share.name,
    module = by == "module" and share.name or share.module, file = share.file, line = share.line, tid = share.tid,
  }
end

local function add_figures(to, prefix, share, sum)
  for _, field in ipairs{ "self", "total" } do
    to[prefix .. field], to[prefix .. field .. "_percent"] = share[field], percent(share[field], sum)
  end
  return to
end

local function first(list, count)
  return table.move(list, 1, math.min(count or #list, #list), 1, {})
end

local function heading(by, shown, all)
  return ("by %s%s"):format(by, shown < all and (", the first %d of %d"):format(shown, all) or "")
end

--- Prints a tally's shares.
---@param tally shares.Tally
---@param what string what its sum is, such as `"168 samples"`
---@param settings tables.Settings
function tables.print_tally(tally, what, settings)
  local by = settings.by
  local all = tally:sorted(settings.sort)
  local shown = first(all, settings.top)
  if output_format() == "json" then
    for _, share in ipairs(shown) do print(add_figures(record(share, by), "", share, tally.sum)) end
    return
  end
  print(("%s, %s"):format(what, heading(by, #shown, #all)))
  local lines = { { "SELF%", "TOTAL%", "SELF", "TOTAL", by:upper() } }
  for i, share in ipairs(shown) do
    lines[i + 1] = {
      ("%.1f%%"):format(percent(share.self, tally.sum)), ("%.1f%%"):format(percent(share.total, tally.sum)),
      tostring(share.self), tostring(share.total), shares.label(share),
    }
  end
  if #shown > 0 then print_aligned(lines) end
end

--- Prints the self and total share of each function, line, module or thread.
---@param rows table
---@param settings tables.Settings
function tables.print_shares(rows, settings)
  local tally = tally_of(rows, settings.by)
  tables.print_tally(tally, amount(rows, tally.sum), settings)
end

-- Stacks that differ only in offsets, or in how often a function calls itself, are one.
local function hottest_stacks(rows)
  local list, by_text, sum = {}, {}, 0
  for _, row in ipairs(rows) do
    local parts = {}
    for _, stack in ipairs(shares.stacks(row)) do
      local last
      for _, name in ipairs(stack:names()) do
        if name == last then parts[#parts] = name .. " (recursive)" else parts[#parts + 1] = name end
        last = name
      end
      if not stack.complete then parts[#parts + 1] = "[incomplete]" end
    end
    local text, value = table.concat(parts, " < "), shares.value(row)
    if not by_text[text] then
      by_text[text] = { text = text, value = 0 }
      list[#list + 1] = by_text[text]
    end
    by_text[text].value, sum = by_text[text].value + value, sum + math.abs(value)
  end
  table.sort(list, function(a, b) return a.value > b.value or a.value == b.value and a.text < b.text end)
  return list, sum
end

--- Prints what fits a small terminal: the hottest functions, and then the hottest stacks, a line each.
---@param rows table
---@param columns integer the terminal's width
function tables.print_overview(rows, columns)
  tables.print_shares(rows, { by = "function", top = OVERVIEW_FUNCTIONS })
  if #rows == 0 then return end
  local stacks, sum = hottest_stacks(rows)
  print(("\nthe hottest of %d stacks, innermost first"):format(#stacks))
  for _, stack in ipairs(first(stacks, OVERVIEW_STACKS)) do
    local text = stack.text == "" and "[no stack]" or printable(stack.text)
    local line = ("%5.1f%%  %s"):format(percent(stack.value, sum), text)
    if columns > 3 and utf8.len(line) > columns then line = line:sub(1, utf8.offset(line, columns - 2) - 1) .. "..." end
    print(line)
  end
  print("\nFor more: --by function, --by stack, or --save FILE.svg for a flame graph.")
end

local ABSENT = { self = 0, total = 0 }

-- Rounded, so that changes which are equal tie.
local function size_of(change)
  return (math.abs(change) * 1e6 + 0.5) // 1
end

local DETAILS = {
  ["function"] = function(share) return share.file end,
  line = function(share) return share.line end,
  module = function(share) return share.name ~= "[unknown]" and share.name ~= "kernel" end,
}

local function has_detail(tally, by)
  for _, share in pairs(DETAILS[by] and tally.by_id or {}) do
    if DETAILS[by](share) then return true end
  end
  return false
end

-- A format may have only names, and what one result lacks must not show as a change.
local function comparable_tallies(rows, base_rows, by)
  local new, base = tally_of(rows, by, { portable = true }), tally_of(base_rows, by, { portable = true })
  if has_detail(new, by) == has_detail(base, by) then return new, base end
  if by ~= "function" then error(("only one of the two results has %ss; compare them by function"):format(by), 0) end
  local names_only = { portable = true, files = false }
  return shares.tally(rows, by, names_only), shares.tally(base_rows, by, names_only)
end

--- Compares two results, the largest change first. Each record names a function or the like, and has `self`,
--- `total` and their `_percent`, the same four with `base_`, and `self_change` and `total_change`.
---@param rows table
---@param base_rows table
---@param settings tables.Settings
---@return table[] records
---@return { sum: integer, base_sum: integer, count: integer } about `count` is of the records before `top` cut them
function tables.compare(rows, base_rows, settings)
  local new, base = comparable_tallies(rows, base_rows, settings.by)
  local suffix, records, rank_of = settings.absolute and "" or "_percent", {}, {}
  local function add(share)
    local it = add_figures(record(share, settings.by), "", new.by_id[share.id] or ABSENT, new.sum)
    add_figures(it, "base_", base.by_id[share.id] or ABSENT, base.sum)
    it.self_change = it["self" .. suffix] - it["base_self" .. suffix]
    it.total_change = it["total" .. suffix] - it["base_total" .. suffix]
    local sizes = { self = size_of(it.self_change), total = size_of(it.total_change) }
    local rank = { sizes[settings.sort] or math.max(sizes.self, sizes.total), sizes.self, id = share.id }
    records[#records + 1], rank_of[it] = it, rank
  end
  -- Folded stacks may start with the program's name, which need not be the same in both.
  for one, other in pairs{ [new] = base, [base] = new } do
    local root = one.root
    if root and root.self == 0 and not other.by_id[root.id] then one.by_id[root.id] = nil end
  end
  for _, share in pairs(new.by_id) do add(share) end
  for id, share in pairs(base.by_id) do
    if not new.by_id[id] then add(share) end
  end
  table.sort(records, function(a, b)
    local x, y = rank_of[a], rank_of[b]
    for i = 1, 2 do
      if x[i] ~= y[i] then return x[i] > y[i] end
    end
    return x.id < y.id
  end)
  return first(records, settings.top), { sum = new.sum, base_sum = base.sum, count = #records }
end

--- Prints what `compare` gives.
---@param rows table
---@param base_rows table
---@param settings tables.Settings
function tables.print_comparison(rows, base_rows, settings)
  local by = settings.by
  local records, about = tables.compare(rows, base_rows, settings)
  if output_format() == "json" then
    for _, it in ipairs(records) do print(it) end
    return
  end
  print(("%s against %s in the base, %s"):format(
    amount(rows, about.sum), amount(base_rows, about.base_sum), heading(by, #records, about.count)))
  local suffix, figure, change = "_percent", "%.1f%%", "%+.1f"
  if settings.absolute then suffix, figure, change = "", "%d", "%+d" end
  local lines = { { "SELF", "BASE", "CHANGE", "  TOTAL", "BASE", "CHANGE", by:upper() } }
  for i, it in ipairs(records) do
    local cells = {}
    for _, field in ipairs{ "self", "total" } do
      cells[#cells + 1] = figure:format(it[field .. suffix])
      cells[#cells + 1] = figure:format(it["base_" .. field .. suffix])
      cells[#cells + 1] = change:format(it[field .. "_change"])
    end
    cells[#cells + 1] = shares.label{ name = it["function"] or it[by], file = it.file, line = it.line }
    lines[i + 1] = cells
  end
  print_aligned(lines)
end

return tables
