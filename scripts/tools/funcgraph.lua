-- Show each thread's or goroutine's calls as an indented graph, with their durations and self times.

local columns = require("columns")
local options, units = require("options"), require("units")
local opts = options.parse{
  about = "Records calls of an unmodified program's functions, and prints each thread's graph at the end.\n"
    .. "A call's self time is its duration less that of the traced calls within it.",
  { "[FUNCTION...]", help = "a function or a wildcard; by default, all of the target program's" },
  { "--from FUNCTION", help = "record only this function's calls, and the calls within them" },
  { "-D --depth N", type = "integer", min = 1, default = 1000, help = "leave out deeper calls" },
  { "-m --min TIME", type = "duration", default = "0", help = "leave out shorter calls" },
  { "-a --args", help = "show arguments and results, which needs debug info and is slower" },
  { "-s --save FILE", repeats = true, help = "write Chrome trace JSON, for Perfetto, instead of printing" },
  { "--trampoline", help = "catch returns more cheaply; an exception or a coroutine switch then aborts the target" },
  { "--max-calls N", type = "integer", min = 1, default = 1000000, help = "how many calls to keep" },
  columns.TIME,
  examples = {
    "-- ./app", "--from handle_request -p 1234", "'./app:parse_*' libc:read --min 10us --depth 3 -p 1234",
    "--save trace.json -- ./app",
  },
}
if #opts.functions == 0 then
  if not target() then options.fail("name the functions, or give a target") end
  opts.functions = { ":*" }
end
opts.functions[#opts.functions + 1] = opts.from
local paths = require("report").paths(opts)
for _, path in ipairs(paths) do check_save(path) end

local UNFINISHED, UNWOUND = -1, -2
local PID_BITS = 22
local CLOCK_OFFSET = walltime() - nsecs()
local depths, frames, owners = map(), map(), map()
local calls = sum{ title = "--max-calls", quiet = true, max_keys = opts.max_calls }
-- For self times. By lane, the time in the calls that have returned so far; by call, how much of that fell within it.
local returned = map()
local in_callees = sum{ title = "--max-calls", quiet = true, max_keys = opts.max_calls }
-- For `--args`, by lane, start and name.
local arguments, results, described = {}, {}, 0

-- Calls nest within a lane, which is a thread's id, or is negative and holds a goroutine's and its process's.
local function current_lane()
  local id = goroutine()
  return id and -(id << PID_BITS | pid()) or tid()
end

local function record(lane, depth, frame, duration, callee_time)
  if depth > opts.depth then return end
  calls:add(duration, lane, frame.start, frame.name, frame.tid)
  if callee_time ~= 0 then in_callees:add(callee_time, lane, frame.start, frame.name) end
end

local function describe_entry(key)
  if described >= opts.max_calls then return end
  local is_known, text = pcall(function() return tostring(args()) end)
  arguments[key], described = is_known and (text:match("^{(.*)}$") or text) or "?", described + 1
end

local function describe_return(key, is_kept)
  if not arguments[key] then return end
  if not is_kept then
    arguments[key], described = nil, described - 1
    return
  end
  local is_known, text = pcall(function()
    local result = args().result
    return result ~= nil and tostring(result) or nil
  end)
  results[key] = is_known and text or nil
end

-- With `--from`, a lane is recorded only while it has a depth. This action runs before the next.
if opts.from then
  uprobe(opts.from, { inlined = false }, function()
    local lane = current_lane()
    if not depths[lane] then depths[lane] = 0 end
  end)
end

local entries = uprobe(opts.functions, { inlined = false }, function()
  local lane = current_lane()
  local outer_depth = depths[lane]
  if opts.from and not outer_depth then return end
  local depth = (outer_depth or 0) + 1
  depths[lane] = depth
  frames[tuple(lane, depth)] = { name = func(), start = nsecs(), tid = tid(), returned = returned[lane] or 0 }
  if depth == 1 then owners[tid()] = { pid = pid(), comm = comm() } end
  if opts.args and depth <= opts.depth then describe_entry(tuple(lane, nsecs(), func())) end
end)

local returns = uretprobe(opts.functions, { inlined = false, trampoline = opts.trampoline }, function()
  local lane, start = current_lane(), nil
  local depth = depths[lane]
  if not depth then return end
  local innermost = depth
  -- Frames that are younger than this call were left by an exception or a longjmp.
  for _ = 1, 8 do
    local key = tuple(lane, depth)
    local frame = frames[key]
    if not frame then break end
    local is_this_call = frame.start <= nsecs() - elapsed()
    if is_this_call and frame.name ~= func() then break end
    if is_this_call then
      -- Nobody saw when an unwound callee ended.
      local callee_time = depth < innermost and UNWOUND or (returned[lane] or 0) - frame.returned
      if elapsed() >= opts.min then record(lane, depth, frame, nsecs() - frame.start, callee_time) end
      returned[lane] = frame.returned + nsecs() - frame.start
    elseif opts.min == 0 then
      record(lane, depth, frame, UNWOUND, 0)
    end
    frames[key] = nil
    depth = depth - 1
    if is_this_call then
      start = frame.start
      break
    end
  end
  depths[lane] = depth > 0 and depth or nil
  if depth == 0 then returned[lane] = nil end
  if opts.args and start and depth < opts.depth then
    describe_return(tuple(lane, start, func()), elapsed() >= opts.min)
  end
end)

local function is_same_lane(a, b)
  return a.goroutine == b.goroutine and a.pid == b.pid and (a.goroutine or a.tid == b.tid)
end

-- Threads come first, and then each process's goroutines.
local function is_before(a, b)
  if is_same_lane(a, b) then return a.start_ns < b.start_ns end
  if a.pid ~= b.pid then return (a.pid or 0) < (b.pid or 0) end
  return (a.goroutine or a.tid) < (b.goroutine or b.tid)
end

local function call_in(row, callee_times)
  local lane, start, name, thread = table.unpack(row.keys)
  local call = { tid = thread, start_ns = start, name = name, duration_ns = row.value }
  if lane < 0 then call.goroutine, call.pid = -lane >> PID_BITS, -lane & (1 << PID_BITS) - 1 end
  local key = tuple(lane, start, name)
  local callee_time = callee_times[key] or 0
  if row.value >= 0 and callee_time >= 0 then call.self_ns = row.value - callee_time end
  if opts.args then call.args, call.result = arguments[key] or "?", results[key] end
  return call
end

-- Every call, by lane and then by time, with the depth that the calls around it give it.
local function all_calls()
  for key, frame in pairs(frames) do record(key[1], key[2], frame, UNFINISHED, 0) end
  local list, open, callee_times = {}, {}, {}
  for _, row in ipairs(in_callees:take()) do callee_times[tuple(table.unpack(row.keys))] = row.value end
  for i, row in ipairs(calls:take()) do list[i] = call_in(row, callee_times) end
  table.sort(list, is_before)
  local function encloses(outer, call)
    return is_same_lane(outer, call)
      and (outer.duration_ns == UNFINISHED or outer.start_ns + outer.duration_ns > call.start_ns)
  end
  for _, call in ipairs(list) do
    while #open > 0 and not encloses(open[#open], call) do open[#open] = nil end
    call.depth, open[#open + 1] = #open + 1, call
  end
  for _, call in ipairs(list) do
    if call.duration_ns < 0 then call.duration_ns = nil end
    if opts.time then call.time_ns = call.start_ns + CLOCK_OFFSET end
  end
  return list
end

local function print_graph(list)
  local open = {}
  local function line(call, is_timed, text, time_ns, has_callees)
    local duration = not is_timed and "" or call.duration_ns and units.duration(call.duration_ns) or "no return"
    local time = opts.time and ("%15s "):format(time_ns and columns.time_of_day(time_ns) or "") or ""
    local has_self = is_timed and call.self_ns and (has_callees or call.self_ns ~= call.duration_ns)
    local self_time = has_self and "  self " .. units.duration(call.self_ns) or ""
    printf("%s%10s  %s%s%s\n", time, duration, ("  "):rep(call.depth - 1), printable(text), self_time)
  end
  local function result(call) return call.result and " = " .. call.result or "" end
  for i, call in ipairs(list) do
    if i == 1 or not is_same_lane(list[i - 1], call) then
      local name = printable((owners[call.tid] or {}).comm or "?")
      printf("%s %d (%s)\n", call.goroutine and "goroutine" or "thread", call.goroutine or call.tid, name)
    end
    local next_depth = list[i + 1] and list[i + 1].depth or 1
    local has_callees = next_depth > call.depth
    local text = ("%s(%s)%s"):format(call.name, call.args or "", has_callees and " {" or result(call) .. ";")
    line(call, not has_callees, text, call.time_ns)
    if has_callees then open[#open + 1] = call end
    while #open >= next_depth do
      local outer = table.remove(open)
      local ended = outer.time_ns and outer.duration_ns and outer.time_ns + outer.duration_ns
      line(outer, true, "}" .. result(outer) .. " /* " .. outer.name .. " */", ended, true)
    end
  end
end

local function chrome_trace(list)
  local events, tracks, last = {}, {}, 0
  for _, call in ipairs(list) do last = math.max(last, call.start_ns + (call.duration_ns or 0)) end
  for i, call in ipairs(list) do
    local has_callees = list[i + 1] and list[i + 1].depth > call.depth
    local duration = call.duration_ns or has_callees and last - call.start_ns or 0
    local process = call.pid or (owners[call.tid] or {}).pid or call.tid
    -- A goroutine's track has a number that no thread can have.
    local track = call.goroutine and (1 << PID_BITS) + call.goroutine or call.tid
    if i == 1 or not is_same_lane(list[i - 1], call) then
      local name = call.goroutine and "goroutine " .. call.goroutine or (owners[call.tid] or {}).comm
      tracks[#tracks + 1] = { ph = "M", name = "thread_name", pid = process, tid = track, args = { name = name } }
    end
    events[i] = { ph = "X", name = call.name, pid = process, tid = track }
    if opts.args then events[i].args = { args = call.args, result = call.result } end
    events[i].ts, events[i].dur = call.start_ns / 1000, duration / 1000
  end
  return { traceEvents = table.move(tracks, 1, #tracks, #events + 1, events) }
end

on_end(function()
  local list = all_calls()
  if opts.save then
    local trace = chrome_trace(list)
    for _, path in ipairs(paths) do save(path, trace) end
    return
  end
  if output_format() == "text" then return print_graph(list) end
  for _, call in ipairs(list) do print(call) end
end)
require("latency").report_cost({ returns }, entries)
