-- Print each slow read, write or sync of a file.

local columns, errno = require("columns"), require("errno")
local fileio, units = require("tracelua.fileio"), require("units")
local opts = require("options").parse{
  about = "Prints each system call that reads, writes or syncs a file and takes longer than --min.",
  { "-m --min TIME", type = "duration", default = "10ms", help = "pass over faster calls" },
  { "-a --all", help = "also pipes, sockets and terminals" },
  { "--path TEXT", help = "only files whose path holds this" },
  columns.TIME,
  examples = { "--min 1ms", "--path /var/lib/postgresql" },
}

local row = columns.new({
  { "pid", 7 }, { "comm", -16 }, { "operation", -5, title = "OP" }, { "bytes", 9 },
  { "duration_ns", 10, title = "DURATION", format = units.duration }, { "error", -8 }, { "path" },
}, opts)

fileio.watch(function(fd, operation, result)
  if elapsed() < opts.min or not opts.all and not fileio.is_stored(fd) then return end
  local name = path(fd)
  if opts.path and not (name and name:find(opts.path, 1, true)) then return end
  local bytes = operation ~= "sync" and result >= 0 and result or nil
  row(pid(), comm(), operation, bytes, elapsed(), errno.of(result), name)
end, { sync = true })
