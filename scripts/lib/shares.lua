-- Self and total shares of the functions, lines, modules or threads in rows that have stacks.
--
--   local tally = require("shares").tally(samples:rows(), "function")
--   for _, share in ipairs(tally:sorted()) do print(share.name, share.self / tally.sum) end

local shares = {}

---@class shares.Share
---@field name string a function, a module or a thread's name
---@field module? string
---@field file? string of a line, or of a Python function
---@field line? integer
---@field tid? integer
---@field self integer the value of the rows in which it is innermost
---@field total integer the value of the rows that it is in at all; recursion counts once
---@field id string the same in every tally of this kind
---@field callers? table<string, integer> by each caller's `id`, the value of the rows in which it calls this

--- `tally:sorted(order)` lists the shares by `"self"` (the default), `"total"` or `"name"`. `tally:add(other, factor)`
--- adds another tally, or with a factor of -1 takes it away again.
---@class shares.Tally
---@field sum integer what the shares are of: the sum of the values' sizes
---@field by_id table<string, shares.Share>
---@field root? shares.Share the outermost frame, if every row has the same
local Tally = {}
Tally.__index = Tally

local NO_STACK = "[no stack]"
local MAX_SUM = 2 ^ 62

-- Folded stacks have only names, in which some tools say more: `schedule_[k]`, `work (app.py:12)`.
local function unfold(name)
  local bare, mark = name:match("^(.+)_%[([%w])%]$")
  if bare then return bare, mark == "k" and "kernel" or nil end
  local called, file, line = name:match("^(.+) %((.+%.py):?(%d*)%)$")
  if not called then called, file, line = name:match("^(.+) %((<.+>):(%d+)%)$") end
  if called then return called, "[python]", file, math.tointeger(tonumber(line)) end
  return name
end

-- For each way to group frames, what tells one group from another.
local GROUPS = {
  -- Python's functions share a module, and only their files tell them apart.
  ["function"] = function(name, module, file) return name, module, module == "[python]" and file or nil end,
  line = function(name, module, file, line) return name, module, line and file, file and line end,
  module = function(_, module) return module or "[unknown]" end,
}

local function share_of(tally, name, module, file, line, tid)
  if tally.is_portable then module, file, tid = nil, file and file:match("[^/]*$"), nil end
  if tally.ignores_files then file = nil end
  local id = table.concat({ name, module or "", file or "", line or tid or "" }, "\0")
  local share = tally.by_id[id]
  if not share then
    share = { id = id, name = name, module = module, file = file, line = line, tid = tid, self = 0, total = 0 }
    tally.by_id[id] = share
  end
  return share
end

local function subtable(parent, key)
  local child = {}
  parent[key] = child
  return child
end

local NONE = {}

-- Gives a function from a stack to its frames' shares. Most frames repeat, so it keeps what it has worked out.
local function frame_reader(tally, by)
  local group, known = GROUPS[by], {}
  return function(stack)
    local list, modules, files = stack:names(), stack:fields("module"), by == "line" and stack:fields("file")
    local lines = by == "line" and stack:fields("line") or NONE
    for i = 1, #list do
      local name, module, line = list[i], modules[i], lines[i] or nil
      if module == "[python]" then files = files or stack:fields("file") end
      local file = (line or module == "[python]") and files[i] or nil
      local names = known[module] or subtable(known, module)
      local places = names[name] or subtable(names, name)
      if file then places = places[file] or subtable(places, file) end
      local share = places[line or 0]
      if not share then
        if module == "" and not line then
          share = share_of(tally, group(unfold(name)))
        else
          share = share_of(tally, group(name, module ~= "" and module or nil, file, line))
        end
        places[line or 0] = share
      end
      list[i] = share
    end
    return list
  end
end

local function is_stack(key)
  return type(key) == "userdata" and key.complete ~= nil
end

--- The stacks among a row's keys, innermost first: the kernel's, and then the others from the last key.
---@param row table
---@return Stack[]
function shares.stacks(row)
  local stacks, in_kernel = {}, 0
  for i = row.keys.n or #row.keys, 1, -1 do
    local key = row.keys[i]
    if is_stack(key) then
      local is_kernel = #key > 0 and key[1].address < 0
      if is_kernel then in_kernel = in_kernel + 1 end
      table.insert(stacks, is_kernel and in_kernel or #stacks + 1, key)
    end
  end
  return stacks
end

--- Whether any row has a stack among its keys.
---@param rows table
---@return boolean
function shares.have_stacks(rows)
  for _, row in ipairs(rows) do
    if shares.stacks(row)[1] then return true end
  end
  return false
end

--- A row's value, or for a histogram how many values it has.
---@param row table
---@return integer
function shares.value(row)
  return type(row.value) == "table" and row.value.count or row.value
end

--- The keys of a row that are not stacks, as text.
---@param row table
---@return string[]
function shares.plain_keys(row)
  local texts = {}
  for i = 1, row.keys.n or #row.keys do
    if not is_stack(row.keys[i]) then texts[#texts + 1] = tostring(row.keys[i]) end
  end
  return texts
end

local function frames_of_row(tally, by)
  local read = frame_reader(tally, by)
  return function(row)
    local path
    for _, stack in ipairs(shares.stacks(row)) do
      local part = read(stack)
      path = path and table.move(part, 1, #part, #path + 1, path) or part
    end
    return path and path[1] and path or { share_of(tally, NO_STACK) }
  end
end

-- Without a key that names the thread, the outermost frame does, as in folded stacks.
local function thread_of_row(tally, labels)
  local position = {}
  for i, label in ipairs(labels) do position[label] = i end
  local named = position.comm or position.thread or position.thread_name or position["thread.name"]
  tally.used_outermost_frames = not named
  return function(row)
    local name, tid = row.keys[named], math.tointeger(tonumber(row.keys[position.tid] or ""))
    if not named then
      local stacks = shares.stacks(row)
      local outermost = stacks[#stacks]
      name = outermost and #outermost > 0 and outermost[#outermost].name or nil
    end
    return { share_of(tally, tostring(name or "[unknown]"), nil, nil, nil, tid) }
  end
end

-- `last_row_of` keeps a call that recurs in one row from counting again.
local function add_callers(path, value, row, last_row_of)
  local outer_python = path[#path].module == "[python]" and path[#path]
  for i = #path - 1, 1, -1 do
    local callee, caller = path[i], path[i + 1]
    -- The interpreter's own frames lie between Python's.
    if callee.module == "[python]" then caller, outer_python = outer_python or caller, callee end
    local last_rows = last_row_of[callee] or subtable(last_row_of, callee)
    if last_rows[caller] ~= row then
      local callers = callee.callers or subtable(callee, "callers")
      last_rows[caller], callers[caller.id] = row, (callers[caller.id] or 0) + value
    end
  end
end

--- An empty tally, to `add` others to.
---@return shares.Tally
function shares.new()
  return setmetatable({ sum = 0, by_id = {} }, Tally)
end

---@class shares.Options
---@field callers? boolean
---@field portable? boolean leaves out modules, folders and thread ids
---@field files? boolean `false` leaves out the files of Python's functions

--- Adds up rows. An inlined function counts as a function of its own. `by = "keys"` is for rows without stacks.
---@param rows table from `a:rows()`, `a:take()` or `load_result`
---@param by "function"|"line"|"module"|"thread"|"keys"
---@param options? shares.Options
---@return shares.Tally
function shares.tally(rows, by, options)
  options = options or {}
  local tally, path_of = shares.new(), nil
  tally.is_portable, tally.ignores_files = options.portable, options.files == false
  if by == "thread" then
    path_of = thread_of_row(tally, describe_result(rows).labels)
  elseif by == "keys" then
    path_of = function(row) return { share_of(tally, table.concat(shares.plain_keys(row), "  ")) } end
  elseif GROUPS[by] then
    path_of = frames_of_row(tally, by)
  else
    error(("shares are by function, line, module, thread or keys, not %s"):format(by), 2)
  end

  local last_row_of, last_row_of_call = {}, {}
  for number, row in ipairs(rows) do
    local path, value = path_of(row), shares.value(row)
    if tally.sum + math.abs(value + 0.0) > MAX_SUM then error("the values add up to more than 62 bits hold", 0) end
    tally.sum, path[1].self = tally.sum + math.abs(value), path[1].self + value
    for i = 1, #path do
      local share = path[i]
      if last_row_of[share] ~= number then last_row_of[share], share.total = number, share.total + value end
    end
    tally.root = (number == 1 or tally.root == path[#path]) and path[#path] or nil
    if options.callers then add_callers(path, value, number, last_row_of_call) end
  end
  return tally
end

function Tally:add(other, factor)
  factor = factor or 1
  self.sum = self.sum + factor * other.sum
  for id, theirs in pairs(other.by_id) do
    local ours = share_of(self, theirs.name, theirs.module, theirs.file, theirs.line, theirs.tid)
    ours.self, ours.total = ours.self + factor * theirs.self, ours.total + factor * theirs.total
    for caller, value in pairs(theirs.callers or NONE) do
      local callers = ours.callers or subtable(ours, "callers")
      local sum = (callers[caller] or 0) + factor * value
      callers[caller] = sum ~= 0 and sum or nil
    end
    if ours.total == 0 then self.by_id[id] = nil end
  end
end

function Tally:sorted(order)
  local list = {}
  for _, share in pairs(self.by_id) do list[#list + 1] = share end
  local first, second = order or "self", order == "total" and "self" or "total"
  table.sort(list, function(a, b)
    if first ~= "name" then
      if a[first] ~= b[first] then return a[first] > b[first] end
      if a[second] ~= b[second] then return a[second] > b[second] end
    end
    if a.name ~= b.name then return a.name < b.name end
    return a.id < b.id
  end)
  return list
end

--- A share's name and place, on one printable line, such as `"parse (app) lexer.c:40"`.
---@param share shares.Share
---@return string
function shares.label(share)
  local note = share.module or share.tid
  if note == "[python]" or share.module and share.name:find(share.module .. "+0x", 1, true) then note = nil end
  return printable(share.name .. (note and (" (%s)"):format(note) or "")
    .. (share.file and " " .. share.file or "") .. (share.line and ":" .. share.line or ""))
end

return shares
