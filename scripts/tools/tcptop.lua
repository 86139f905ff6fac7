-- Show which TCP connections carry the most.

local sockaddr, tcp, traffic = require("sockaddr"), require("tracelua.tcp"), require("tracelua.traffic")
local opts = require("options").parse{
  about = "Adds up the bytes that processes send and receive, by TCP connection.",
  { "-P --port N", type = "integer", help = "only with this port at either end" },
  traffic.OPTIONS,
  examples = { "--interval 1s --top 20", "--port 5432 -d 10" },
}

local add = traffic.start({
  { "pid", 7 }, { "comm", -16 }, { "local", -15, decode = sockaddr.ip }, { "local_port", 5, title = "PORT" },
  { "remote", -15, decode = sockaddr.ip }, { "remote_port", 5, title = "PORT" },
}, { "sent", "received" }, opts)

local MSG_PEEK, MSG_ERRQUEUE = 0x2, 0x2000

local function record(direction, socket, bytes)
  if bytes <= 0 or not sockaddr.is_tcp(socket) then return end
  local here, port, there, remote_port = tcp.ends(socket)
  if opts.port and port ~= opts.port and remote_port ~= opts.port then return end
  add(direction, bytes, pid(), comm(), here, port, there, remote_port)
end

local function sent(socket, bytes) record("sent", socket, bytes) end
local function received(socket, bytes, flags)
  if flags & (MSG_PEEK | MSG_ERRQUEUE) == 0 then record("received", socket, bytes) end
end

-- Before Linux 6.5, sendfile and splice go another way, which has no tracepoint.
if pcall(offsetof, "struct proto", "sendpage") then
  kretprobe({ "tcp_sendmsg", "tcp_sendpage" }, function(bytes, socket) sent(socket, bytes) end)
  kretprobe("tcp_recvmsg", function(bytes, socket, _, _, flags) received(socket, bytes, flags) end)
else
  tracepoint("raw:sock_send_length", sent)
  tracepoint("raw:sock_recv_length", received)
end
tracepoint("syscalls:sys_exit_splice", function(bytes, from)
  record("received", sockaddr.tcp_socket(from) or 0, bytes)
end)
