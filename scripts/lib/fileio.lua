-- Follows the system calls that read and write files.
--
--   local bytes = sum("bytes")
--   require("fileio").watch(function(fd, operation, result)
--     if result > 0 then bytes:add(result, path(fd), operation) end
--   end)

local fileio = {}

local S_IFMT, S_IFREG, S_IFBLK = 0xf000, 0x8000, 0x6000

local function exits(names)
  local specs = {}
  for name in names:gmatch("%S+") do specs[#specs + 1] = "syscalls:sys_exit_" .. name end
  return specs
end

--- Whether a descriptor of the event's process is that of a regular file or a block device.
---@param fd integer
---@return boolean
function fileio.is_stored(fd)
  local descriptors = curtask().files.fdt
  local file = fd >= 0 and fd < descriptors.max_fds and descriptors.fd[fd]
  local kind = file and file.f_inode.i_mode & S_IFMT
  return kind == S_IFREG or kind == S_IFBLK
end

--- Calls `action` as each call returns, so it may use `elapsed()`. A call that copies between two
--- descriptors is a read and a write. Mapped files, AIO and io_uring are not seen.
---@param action fun(fd: integer, operation: "read"|"write"|"sync", result: integer)
---@param options? { sync: boolean? } `sync` adds `fsync` and its relatives
function fileio.watch(action, options)
  local function follow(names, operation)
    tracepoint(exits(names), function(result, fd) action(i32(fd), operation, result) end)
  end
  local function copy(from, to, result)
    action(i32(from), "read", result)
    action(i32(to), "write", result)
  end

  follow("read pread64 readv preadv preadv2", "read")
  follow("write pwrite64 writev pwritev pwritev2", "write")
  if options and options.sync then follow("fsync fdatasync sync_file_range", "sync") end
  tracepoint(exits("sendfile"), function(result, to, from) copy(from, to, result) end)
  tracepoint(exits("copy_file_range splice"), function(result, from, _, to) copy(from, to, result) end)
end

return fileio
