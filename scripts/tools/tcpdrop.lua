-- Print each TCP packet that the kernel drops, and why.

local columns, flags, report = require("columns"), require("flags"), require("report")
local sockaddr, tcp = require("sockaddr"), require("tracelua.tcp")
local opts = require("options").parse{
  about = "Prints each TCP packet that the kernel drops, with the reason and the process at one of its ends.",
  { "-P --port N", type = "integer", help = "only with this port at either end" },
  { "-a --all", help = "also packets that are freed with no reason given, or with their socket's queue" },
  { "-S --stacks", help = "count them by reason and kernel stack instead" },
  columns.TIME, report.OPTIONS, report.BY, report.PUSH,
  examples = { "--port 443", "--stacks --top 5 -d 10", "-p 1234" },
}

local REASONS, NAMES = enum("skb_drop_reason"), {}
for number, name in pairs(REASONS) do
  if math.type(number) then NAMES[number] = name:gsub("^SKB_DROP_REASON_", "") end
end
local flag_names = flags.formatter{ FIN = 1, SYN = 2, RST = 4, PSH = 8, ACK = 16, URG = 32, ECE = 64, CWR = 128 }

local drops, row
if opts.stacks or report.is_asked(opts) then
  drops = count{ title = "drops", labels = { "reason", "kstack" } }
  report.start(drops, opts)
else
  row = columns.new({
    { "pid", 7 }, { "comm", -16 }, { "source", -15 }, { "source_port", 5, title = "PORT" },
    { "destination", -15 }, { "destination_port", 5, title = "PORT" }, { "flags", -11 }, { "reason", -20 },
    { "function" },
  }, opts)
end

local owners, has_target = tcp.owners(), target() ~= nil

-- Most drops happen in an interrupt. Newer kernels name the socket that a packet was for.
tracepoint("raw:kfree_skb", { all = true }, function(buffer, place, reason, receiver)
  local is_routine = reason == REASONS.SKB_DROP_REASON_NOT_SPECIFIED or reason == REASONS.SKB_DROP_REASON_QUEUE_PURGE
  if is_routine and not opts.all then return end
  local from, from_port, to, to_port, bits = tcp.packet(buffer)
  if not from or opts.port and from_port ~= opts.port and to_port ~= opts.port then return end
  local socket = receiver ~= 0 and receiver or addressof(cast("struct sk_buff", buffer).sk)
  local owner = socket ~= 0 and owners.of_socket(socket) or owners.of_packet(from, from_port, to, to_port)
  if has_target and not owner then return end
  if drops then return drops:add(NAMES[reason] or reason, kstack()) end
  row(owner and owner.pid, owner and owner.comm, sockaddr.ip(from), from_port, sockaddr.ip(to), to_port,
    flag_names(bits), NAMES[reason] or tostring(reason), ksym(place))
end)
