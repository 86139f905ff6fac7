-- Print each process that the kernel kills for lack of memory.

local columns, units = require("columns"), require("units")
local opts = require("options").parse{
  about = "Prints each out-of-memory kill: the victim, its memory, and the process whose request set it off.\n"
    .. "With a target, the kills in which it is either of the two.",
  columns.TIME,
  examples = { "--time", "-- ./app" },
}

local row = columns.new({
  { "pid", 7 }, { "comm", -16 }, { "anon_bytes", 10, title = "ANON", format = units.size },
  { "file_bytes", 10, title = "FILE", format = units.size },
  { "shmem_bytes", 10, title = "SHMEM", format = units.size }, { "score_adj", 5, title = "ADJ" },
  { "scope", -6 }, { "trigger_pid", 7, title = "BY" }, { "trigger_comm", title = "COMM" },
}, opts)

local SIGKILL, FROM_KERNEL = 9, 1
local killed = map{ title = "killed threads", max_keys = 1024, lru = true }

-- The kernel also marks threads that are ending anyway. One that it kills gets this signal just before.
tracepoint("raw:signal_generate", { all = true }, function(signal, info, address)
  if signal ~= SIGKILL or info ~= FROM_KERNEL then return end
  local task = cast("struct task_struct", address)
  killed[tuple(curtask().pid, task.pid)] = { pid = task_ids(task), task = address }
end)

local function bytes(kib) return kib and kib * 1024 end

-- Older kernels give only the id.
tracepoint("oom:mark_victim", { all = true }, function(id, _, _, anon, file, shmem)
  local key = tuple(curtask().pid, id)
  local victim = killed[key]
  killed[key] = nil
  if not victim or not in_target() and not in_target(victim.pid) then return end
  local task = cast("struct task_struct", victim.task)
  local name, adjustment, scope = task.group_leader.comm, task.signal.oom_score_adj, "system"
  for _, frame in ipairs(kstack()) do
    if (frame.name or ""):find("^mem_cgroup_out_of_memory") then scope = "cgroup" end
  end
  row(victim.pid, name, bytes(anon), bytes(file), bytes(shmem), adjustment, scope, pid(), comm())
end)
