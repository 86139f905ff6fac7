-- Show where each thread of the target is now.

local options, report = require("options"), require("report")
local opts = options.parse{
  about = "Prints every thread's state and stack, with equal stacks together. Nothing is stopped.",
  { "-k --kernel-stacks", help = "also each thread's kernel stack" },
  { "-a --after TIME", type = "duration", min = 1, help = "wait this long first; a command gets 1s by default" },
  { "-i --interval TIME", type = "duration", min = 1, help = "print again this often" },
  { "--limit N", type = "integer", min = 1, default = 1000, help = "the most frames of a stack" },
  report.ONLY,
  examples = { "-p 1234", "--only python -p 1234", "--after 5s -- ./app" },
}
if not target() then options.fail("give a target, with -p PID or -- COMMAND") end
if opts.after and opts.interval then options.fail("choose one of --after and --interval") end
if opts.limit > 100000 then options.fail("--limit can be at most 100000") end

local MOST_NAMED = 8

-- In the order of their oldest threads.
local function grouped(list)
  local groups, by_key = {}, {}
  for _, thread in ipairs(list) do
    local kstack = opts.kernel_stacks and thread.kstack or nil
    local key = tuple(thread.state, thread.ustack, kstack)
    if not by_key[key] then
      by_key[key] = { state = thread.state, ustack = thread.ustack, kstack = kstack, threads = {} }
      groups[#groups + 1] = by_key[key]
    end
    table.insert(by_key[key].threads, { pid = thread.pid, tid = thread.tid, comm = thread.comm })
  end
  return groups
end

local function print_stack(stack)
  local text = tostring(stack)
  printf("%s\n", text)
  -- A stack's text leaves out a cut that its script asked for.
  if stack.reason and not text:find(stack.reason, 1, true) then printf("    [incomplete: %s]\n", stack.reason) end
end

local function print_group(group)
  local count, names = #group.threads, {}
  for i = 1, math.min(count, MOST_NAMED) do
    names[i] = ("%d (%s)"):format(group.threads[i].tid, printable(group.threads[i].comm))
  end
  printf("%d thread%s %s: %s%s\n", count, count == 1 and "" or "s", group.state, table.concat(names, ", "),
    count > MOST_NAMED and (" and %d more"):format(count - MOST_NAMED) or "")
  for _, side in ipairs{ "kstack", "ustack" } do
    local stack = group[side]
    if stack and (#stack > 0 or not stack.complete) then print_stack(stack) end
  end
  print()
end

local has_shown = false

-- Returns whether there were any.
local function show_threads()
  local groups = grouped(threads{ only = opts.only, limit = opts.limit })
  if opts.interval and #groups > 0 and output_format() == "text" then print(os.date("%H:%M:%S")) end
  for _, group in ipairs(groups) do
    if output_format() == "text" then print_group(group) else print(group) end
  end
  has_shown = has_shown or #groups > 0
  return #groups > 0
end

local function show_after(nanoseconds)
  interval(nanoseconds / 1e9, function()
    local has_worked, problem = pcall(show_threads)
    if not has_worked then warn(tostring(problem)) end
    if has_worked then exit() else exit(1) end
  end)
end

if opts.interval then
  on_start(show_threads)
  interval(opts.interval / 1e9, show_threads)
elseif opts.after then
  show_after(opts.after)
elseif show_threads() then
  exit()
else
  show_after(1e9)
end

on_end(function()
  if not has_shown then warn("the run ended before the target's threads could be shown") end
end)
