-- Print each TCP segment that is sent again.

local columns, report = require("columns"), require("report")
local sockaddr, tcp = require("sockaddr"), require("tracelua.tcp")
local opts = require("options").parse{
  about = "Prints each TCP retransmission, with the process that the socket belongs to.",
  { "-P --port N", type = "integer", help = "only with this port at either end" },
  { "-C --count", help = "count them by connection instead" },
  columns.TIME, report.OPTIONS,
  examples = { "--time", "--count --interval 10s", "-p 1234" },
}

local emit
if opts.count or report.is_asked(opts) then
  local by_bytes = count{ title = "connections", quiet = true }
  local by_text = sum{ title = "retransmissions", labels = { "comm", "local", "remote" } }
  report.start(by_text, opts, {
    before = function()
      for _, row in ipairs(by_bytes:take()) do
        local name, here, port, there, remote_port = table.unpack(row.keys)
        by_text:add(row.value, name, sockaddr.endpoint(here, port), sockaddr.endpoint(there, remote_port))
      end
    end,
  })
  emit = function(owner, _, ...) by_bytes:add(owner.comm or "-", ...) end
else
  local row = columns.new({
    { "pid", 7 }, { "comm", -16 }, { "local", -15 }, { "local_port", 5, title = "PORT" },
    { "remote", -15 }, { "remote_port", 5, title = "PORT" }, { "state" },
  }, opts)
  emit = function(owner, state, here, port, there, remote_port)
    row(owner.pid, owner.comm, sockaddr.ip(here), port, sockaddr.ip(there), remote_port, state)
  end
end

local owners, has_target = tcp.owners(), target() ~= nil

local function retransmitted(socket, owning_socket)
  local here, port, there, remote_port = tcp.ends(socket)
  if opts.port and port ~= opts.port and remote_port ~= opts.port then return end
  local owner = owners.of_socket(owning_socket)
  if owner or not has_target then emit(owner or {}, tcp.state(socket), here, port, there, remote_port) end
end

-- Timers and incoming packets cause these, whichever process is running. Newer kernels also report failed attempts.
tracepoint("raw:tcp_retransmit_skb", { all = true }, function(socket, _, failure)
  if (failure or 0) == 0 then retransmitted(socket, socket) end
end)
tracepoint("raw:tcp_retransmit_synack", { all = true }, function(listener, request)
  retransmitted(request, listener)
end)
