-- The screen of `top`: a list of hot functions to scroll and sort, and the callers of each.
--
--   local list = require("hotlist").new()
--   local view = require("screen").open{ draw = list.draw, key = list.key }
--   list.show(require("shares").tally(rows, "function", { callers = true }), "My samples")

local shares = require("tracelua.shares")

local hotlist = {}

local ORDERS = { s = "self", t = "total", n = "name" }
local OPENS = { enter = true, right = true, c = true }
local CLOSES = { escape = true, left = true, backspace = true }
-- The title, a blank line, the columns' heading and the keys.
local FIXED_ROWS = 4

local function percent(value, sum)
  return ("%6.1f%%"):format(100 * value / math.max(sum, 1))
end

local function functions_page(tally, order)
  local function title(name) return (order == name and "*" or "") .. name:upper() end
  local heading = ("%7s %7s %8s  %s"):format(title("self"), title("total"), "SAMPLES",
    order == "name" and "*FUNCTION" or "FUNCTION")
  return tally:sorted(order), heading, function(share)
    return ("%s %s %8d  %s"):format(percent(share.self, tally.sum), percent(share.total, tally.sum),
      order == "total" and share.total or share.self, shares.label(share))
  end
end

local function callers_page(tally, subject)
  local callee = tally.by_id[subject.id] or { total = 0 }
  local values, callers = callee.callers or {}, {}
  for id in pairs(values) do callers[#callers + 1] = tally.by_id[id] end
  table.sort(callers, function(a, b)
    return values[a.id] > values[b.id] or values[a.id] == values[b.id] and a.id < b.id
  end)
  local heading = ("%7s %7s %8s  CALLERS OF %s"):format("OF IT", "OF ALL", "SAMPLES", shares.label(subject))
  return callers, heading, function(caller)
    local value = values[caller.id]
    return ("%s %s %8d  %s"):format(
      percent(value, callee.total), percent(value, tally.sum), value, shares.label(caller))
  end
end

---@class hotlist.List
---@field show fun(tally: shares.Tally, title: string) sets what the next `draw` shows
---@field draw fun(columns: integer, rows: integer): table for `screen.open`
---@field key fun(name: string) for `screen.open`

--- Makes a list. The arrows, `j` and `k` move; `s`, `t` and `n` sort; Enter shows callers, and Escape goes back.
---@param more_keys? string describes the script's own keys, for the bottom line
---@return hotlist.List
function hotlist.new(more_keys)
  local list, tally, title, order, height = {}, shares.new(), "", "self", 1
  -- The list of functions, and then the callers that were opened. Once moved, a cursor follows its function.
  local pages = { { cursor = 1, first = 1 } }

  local function current_page()
    local page = pages[#pages]
    local items, heading, format
    if page.subject then
      items, heading, format = callers_page(tally, page.subject)
    else
      items, heading, format = functions_page(tally, order)
    end
    for i, item in ipairs(items) do
      if item.id == page.followed then page.cursor = i end
    end
    page.cursor = math.max(math.min(page.cursor, #items), 1)
    return page, items, heading, format
  end

  function list.show(new_tally, new_title) tally, title = new_tally, new_title end

  function list.draw(_, rows)
    local page, items, heading, format = current_page()
    height = math.max(rows - FIXED_ROWS, 1)
    page.first = math.max(math.min(page.first, page.cursor, #items - height + 1), page.cursor - height + 1, 1)
    local lines = { { title, "bold" }, "", { heading, "bold" } }
    for i = page.first, page.first + height - 1 do
      lines[#lines + 1] = items[i] and { format(items[i]), i == page.cursor and "reverse" or nil } or ""
    end
    if #items == 0 then lines[FIXED_ROWS] = page.subject and "  no callers" or "  no samples" end
    local keys = page.subject and "Enter callers  Esc back" or "Enter callers  s/t/n sort self/total/name"
    lines[#lines + 1] = { ("%s  %s"):format(more_keys or "", keys):match("^ *(.*)"), "dim" }
    return lines
  end

  function list.key(name)
    local page, items = current_page()
    local steps = { up = -1, k = -1, down = 1, j = 1, pageup = -height, pagedown = height, ["end"] = #items }
    if steps[name] and #items > 0 then
      page.cursor = math.max(math.min(page.cursor + steps[name], #items), 1)
      page.followed = items[page.cursor].id
    elseif name == "home" then
      page.cursor, page.followed = 1, nil
    elseif ORDERS[name] then
      order, pages = ORDERS[name], { { cursor = 1, first = 1 } }
    elseif OPENS[name] and #items > 0 then
      pages[#pages + 1] = { subject = items[page.cursor], cursor = 1, first = 1 }
    elseif CLOSES[name] and page.subject then
      pages[#pages] = nil
    end
  end

  return list
end

return hotlist
