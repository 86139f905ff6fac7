-- Print each check of a capability.

local columns, options, report = require("columns"), require("options"), require("report")
local opts = options.parse{
  about = "Prints each capability that the kernel checks for a process, and whether the process has it.",
  { "-x --failed", help = "only checks that fail" },
  { "-C --capability NAME", help = "only this capability, such as NET_ADMIN" },
  { "-u --unique", help = "each capability and answer once for a process" },
  { "-a --all", help = "also the checks that the kernel does not audit, which a program can do without" },
  { "-S --stacks", help = "count them by stack instead" },
  columns.TIME, report.OPTIONS, report.BY, report.PUSH,
  examples = { "--unique -- ./app", "--failed --stacks -p 1234" },
}

local NAMES, NUMBERS = {}, {}
local LIST = [[
  CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE NET_BIND_SERVICE
  NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN
  SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE
  MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE
]]
for name in LIST:gmatch("%S+") do
  local number = NAMES[0] and #NAMES + 1 or 0
  NAMES[number], NUMBERS[name] = "CAP_" .. name, number
end
local only = opts.capability and (NUMBERS[opts.capability:upper():gsub("^CAP_", "")]
  or options.fail("unknown capability '%s'", opts.capability))

local stacks, row
if opts.stacks or report.is_asked(opts) then
  stacks = count{ title = "checks", labels = { "comm", "capability", "result", "ustack", "kstack" } }
  report.start(stacks, opts)
else
  row = columns.new({ { "pid", 7 }, { "comm", -16 }, { "uid", 6 }, { "capability", -22 }, { "result" } }, opts)
end
local seen = opts.unique and map{ title = "checks seen", lru = true }

local function checked(capability, result)
  if only and capability ~= only or opts.failed and result == 0 then return end
  if seen then
    local key = tuple(curtask().group_leader.start_time, pid(), comm(), capability, result)
    if seen[key] then return end
    seen[key] = true
  end
  local name, answer = NAMES[capability] or "CAP_" .. capability, result == 0 and "granted" or "denied"
  if stacks then stacks:add(comm(), name, answer, ustack(), kstack()) else row(pid(), comm(), uid(), name, answer) end
end

-- Only the function knows which checks are audited.
local NO_AUDIT = 2
local is_probed, problem = pcall(kretprobe, "cap_capable", function(result, _, _, capability, how)
  if opts.all or how & NO_AUDIT == 0 then checked(capability, result) end
end)
if is_probed then return end

local function at_tracepoint(_, _, _, capability, result) checked(capability, result) end
if not pcall(tracepoint, "raw:cap_capable", at_tracepoint) then
  warn(("capable needs kernel probes, or the tracepoint cap_capable of newer kernels: %s"):format(problem))
  exit(1)
end
if not opts.all then
  on_start(function()
    warn("without kernel probes, unaudited checks show too, such as that of CAP_SYS_ADMIN when memory is mapped")
  end)
end
