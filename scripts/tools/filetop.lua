-- Show which files are read and written most, and by whom.

local fileio, traffic = require("tracelua.fileio"), require("tracelua.traffic")
local opts = require("options").parse{
  about = "Adds up reads and writes by process and file, whether the cache or a disk serves them.",
  { "-a --all", help = "also pipes, sockets and terminals" },
  { "--path TEXT", help = "only files whose path holds this" },
  traffic.OPTIONS,
  examples = { "--interval 1s --top 20", "--sort calls -- make" },
}

local add = traffic.start({ { "pid", 7 }, { "comm", -16 }, { "path" } }, { "read", "write" }, opts)

fileio.watch(function(fd, operation, result)
  if result < 0 or not opts.all and not fileio.is_stored(fd) then return end
  local name = path(fd)
  if not opts.path or name and name:find(opts.path, 1, true) then add(operation, result, pid(), comm(), name) end
end)
