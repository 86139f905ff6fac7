-- TCP connections in the kernel: their ends, their packets, and the processes that they belong to.
--
--   local owners = tcp.owners()
--   tracepoint("raw:tcp_send_reset", { all = true }, function(socket)
--     local owner = socket ~= 0 and owners.of_socket(socket)
--     if owner then print(owner.comm, tcp.state(socket)) end
--   end)

local sockaddr = require("sockaddr")

local tcp = {}

local STATES, IPPROTO_TCP = enum("TCP_CLOSE"), 6
local MAPPED = "\0\0\0\0\0\0\0\0\0\0\xff\xff"
-- An sk_buff's protocol, which is in network byte order.
local IPV4, IPV6 = sockaddr.ntohs(0x0800), sockaddr.ntohs(0x86dd)
local UNSET_OFFSET = 0xffff

-- On the wire, an IPv6 socket's IPv4 peer has a plain IPv4 address.
local function unmapped(address)
  return address:sub(1, #MAPPED) == MAPPED and address:sub(#MAPPED + 1) or address
end

--- The local address and port of a socket, and the remote ones. An address is 4 or 16 bytes, for `sockaddr.ip`.
---@param socket integer the address of any kind of socket, also of a request
---@return string, integer, string, integer
function tcp.ends(socket)
  local common = cast("struct sock_common", socket)
  local here, there
  if common.skc_family == sockaddr.AF_INET then
    here, there = read.bytes(addressof(common, "skc_rcv_saddr"), 4), read.bytes(addressof(common, "skc_daddr"), 4)
  else
    here = unmapped(read.bytes(addressof(common, "skc_v6_rcv_saddr"), 16))
    there = unmapped(read.bytes(addressof(common, "skc_v6_daddr"), 16))
  end
  -- A socket that has closed has given its port back, but still has this copy.
  local port = common.skc_num
  if port == 0 then port = sockaddr.ntohs(cast("struct inet_sock", socket).inet_sport) end
  return here, port, there, sockaddr.ntohs(common.skc_dport)
end

local STATE_NAMES = {}
for number, name in pairs(STATES) do
  if math.type(number) then STATE_NAMES[number] = name:sub(#"TCP_" + 1) end
end

--- A socket's state, such as `"ESTABLISHED"`.
---@param socket integer
---@return string?
function tcp.state(socket)
  return STATE_NAMES[cast("struct sock_common", socket).skc_state]
end

--- The source address and port of a TCP packet, its destination's, and its flags. It returns nothing for
--- another packet, for a later fragment, and for IPv6 with extension headers.
---@param buffer integer the address of a `struct sk_buff`
---@return string?, integer?, string?, integer?, integer?
function tcp.packet(buffer)
  local skb = cast("struct sk_buff", buffer)
  local protocol, offset = skb.protocol, skb.network_header
  if protocol ~= IPV4 and protocol ~= IPV6 or offset == UNSET_OFFSET then return end
  local ip = skb.head + offset
  local first = read.u8(ip)
  local from, to, length
  if first >> 4 == 4 and read.u8(ip + 9) == IPPROTO_TCP and sockaddr.ntohs(read.u16(ip + 6)) & 0x1fff == 0 then
    from, to, length = read.bytes(ip + 12, 4), read.bytes(ip + 16, 4), 4 * (first & 0xf)
  elseif first >> 4 == 6 and read.u8(ip + 6) == IPPROTO_TCP then
    from, to, length = read.bytes(ip + 8, 16), read.bytes(ip + 24, 16), 40
  else
    return
  end
  -- Until the kernel has pulled the header in, it may lie in a page of its own.
  if offset + length + 14 > skb.tail then return end
  local header = ip + length
  return from, sockaddr.ntohs(read.u16(header)), to, sockaddr.ntohs(read.u16(header + 2)), read.u8(header + 13)
end

---@class tcp.Owner
---@field pid integer
---@field comm string

---@class tcp.Owners
---@field of_socket fun(socket: integer): tcp.Owner?
---@field of_packet fun(from: string, from_port: integer, to: string, to_port: integer): tcp.Owner? at either end

local function contents(name)
  local file <close> = io.open(name)
  return file and file:read("a") or ""
end

-- /proc prints an address as words in this machine's byte order.
local function parse_address(text)
  return unmapped((text:gsub(("%x"):rep(8), function(word) return string.pack("=I4", tonumber(word, 16)) end)))
end

-- The inodes behind a process's descriptors, but for those of mounted file systems, whose numbers may coincide.
local function open_inodes(folder)
  local inodes, mounts = {}, "\n" .. contents(folder .. "/mountinfo")
  for fd = 0, tonumber(contents(folder .. "/status"):match("FDSize:%s*(%d+)") or 0) - 1 do
    local mount, inode = contents(folder .. "/fdinfo/" .. fd):match("mnt_id:%s*(%d+)%s*ino:%s*(%d+)")
    if mount and not mounts:find("\n" .. mount .. " ", 1, true) then inodes[inode] = true end
  end
  return inodes
end

local SOCKET_LINE = ": (%x+):(%x+) (%x+):(%x+) %x+" .. (" +%S+"):rep(5) .. " +(%d+)"

local function add_open_sockets(owners, process)
  local folder, owner = "/proc/" .. process.pid, { pid = process.pid, comm = process.comm }
  local inodes = open_inodes(folder)
  if not next(inodes) then return end
  local lines = contents(folder .. "/net/tcp") .. contents(folder .. "/net/tcp6")
  for here, port, there, remote_port, inode in lines:gmatch(SOCKET_LINE) do
    if inodes[inode] then
      local ends = tuple(parse_address(here), tonumber(port, 16), parse_address(there), tonumber(remote_port, 16))
      owners[remote_port == "0000" and tonumber(inode) or ends] = owner
    end
  end
end

--- Keeps track of whom sockets belong to, for events that happen in an interrupt or a timer. A socket belongs to
--- the process that connected, accepted or listened, or to one of the target that had it when tracing began.
--- With a target, no other socket has an owner.
---@return tcp.Owners
function tcp.owners()
  -- By a socket's address, by its ends, and for one that was already listening by its inode.
  local owners = map{ title = "owners of sockets", max_keys = 400000 }
  -- A socket that connects has no port yet, so this is by its remote end.
  local connecting = map("sockets that are connecting")

  -- Only at these two is the owner sure to be the current process.
  tracepoint("raw:inet_sock_set_state", function(socket, _, state)
    if state ~= STATES.TCP_SYN_SENT and state ~= STATES.TCP_LISTEN or not sockaddr.is_tcp(socket) then return end
    owners[socket] = { pid = pid(), comm = comm() }
    if state == STATES.TCP_SYN_SENT then connecting[tuple(select(3, tcp.ends(socket)))] = socket end
  end)
  tracepoint({ "syscalls:sys_exit_accept", "syscalls:sys_exit_accept4" }, function(fd)
    local socket = sockaddr.tcp_socket(fd)
    if socket and tcp.state(socket) ~= "CLOSE" then owners[tuple(tcp.ends(socket))] = { pid = pid(), comm = comm() } end
  end)

  tracepoint("raw:inet_sock_set_state", { all = true }, function(socket, old_state, state)
    if old_state ~= STATES.TCP_SYN_SENT and state ~= STATES.TCP_CLOSE or not sockaddr.is_tcp(socket) then return end
    local here, port, there, remote_port = tcp.ends(socket)
    if connecting[tuple(there, remote_port)] == socket then connecting[tuple(there, remote_port)] = nil end
    local ends = tuple(here, port, there, remote_port)
    owners[ends] = state ~= STATES.TCP_CLOSE and (owners[socket] or owners[ends]) or nil
    owners[socket] = nil
  end)

  on_start(function()
    if not target() then return end
    local is_listed, list = pcall(threads)
    if not is_listed then warn(("sockets that were open before tracing are left out: %s"):format(list)) end
    local seen = {}
    for _, thread in ipairs(is_listed and list or {}) do
      if not seen[thread.pid] then add_open_sockets(owners, thread) end
      seen[thread.pid] = true
    end
  end)

  local function of_socket(socket)
    local owner = owners[socket] or owners[tuple(tcp.ends(socket))]
    if owner or tcp.state(socket) ~= "LISTEN" then return owner end
    local handle = cast("struct sock", socket).sk_socket
    local file = handle and handle.file
    return file and owners[file.f_inode.i_ino]
  end

  local function of_packet(from, from_port, to, to_port)
    local owner = owners[tuple(to, to_port, from, from_port)] or owners[tuple(from, from_port, to, to_port)]
    if owner then return owner end
    local socket = connecting[tuple(to, to_port)]
    return socket and cast("struct sock_common", socket).skc_num == from_port and owners[socket] or nil
  end

  return { of_socket = of_socket, of_packet = of_packet }
end

return tcp
