-- Add up the time that threads wait for locks, by lock and stack.

local errno, report = require("errno"), require("report")
local opts = require("options").parse{
  about = "Adds up the time spent waiting for pthread mutexes and read-write locks, by lock and stack.",
  { "-m --min TIME", type = "duration", default = "20us", help = "pass over shorter waits" },
  { "-l --library FILE", help = "the file that holds pthread_mutex_lock; by default, the target's" },
  { "--futex", help = "time futex waits instead: cheaper, and any language's, but with condition variables" },
  require("latency").TRAMPOLINE,
  report.ONLY,
  report.OPTIONS, report.BY, report.PUSH,
  examples = { "--top 10 -p 1234 -d 10", "--futex --save waits.svg -- ./app" },
}

local waits = sum{ title = "waited", unit = "us", labels = { "lock", "stack" } }
report.start(waits, opts)

-- Only a call that waited reaches Lua, which names the lock.
local function waited(nanoseconds, lock)
  if nanoseconds >= opts.min then waits:add(nanoseconds // 1000, usym(lock), ustack{ only = opts.only }) end
end

-- Calls `action` as each futex wait ends, in the threads for which `is_wanted` holds.
local function on_wait(is_wanted, action)
  local WAIT, LOCK_PI, WAIT_BITSET, LOCK_PI2 = 0, 6, 9, 13
  local calls = map()
  local entries = tracepoint("syscalls:sys_enter_futex", function(futex, operation)
    local command = operation & 0x7f
    if (command == WAIT or command == WAIT_BITSET or command == LOCK_PI or command == LOCK_PI2) and is_wanted() then
      calls[tid()] = { futex = futex, start = nsecs() }
    end
  end)
  local exits = tracepoint("syscalls:sys_exit_futex", function(result)
    local call = calls[tid()]
    if not call then return end
    calls[tid()] = nil
    -- With EAGAIN, the futex had changed already, and the thread did not sleep.
    if result ~= -errno.EAGAIN then action(nsecs() - call.start, call.futex) end
  end)
  return entries, exits
end

if opts.futex then
  local entries, exits = on_wait(function() return true end, waited)
  require("latency").report_cost({ exits }, entries)
  return
end

local file = opts.library or not target() and "libc" or nil
local functions = definitions({
  "pthread_mutex_lock", "pthread_mutex_timedlock", "pthread_rwlock_rdlock", "pthread_rwlock_wrlock",
}, { file = file })
if #functions == 0 then error(("found no pthread_mutex_lock in %s; try --futex"):format(file or "the target"), 0) end

-- How long a call takes is no guide, as the probes and the scheduler delay it too. Only its sleeps count.
local slept = map()
uprobe(functions, { inlined = false }, function() slept[tid()] = 0 end)
on_wait(function() return slept[tid()] end, function(nanoseconds) slept[tid()] = (slept[tid()] or 0) + nanoseconds end)
uretprobe(functions, { types = "int(void*)", inlined = false, trampoline = opts.trampoline }, function(_, lock)
  local nanoseconds = slept[tid()]
  slept[tid()] = nil
  if nanoseconds and nanoseconds > 0 then waited(nanoseconds, lock) end
end)
