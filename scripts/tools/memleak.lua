-- Show the allocations that have not been freed, by stack.

local report, units = require("report"), require("units")
local opts = require("options").parse{
  about = "Shows the memory that was allocated while tracing and not yet freed, by the stack that asked for it.",
  { "-l --library FILE", help = "the file that holds the allocator; by default, those that the target uses" },
  { "-a --older TIME", type = "duration", default = "0", help = "pass over younger allocations" },
  { "-m --min SIZE", type = "size", default = "0", help = "pass over smaller allocations" },
  { "--count", help = "count allocations, not bytes" },
  { "--max-live N", type = "integer", min = 1, default = 1000000, help = "how many allocations to keep track of" },
  report.ONLY,
  report.OPTIONS,
  examples = { "--top 10 -- ./app", "-p 1234 --interval 10s --older 1m --top 5", "--save leaks.svg -- ./app" },
}

local blocks = require("heap").watch{
  file = opts.library, min_size = opts.min, max_blocks = opts.max_live, title = "--max-live", only = opts.only,
}

local outstanding = sum{ title = "outstanding", unit = opts.count and "allocations" or "bytes", labels = { "stack" } }
report.start(outstanding, opts, {
  before = function()
    local allocators = table.concat(blocks.files, ", ")
    if not blocks.has_seen_any() then
      return warn(("saw no allocation through %s, so this says nothing about leaks"):format(allocators))
    end
    local newest, bytes, allocations = nsecs() - opts.older, 0, 0
    for block in blocks.each() do
      if opts.older == 0 or block.time <= newest then
        outstanding:add(opts.count and 1 or block.size, block.stack)
        bytes, allocations = bytes + block.size, allocations + 1
      end
    end
    warn(("%s outstanding in %d allocations through %s"):format(units.size(bytes), allocations, allocators))
  end,
})

on_end(function()
  local quiet = blocks.quiet_programs()
  if #quiet == 0 or not blocks.has_seen_any() then return end
  warn(("saw no allocation in %s; if that has an allocator of its own, trace it directly or give --library"):format(
    printable(table.concat(quiet, ", "))))
end)
