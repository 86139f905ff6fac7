-- Prints or saves an aggregation, at the end of the run or once each period.
--
--   local opts = require("options").parse{ report.OPTIONS }
--   report.start(samples, opts)
--
--   report.start(samples, { interval = 60 * units.s, save = "cpu.pb.gz" })

local report = {}

--- An entry for `--top`.
report.TOP = { "-n --top N", type = "integer", min = 1, help = "print only the N largest rows" }

--- An entry for `--save`.
report.SAVE = {
  "-s --save FILE", repeats = true, help = "write a .svg, .folded, .pb.gz, .json or .csv file instead of printing",
}

--- Entries for `options.parse` that produce the settings of `start`.
report.OPTIONS = {
  report.TOP,
  report.SAVE,
  { "-i --interval TIME", type = "duration", min = 1, help = "report this often, and start afresh each time" },
}

--- Entries for `--by` and `--sort`, for rows that have stacks.
report.BY = {
  {
    "--by WHAT", name = "shares_by", choices = { "function", "line", "module", "thread", "stack" },
    help = "print self and total shares, or every stack",
  },
  { "--sort SHARE", name = "shares_order", choices = { "self", "total" }, help = "the order of that table" },
}

--- An entry for `--push`, for a `count` or `sum` that is keyed by stacks.
report.PUSH = {
  "--push URL", name = "push_url", help = "send OTLP profiles instead of printing, each interval and at the end",
}

--- An entry for `--only`, whose value is for the option of that name in `ustack`.
report.ONLY = {
  "--only KIND", choices = { "native", "python", "java" }, help = "keep only this kind of frame",
}

--- Entries for `--user` and `--kernel`, which choose between a thread's two stacks.
report.SIDES = { { "-U --user", help = "user stacks only" }, { "-K --kernel", help = "kernel stacks only" } }

--- An entry for `--metrics`, for tools whose aggregations suit Prometheus.
report.METRICS = { "--metrics PORT", help = "serve Prometheus metrics on a loopback port, or on IP:PORT" }

--- Ends a tool whose options about stacks rule each other out.
---@param opts {user: boolean?, kernel: boolean?, only: string?, mode: string?, guest: string?}
function report.check_stacks(opts)
  local fail = require("options").fail
  if opts.user and opts.kernel then fail("choose one of --user and --kernel, or neither for both") end
  if opts.only and (opts.kernel or opts.guest) then fail("--only is for user stacks, and these are the kernel's") end
  if opts.only and opts.only ~= "native" and (opts.mode or "auto") ~= "auto" then
    fail(("--only %s needs --mode auto"):format(opts.only))
  end
end

-- Gives cpu-20250131T120000Z.pb.gz for cpu.pb.gz, and never the same name twice.
local function dated_names(path)
  local stem, ending = path:match("^(.*)(%.[Pp][Bb]%.[Gg][Zz])$")
  if not stem then stem, ending = path:match("^(.*)(%.%w+)$") end
  local last_time, repeats = nil, 0
  return function()
    local time = os.date("!%Y%m%dT%H%M%SZ")
    last_time, repeats = time, time == last_time and repeats + 1 or 0
    return ("%s-%s%s%s"):format(stem, time, repeats > 0 and ("_%03d"):format(repeats) or "", ending)
  end
end

-- One file that cannot be written does not cost the later ones. Its error is not caught, so that the rows print.
local function save_each(rows, namers, index)
  if not namers[index] then return end
  local _ <close> = setmetatable({}, { __close = function() save_each(rows, namers, index + 1) end })
  rows:save(namers[index]())
end

---@class report.Settings
---@field top? integer
---@field save? string|string[] with `interval`, each period has a file of its own, with the time in its name
---@field interval? integer nanoseconds
---@field push_url? string an OpenTelemetry receiver, which gets each report
---@field metrics? integer|string
---@field shares_by? "function"|"line"|"module"|"thread"|"stack" prints a table, beside any file; `"stack"`, the rows
---@field shares_order? "self"|"total"
---@field overview? boolean if no other setting says how to print, a terminal gets only the hottest functions and stacks

--- The files that `save` names.
---@param settings report.Settings
---@return string[]
function report.paths(settings)
  return type(settings.save) == "table" and settings.save or { settings.save or nil }
end

--- What the table of shares is by, if the settings ask for one.
---@param settings report.Settings
---@return string?
function report.shares_by(settings)
  local by = settings.shares_by or settings.shares_order and "function"
  return by ~= "stack" and by or nil
end

--- Whether any setting is given that only a report can honour, for a tool that otherwise prints each event.
---@param settings report.Settings
---@return boolean
function report.is_asked(settings)
  for _, name in ipairs{ "top", "save", "interval", "push_url", "shares_by", "shares_order" } do
    if settings[name] then return true end
  end
  return false
end

local function print_rows(rows, settings)
  local by = report.shares_by(settings)
  if by then
    return require("tracelua.tables").print_shares(rows, { by = by, top = settings.top, sort = settings.shares_order })
  end
  local columns = settings.overview and not settings.shares_by and not settings.top and output_format() == "text"
    and require("tracelua.screen").size()
  if columns and require("tracelua.shares").have_stacks(rows) then
    return require("tracelua.tables").print_overview(rows, columns)
  end
  for i = #rows, (settings.top or #rows) + 1, -1 do rows[i] = nil end
  print(rows)
end

local function deliver(rows, namers, settings)
  -- A file that cannot be written does not cost the push.
  local _ <close> = settings.push_url and setmetatable({}, { __close = function() rows:push(settings.push_url) end })
  save_each(rows, namers, 1)
  local is_elsewhere = #namers > 0 or settings.push_url
  if not is_elsewhere or settings.shares_by or settings.shares_order then print_rows(rows, settings) end
end

--- Saves, pushes or prints these rows now, as `start` does each time.
---@param rows table
---@param settings report.Settings
function report.show(rows, settings)
  local namers = {}
  for i, path in ipairs(report.paths(settings)) do namers[i] = function() return path end end
  deliver(rows, namers, settings)
end

---@class report.Hooks
---@field before? fun() runs before each report, and may add to the aggregation
---@field after? fun(rows: table) runs after each report, with all of the rows

local function insist(check, ...)
  local has_passed, problem = pcall(check, ...)
  if has_passed then return end
  warn(problem)
  exit(2)
end

--- Reports the aggregation from now on. A file that cannot be written, or a bad URL, is an error right away.
---@param aggregation Aggregation
---@param settings report.Settings
---@param hooks? report.Hooks
function report.start(aggregation, settings, hooks)
  hooks = hooks or {}
  local namers = {}
  for i, path in ipairs(report.paths(settings)) do
    insist(check_save, path, aggregation)
    namers[i] = settings.interval and dated_names(path) or function() return path end
  end
  if settings.push_url then insist(check_push, settings.push_url, aggregation) end
  if settings.metrics then warn(("metrics are at http://%s/metrics"):format(serve_metrics(settings.metrics))) end

  local function emit()
    if hooks.before then hooks.before() end
    local rows = aggregation:take()
    if hooks.after then hooks.after(rows) end
    deliver(rows, namers, settings)
  end
  if settings.interval then interval(settings.interval / 1e9, emit) end
  on_end(emit)
end

--- Adds up the values of the rows that have an incomplete stack.
---@param rows table
---@return integer value
---@return string? reason the commonest
function report.incomplete(rows)
  local incomplete, by_reason, commonest = 0, {}, nil
  for _, row in ipairs(rows) do
    local reason
    for _, key in pairs(row.keys) do reason = reason or type(key) == "userdata" and key.reason end
    if reason then
      incomplete, by_reason[reason] = incomplete + row.value, (by_reason[reason] or 0) + row.value
      if not commonest or by_reason[reason] > by_reason[commonest] then commonest = reason end
    end
  end
  return incomplete, commonest
end

--- Returns an `after` hook that reports, on standard error, what share of the values has an incomplete stack.
---@param noun string what the values count
---@return fun(rows: table)
function report.completeness(noun)
  return function(rows)
    local total, incomplete, commonest = 0, report.incomplete(rows)
    for _, row in ipairs(rows) do total = total + row.value end
    warn(("%d %s, %d (%.2f %%) with an incomplete stack%s"):format(
      total, noun, incomplete, 100 * incomplete / math.max(total, 1), commonest and "; mostly: " .. commonest or ""))
  end
end

return report
