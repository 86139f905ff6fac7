-- Times what happens between two events, without leaving the kernel.
--
--   local timer, waits = require("latency").timer(), hist("ns")
--   uprobe("./app:submit", function(request) timer.start(request) end)
--   uprobe("./app:finish", function(request) timer.record(request, waits, comm()) end)
--
-- To time a single function's calls, use `elapsed()` in a return probe instead.

local units = require("units")

local latency = {}

--- An entry for `--trampoline`, whose value is for the option of that name in `uretprobe`.
latency.TRAMPOLINE = {
  "--trampoline",
  help = "catch returns by the kernel's trampoline: cheaper, but an exception or a coroutine switch aborts the target",
}

--- Declares a return probe as a tool's options `--kernel` and `--trampoline` ask.
---@param specs string|string[]
---@param opts {kernel: boolean?, trampoline: boolean?}
---@param action function
---@return Probe
function latency.on_return(specs, opts, action)
  if not opts.kernel then return uretprobe(specs, { trampoline = opts.trampoline }, action) end
  if opts.trampoline then require("options").fail("--trampoline is for user functions, and these are the kernel's") end
  return kretprobe(specs, action)
end

--- Makes a timer, which times any number of things at once, each under its own key.
---@param options? { title?: string, max_keys?: integer } as for `map`
function latency.timer(options)
  local started, timer = map(options), {}

  --- Starts timing, or restarts it.
  ---@param key integer|string
  function timer.start(key)
    started[key] = nsecs()
  end

  --- Stops timing.
  ---@param key integer|string
  ---@return integer? nanoseconds `nil` if the key was not started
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

--- Reports at the end of the run, on standard error, how much the probes add to each duration.
--- Call it after whatever prints the results.
---@param ends Probe[] the probes that end the durations
---@param start? Probe another probe that fires once for each of them
function latency.report_cost(ends, start)
  on_end(function()
    local calls, own, total = 0, 0.0, start and start:cost().total or 0
    for _, probe in ipairs(ends) do
      local hits, cost = probe:stats().hits, probe:cost()
      calls, own, total = calls + hits, own + cost.in_duration * (hits + 0.0), total + cost.total
    end
    if calls == 0 or total == 0 then return end
    warn(("about %s of each duration is the probe's own; a probed call takes its caller about %s longer"):format(
      units.duration(own / calls), units.duration(total / calls)))
  end)
end

return latency
