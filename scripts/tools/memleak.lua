-- Show the allocations that have not been freed, by stack.

local options, report, units = require("options"), require("report"), require("units")
local opts = options.parse{
  about = "Shows the memory that was allocated while tracing and not yet freed, by the stack that asked for it.",
  { "--pages", help = "follow page faults and mappings, not the allocator: coarser, but cheap enough for production" },
  { "-l --library FILE", help = "the file that holds the allocator; by default, those that the target uses" },
  { "-a --older TIME", type = "duration", default = "0", help = "pass over younger allocations" },
  { "-m --min SIZE", type = "size", default = "0", help = "pass over smaller allocations" },
  { "--count", help = "count allocations, not bytes" },
  { "--max-live N", type = "integer", min = 1, default = 1000000, help = "how many allocations to keep track of" },
  require("latency").TRAMPOLINE,
  report.ONLY,
  report.OPTIONS, report.BY, report.PUSH,
  examples = {
    "--top 10 -- ./app", "-p 1234 --interval 10s --older 1m --top 5", "--save leaks.svg -- ./app",
    "--pages -p 1234 -d 600 --top 10",
  },
}

local function is_old_enough(time, now) return opts.older == 0 or time <= now - opts.older end

if opts.pages then
  if opts.library or opts.count or opts.trampoline or opts.min > 0 then
    options.fail("--pages sees no allocations, so it does not go with --library, --min, --count or --trampoline")
  end
  local memory = require("tracelua.pages").watch{ only = opts.only, max_pieces = opts.max_live }
  local growth = sum{ title = "growth", unit = "bytes", labels = { "kind", "stack" } }
  -- Both kinds together would count most memory twice.
  local is_added_up = report.shares_by(opts) or opts.push_url
  report.start(growth, opts, {
    before = function()
      local now, bytes = nsecs(), { touched = 0, mapped = 0 }
      memory.each(function(piece)
        if not is_old_enough(piece.time, now) then return end
        if piece.kind == "touched" or not is_added_up then growth:add(piece.size, piece.kind, piece.stack) end
        bytes[piece.kind] = bytes[piece.kind] + piece.size
      end)
      warn(("about %s touched and %s mapped, and not given back"):format(
        units.size(bytes.touched), units.size(bytes.mapped)))
      for _, doubt in ipairs(memory.doubts()) do warn(doubt) end
    end,
  })
  return
end

local blocks = require("tracelua.heap").watch{
  file = opts.library, min_size = opts.min, max_blocks = opts.max_live, title = "--max-live", only = opts.only,
  trampoline = opts.trampoline,
}

local outstanding = sum{ title = "outstanding", unit = opts.count and "allocations" or "bytes", labels = { "stack" } }
report.start(outstanding, opts, {
  before = function()
    local allocators = table.concat(blocks.files, ", ")
    if not blocks.has_seen_any() then
      return warn(("saw no allocation through %s, so this says nothing about leaks"):format(allocators))
    end
    local now, bytes, allocations = nsecs(), 0, 0
    for block in blocks.each() do
      if is_old_enough(block.time, now) then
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
