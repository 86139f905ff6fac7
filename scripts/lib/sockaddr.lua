-- Socket addresses as text, and the kernel's sockets behind file descriptors.
--
--   tracepoint("syscalls:sys_enter_connect", function(_, address, length)
--     print(sockaddr.read(address, length))   --> 127.0.0.1:80, [::1]:80 or /run/app.sock
--   end)

---@class sockaddr
---@field AF_UNIX integer
---@field AF_INET integer
---@field AF_INET6 integer
local sockaddr = { AF_UNIX = 1, AF_INET = 2, AF_INET6 = 10 }

local LONGEST = 128
local SOCK_STREAM, IPPROTO_TCP = 1, 6
local S_IFMT, S_IFSOCK = 0xf000, 0xc000

--- Converts a 16-bit number from network byte order.
---@param port integer
---@return integer
function sockaddr.ntohs(port)
  return port >> 8 & 0xff | (port & 0xff) << 8
end

--- Formats an IP address of 4 or 16 bytes. An IPv6 address gets its shortest form.
---@param bytes string
---@return string
function sockaddr.ip(bytes)
  if #bytes == 4 then return ("%d.%d.%d.%d"):format(bytes:byte(1, 4)) end
  if bytes:sub(1, 12) == "\0\0\0\0\0\0\0\0\0\0\xff\xff" then
    return ("::ffff:%d.%d.%d.%d"):format(bytes:byte(13, 16))
  end
  local text = (":%x:%x:%x:%x:%x:%x:%x:%x:"):format(string.unpack(">I2I2I2I2I2I2I2I2", bytes))
  for zeros = 8, 2, -1 do
    local first, last = text:find((":0"):rep(zeros) .. ":", 1, true)
    if first then return text:sub(2, first - 1) .. "::" .. text:sub(last + 1, -2) end
  end
  return text:sub(2, -2)
end

--- Formats an address and a port, as `127.0.0.1:80` or `[::1]:80`.
---@param bytes string the address, in 4 or 16 bytes
---@param port integer
---@return string
function sockaddr.endpoint(bytes, port)
  return (#bytes == 4 and "%s:%d" or "[%s]:%d"):format(sockaddr.ip(bytes), port)
end

--- Formats the bytes of a `struct sockaddr`. An abstract Unix address starts with `@`, and another family
--- shows as its number.
---@param bytes string
---@return string? text `nil` if there are too few bytes
function sockaddr.format(bytes)
  if #bytes < 2 then return nil end
  local family = string.unpack("=I2", bytes)
  if family == sockaddr.AF_UNIX then
    return bytes:byte(3) == 0 and "@" .. bytes:sub(4) or bytes:match("^[^\0]*", 3)
  elseif family == sockaddr.AF_INET then
    return #bytes >= 8 and sockaddr.endpoint(bytes:sub(5, 8), string.unpack(">I2", bytes, 3)) or nil
  elseif family == sockaddr.AF_INET6 then
    return #bytes >= 24 and sockaddr.endpoint(bytes:sub(9, 24), string.unpack(">I2", bytes, 3)) or nil
  end
  return "family " .. family
end

--- As `format`, for a `struct sockaddr` in memory.
---@param address integer
---@param length integer
---@return string? text `nil` if it is unreadable
function sockaddr.read(address, length)
  local bytes = length >= 0 and read.bytes(address, math.min(length, LONGEST))
  return bytes and sockaddr.format(bytes) or nil
end

--- Whether a socket is one of TCP.
---@param socket integer the address of its `struct sock`
---@return boolean
function sockaddr.is_tcp(socket)
  local sock = cast("struct sock", socket)
  if not sock or sock.sk_protocol ~= IPPROTO_TCP or sock.sk_type ~= SOCK_STREAM then return false end
  local family = sock.__sk_common.skc_family
  return family == sockaddr.AF_INET or family == sockaddr.AF_INET6
end

--- The kernel's `struct sock` behind a descriptor of the event's process, if that is a TCP socket.
---@param fd integer
---@return integer? address
function sockaddr.tcp_socket(fd)
  local descriptors = curtask().files.fdt
  local file = fd >= 0 and fd < descriptors.max_fds and descriptors.fd[fd]
  if not file or file.f_inode.i_mode & S_IFMT ~= S_IFSOCK then return nil end
  local socket = addressof(cast("struct socket", file.private_data).sk)
  return sockaddr.is_tcp(socket) and socket or nil
end

--- The local and the remote port of an IP socket.
---@param socket integer the address of its `struct sock`
---@return integer, integer
function sockaddr.ports(socket)
  local inet = cast("struct inet_sock", socket)
  return sockaddr.ntohs(inet.inet_sport), sockaddr.ntohs(inet.sk.__sk_common.skc_dport)
end

--- The local and the remote address of an IP socket.
---@param socket integer the address of its `struct sock`
---@return string, string
function sockaddr.addresses(socket)
  local inet = cast("struct inet_sock", socket)
  local common, here, there = inet.sk.__sk_common
  if common.skc_family == sockaddr.AF_INET then
    here, there = read.bytes(addressof(inet, "inet_saddr"), 4), read.bytes(addressof(common, "skc_daddr"), 4)
  else
    here, there = read.bytes(inet.pinet6.saddr, 16), read.bytes(common.skc_v6_daddr, 16)
  end
  return sockaddr.ip(here), sockaddr.ip(there)
end

return sockaddr
