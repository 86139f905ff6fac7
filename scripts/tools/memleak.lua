-- Show the allocations that have not been freed, by stack.

local report, units = require("report"), require("units")
local opts = require("options").parse{
  about = "Shows the memory that was allocated while tracing and not yet freed, by the stack that asked for it.",
  { "-l --library FILE", default = "libc", help = "the file that holds malloc and free" },
  { "-a --older TIME", type = "duration", default = "0", help = "pass over younger allocations" },
  { "-m --min SIZE", type = "size", default = "0", help = "pass over smaller allocations" },
  { "--count", help = "count allocations, not bytes" },
  { "--max-live N", type = "integer", min = 1, default = 1000000, help = "how many allocations to keep track of" },
  report.OPTIONS,
  examples = { "--top 10 -- ./app", "-p 1234 --interval 10s --older 1m --top 5", "--save leaks.svg -- ./app" },
}

local live = map{ title = "--max-live", max_keys = opts.max_live }

-- Processes reuse each other's addresses.
local function key(address) return address >> 3 ~ pid() << 42 end

local function allocated(address, size)
  if address and size and address ~= 0 and size >= opts.min then
    live[key(address)] = { size = size, time = nsecs(), stack = ustack() }
  end
end

local function on_return(name, types, action)
  uretprobe({ file = opts.library, symbol = name }, { types = types, inlined = false }, action)
end

-- Where one of these calls another, the outer one returns last, and so its stack is kept.
on_return("malloc", "void*(size_t)", allocated)
on_return("calloc", "void*(size_t, size_t)", function(address, n, size) allocated(address, n * size) end)
on_return("realloc", "void*(void*, size_t)", function(address, _, size) allocated(address, size) end)
-- An allocator need not have the rest.
for _, name in ipairs{ "aligned_alloc", "memalign" } do
  pcall(on_return, name, "void*(size_t, size_t)", function(address, _, size) allocated(address, size) end)
end
pcall(on_return, "valloc", "void*(size_t)", allocated)
pcall(on_return, "posix_memalign", "int(void*, size_t, size_t)", function(failure, result, _, size)
  if failure == 0 then allocated(read.u64(result), size) end
end)

-- At entry, since another thread may get the address before the call returns.
for _, name in ipairs{ "free", "realloc" } do
  uprobe({ file = opts.library, symbol = name }, { types = "void(void*)", inlined = false }, function(address)
    if address ~= 0 then live[key(address)] = nil end
  end)
end

local outstanding = sum{ title = "outstanding", unit = opts.count and "allocations" or "bytes", labels = { "stack" } }
report.start(outstanding, opts, {
  before = function()
    local newest, bytes, allocations = nsecs() - opts.older, 0, 0
    for _, allocation in pairs(live) do
      if opts.older == 0 or allocation.time <= newest then
        outstanding:add(opts.count and 1 or allocation.size, allocation.stack)
        bytes, allocations = bytes + allocation.size, allocations + 1
      end
    end
    warn(("%s outstanding in %d allocations"):format(units.size(bytes), allocations))
  end,
})
