-- Print each process as it ends, with its age and its status.

local columns = require("columns")
local signals, units = require("signals"), require("units")
local opts = require("options").parse{
  about = "Prints each process as it ends, with its exit code or the signal that killed it.",
  { "-x --failed", help = "only those that do not exit with 0" },
  { "-t --threads", help = "each thread, not only a process's last" },
  { "-n --name TEXT", help = "only those whose name holds this" },
  columns.TIME,
  examples = { "--failed", "-- make" },
}

local row = columns.new({
  { "pid", 7 }, { "ppid", 7 }, { "tid", 7 }, { "comm", -16 }, { "age_ns", 10, title = "AGE", format = units.duration },
  { "code", 4 }, { "signal", -9 }, { "core", format = function(is_dumped) return is_dumped and "dumped" or "-" end },
}, opts)

local SIGNAL_GROUP_EXIT, PF_KTHREAD = 4, 0x200000

-- Threads that end together may each find that none is left, so the latest processes are remembered.
local REMEMBERED = 1024
local printed = {}

tracepoint("raw:sched_process_exit", function()
  local thread = curtask()
  local process = thread.signal
  if thread.flags & PF_KTHREAD ~= 0 or not opts.threads and process.live.counter ~= 0 then return end
  local task = opts.threads and thread or thread.group_leader
  local status = process.flags & SIGNAL_GROUP_EXIT ~= 0 and process.group_exit_code or task.exit_code
  if opts.failed and status == 0 or opts.name and not task.comm:find(opts.name, 1, true) then return end

  local name, id, start, signal = task.comm, task.pid, task.start_time, status & 0x7f
  if not opts.threads and printed[id % REMEMBERED] == start then return end
  printed[id % REMEMBERED] = start
  local code, cause = signal == 0 and status >> 8 & 0xff or nil, signal ~= 0 and signals.name(signal) or nil
  row(pid(), ppid(), tid(), name, nsecs() - start, code, cause, status & 0x80 ~= 0)
end)
