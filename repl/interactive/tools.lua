-- `tool()` and `stop()`. A tool runs with globals and libraries of its own, in which the run is the tool's: `exit`
-- ends only the tool, and `on_end` and the results come when it stops.

local session = require("tracelua.prompt")

local DECLARERS = { "uprobe", "uretprobe", "usdt", "kprobe", "kretprobe", "tracepoint", "sampler", "watchpoint" }
local AGGREGATIONS = {
  -- Which argument the options are.
  count = 1, sum = 1, min = 1, max = 1, avg = 1, stats = 1, hist = 1, largest = 2, lhist = 4,
}

local pairs = pairs
local function copy(original)
  local result = {}
  for key, value in pairs(original) do result[key] = value end
  return result
end

-- Whatever the user assigns to, such as `count`, these stay as they were.
local globals, builtins = _G, copy(_G)
local _ENV = builtins -- luacheck: ignore 211

local find_shipped_library = package.searchers[2]
local running, last_number, has_ended = {}, 0, false

local function detach(tool)
  tool.is_stopping = true
  for _, probe in ipairs(tool.probes) do probe:detach() end
end

-- A tool's `exit` yields out of this, for good. Errors are not caught, so a failed save still prints its data.
local function guarded(action)
  return function() coroutine.wrap(action)() end
end

local function print_results(tool)
  for _, aggregation in ipairs(tool.results) do
    local rows = aggregation:take()
    if #rows > 0 then print(rows) end
  end
end

-- Runs what is left of the tool's `on_end` actions.
local function finish(tool)
  while tool.endings[1] do
    local ending = table.remove(tool.endings, 1)
    ending.probe:detach()
    ending.action()
  end
  running[tool.number] = nil
  local lost = 0
  for _, probe in ipairs(tool.probes) do lost = lost + probe:stats().lost end
  if lost > 0 then warn(("%s lost %d events"):format(tool.name, lost)) end
end

local function add_ending(tool, action)
  action = guarded(action)
  table.insert(tool.endings, { action = action, probe = on_end(action) })
end

local function adapt_probes(env, tool)
  local function keep(probe)
    table.insert(tool.probes, probe)
    return probe
  end
  local function check_run()
    if has_ended then error(("%s cannot trace, because the run has ended"):format(tool.name), 0) end
    tool.can_fire = true
  end
  for _, name in ipairs(DECLARERS) do
    env[name] = function(...)
      check_run()
      return keep(builtins[name](...))
    end
  end
  function env.interval(seconds, action)
    check_run()
    return keep(interval(seconds, guarded(action)))
  end
  function env.on_start(action)
    check_run()
    return keep(on_start(guarded(action)))
  end
  function env.on_end(action) add_ending(tool, action) end
  function env.exit(status)
    tool.status = status
    detach(tool)
    session.stop(tool.number)
    coroutine.yield()
  end
end

local function adapt_aggregations(env, tool)
  for name, position in pairs(AGGREGATIONS) do
    env[name] = function(...)
      local arguments = { ... }
      local given = arguments[position]
      local options = type(given) == "table" and copy(given) or { title = given }
      local prints = not (options.quiet or options.save)
      arguments[position], options.quiet = options, true
      local aggregation = builtins[name](table.unpack(arguments, 1, position))
      if prints then table.insert(tool.results, aggregation) end
      return aggregation
    end
  end
end

local function environment(tool, words)
  local env, libraries = copy(builtins), {}
  env._G, env.arg = env, table.move(words, 1, #words, 0, {})
  function env.require(name)
    if libraries[name] then return libraries[name] end
    local chunk = find_shipped_library(name)
    if type(chunk) ~= "function" then return require(name) end
    -- A chunk's one upvalue is its globals.
    debug.setupvalue(chunk, 1, env)
    libraries[name] = chunk(name)
    return libraries[name]
  end
  adapt_probes(env, tool)
  adapt_aggregations(env, tool)
  return env
end

local function handle(tool)
  local function describe()
    return ("tool %d: %s [%s]"):format(tool.number, tool.line, tool.is_stopping and "stopped" or "running")
  end
  return setmetatable({}, { __tostring = describe, __index = { stop = function() session.stop(tool.number) end } })
end

local function launch(...)
  local words = select("#", ...) == 1 and session.split((...)) or { ... }
  for i, word in ipairs(words) do words[i] = tostring(word) end
  local source = session.tool(words[1] or "")
  last_number = last_number + 1
  local tool = {
    number = last_number, name = words[1], line = table.concat(words, " "), probes = {}, endings = {}, results = {},
  }
  local chunk = assert(load(source, "=" .. tool.name .. ".lua", "t", environment(tool, words)))
  local has_worked, problem = coroutine.wrap(pcall)(chunk, table.unpack(words, 2))
  if has_worked == false or (tool.status or 0) ~= 0 then
    detach(tool)
    for _, ending in ipairs(tool.endings) do ending.probe:detach() end
    error(problem or ("%s ended with status %s"):format(tool.name, tool.status), 0)
  end
  running[tool.number] = tool
  add_ending(tool, function() print_results(tool) end)
  if not tool.can_fire then session.stop(tool.number) end
  return handle(tool)
end

function globals.tool(...)
  if select("#", ...) == 0 then return printf("%s", session.list()) end
  local has_worked, result = pcall(launch, ...)
  if has_worked then return result end
  -- An error would come with a traceback of this file.
  session.fail(tostring(result))
end

function globals.stop(number)
  if number ~= nil and not running[number] then error("usage: stop(), or stop(N) with a running tool's number", 2) end
  for each = number or 1, number or last_number do
    if running[each] then session.stop(each) end
  end
end

-- The session stops tools in two steps, and delivers their last events in between. No number means all.

function session.detach(number, is_end_of_run)
  has_ended = has_ended or is_end_of_run
  for _, tool in pairs(running) do
    if number == nil or tool.number == number then detach(tool) end
  end
end

function session.finish(number)
  local is_done = false
  -- After an error, the session comes back for the rest.
  local _ <close> = setmetatable({}, { __close = function() return is_done or session.stop(number) end })
  for each = number or 1, number or last_number do
    if running[each] then finish(running[each]) end
  end
  is_done = true
end
