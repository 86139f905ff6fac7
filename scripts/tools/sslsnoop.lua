-- Print what programs send and receive through TLS libraries, before it is encrypted.

local columns, options = require("columns"), require("options")
local opts = options.parse{
  about = "Prints the plain text that passes through OpenSSL and GnuTLS. It may hold passwords and keys.",
  { "-m --max SIZE", type = "size", default = "4K", help = "show this much of each call's data, up to 32K" },
  { "-g --grep TEXT", help = "only calls whose data holds this within --max" },
  { "-l --library FILE", help = "a program or library that has its own OpenSSL, or another libgnutls" },
  columns.TIME,
  examples = { "--max 200 -- curl https://example.com", "--grep 'GET /' -p 1234", "--library node" },
}
if opts.max > 32768 then options.fail("--max can be 32K at most") end

local row = columns.new({
  { "pid", 7 }, { "comm", -16 }, { "operation", -5, title = "OP" }, { "bytes", 7 }, { "cut", 7 }, { "data" },
}, opts)

local latest = map{ title = "latest TLS calls", max_keys = 4096, lru = true }

local function show(operation, buffer, size)
  if not size or size <= 0 then return end
  -- One of these functions may call another, which has then shown the data.
  local key = tuple(curtask().pid, buffer)
  if (latest[key] or 0) > nsecs() - elapsed() then return end
  latest[key] = nsecs()
  local shown = math.min(size, opts.max)
  local data = read.bytes(buffer, shown)
  if opts.grep and not (data and data:find(opts.grep, 1, true)) then return end
  row(pid(), comm(), operation, size, size - shown, data)
end

local function operation()
  local name = func()
  return (name:find("read", 1, true) or name:find("recv", 1, true)) and "read" or "write"
end
local function by_result(size, _, buffer) show(operation(), buffer, size) end
local function by_pointer(result, _, buffer, _, size)
  if result == 1 then show(operation(), buffer, read.u64(size)) end
end

local probes = {}
local function follow(library, names, types, action, is_needed)
  local specs = {}
  for name in names:gmatch("%S+") do specs[#specs + 1] = { file = opts.library or library, symbol = name } end
  probes[#probes + 1] = uretprobe(specs, { types = types, optional = not is_needed, inlined = false }, action)
end

-- A file that the user names must have the basic functions. Otherwise either library may be absent.
local is_gnutls = opts.library and opts.library:find("gnutls", 1, true)
if not is_gnutls then
  follow("libssl", "SSL_read SSL_write", "int(void *, void *, int)", by_result, opts.library)
  follow("libssl", "SSL_read_ex SSL_write_ex SSL_read_early_data SSL_write_early_data",
    "int(void *, void *, size_t, void *)", by_pointer)
  follow("libssl", "SSL_write_ex2", "int(void *, void *, size_t, u64, void *)",
    function(result, session, buffer, room, _, size) by_pointer(result, session, buffer, room, size) end)
end
if is_gnutls or not opts.library then
  follow("libgnutls", "gnutls_record_recv gnutls_record_send", "long(void *, void *)", by_result, opts.library)
  follow("libgnutls", "gnutls_record_recv_seq gnutls_record_send2", "long(void *, void *)", by_result)
end

on_end(function()
  for _, probe in ipairs(probes) do
    if probe:stats().hits > 0 then return end
  end
  warn(opts.library and ("no call of OpenSSL or GnuTLS was seen in %s"):format(opts.library)
    or "no call of libssl or libgnutls was seen; if the program has its own copy, name it with --library")
end)
