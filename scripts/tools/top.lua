-- Watch which functions are using the CPUs, live.

local options, report = require("options"), require("report")
local shares, tables = require("tracelua.shares"), require("tracelua.tables")
local opts = options.parse{
  about = "Shows the hottest functions as they change. Without a terminal, it prints a table each interval.",
  { "-F --hz RATE", type = "integer", min = 1, default = 99, help = "samples a second" },
  { "-U --user", help = "user stacks only" },
  report.ONLY,
  { "-i --interval TIME", type = "duration", min = 1000000, default = "1s", help = "how often to refresh" },
  { "-w --window TIME", type = "duration", min = 1, default = "5s", help = "how far back the view looks" },
  { "-n --top N", type = "integer", min = 1, default = 20, help = "the rows of a printed table" },
  examples = { "-p 1234", "--only python -p 1234", "--interval 10s -d 60 >hot.txt" },
}

local samples = count{ title = "samples", labels = { "ustack", "kstack" }, quiet = true }
sampler(opts.hz, function()
  if tid() == 0 and comm():find("swapper", 1, true) then return end
  if opts.user or opts.only then samples:add(ustack{ only = opts.only }) else samples:add(ustack(), kstack()) end
end)

local list = require("tracelua.hotlist").new("q quit  space pause  a all/recent")
local whole, recent, periods = shares.new(), shares.new(), {}
local most_periods = math.max(opts.window // opts.interval, 1)
local shows_whole, paused, incomplete = false, nil, { [whole] = 0, [recent] = 0 }
local taken_at
on_start(function() taken_at = nsecs() end)

local function show()
  local tally = shows_whole and whole or recent
  local title = "waiting for the first samples"
  if #periods > 0 then
    local span = shows_whole and "since the start" or ("in the last %.1f s"):format((taken_at - periods[1].start) / 1e9)
    title = ("%d samples %s, %d with an incomplete stack"):format(tally.sum, span, incomplete[tally])
  end
  if paused then
    local copy = shares.new()
    copy:add(tally)
    tally, title = copy, title .. " (paused)"
  end
  list.show(tally, title)
end

local view, why_not = require("tracelua.screen").open{
  draw = list.draw,
  key = function(name)
    if name == "q" then exit() end
    if name ~= " " and name ~= "a" then return list.key(name) end
    if name == " " then paused = not paused else shows_whole, paused = not shows_whole, false end
    show()
  end,
}
if not view then
  if output_format() == "text" then warn(("%s, so top prints a table each interval"):format(why_not)) end
  local settings = { shares_by = "function", top = opts.top, interval = opts.interval }
  return report.start(samples, settings, { after = report.completeness("samples") })
end

local function count_in(tally, period, factor)
  tally:add(period.tally, factor)
  incomplete[tally] = incomplete[tally] + factor * period.incomplete
end

local function take_period()
  -- Naming new frames can take long, and that time belongs to the next period.
  local now = nsecs()
  local rows = samples:take()
  local period = { tally = shares.tally(rows, "function", { callers = true }), incomplete = report.incomplete(rows) }
  period.start, taken_at = taken_at, now
  count_in(whole, period, 1)
  count_in(recent, period, 1)
  periods[#periods + 1] = period
  if #periods > most_periods then count_in(recent, table.remove(periods, 1), -1) end
end

show()
interval(opts.interval / 1e9, function()
  take_period()
  if not paused then show() end
  view.redraw()
end)
on_end(function()
  view.close()
  if not taken_at then return end
  take_period()
  local what = ("%d samples (%d with an incomplete stack)"):format(whole.sum, incomplete[whole])
  tables.print_tally(whole, what, { by = "function", top = opts.top })
end)
