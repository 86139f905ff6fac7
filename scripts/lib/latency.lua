-- Times what happens between two events, without leaving the kernel.
--
--   local timer, waits = require("latency").timer(), hist("ns")
--   uprobe("./app:submit", function(request) timer.start(request) end)
--   uprobe("./app:finish", function(request) timer.record(request, waits, comm()) end)
--
-- For one function's own calls, `elapsed()` in a return probe is all that it takes.

local latency = {}

--- Makes a timer, which times any number of things at once, each under its own key.
---@param options? { title?: string, max_keys?: integer } as for `map`
function latency.timer(options)
  local started, timer = map(options), {}

  --- Starts timing, or starts again.
  ---@param key integer|string
  function timer.start(key)
    started[key] = nsecs()
  end

  --- Stops timing.
  ---@param key integer|string
  ---@return integer? nanoseconds nil if the key was not started
  function timer.stop(key)
    local start = started[key]
    if not start then return nil end
    started[key] = nil
    return nsecs() - start
  end

  --- Stops timing and, if the key was started, adds the nanoseconds to an aggregation.
  ---@param key integer|string
  ---@param aggregation Aggregation
  ---@param ... any the aggregation's keys
  function timer.record(key, aggregation, ...)
    local duration = timer.stop(key)
    if duration then aggregation:add(duration, ...) end
  end

  return timer
end

return latency
