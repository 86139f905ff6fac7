-- Follows how a target's memory grows, by its page faults and mappings.
--
--   local memory = require("pages").watch()
--   on_end(function() memory.each(function(piece) print(piece.kind, piece.size, piece.stack) end) end)

local pages = {}

-- Of each group of this many pages, one stands for all.
local GROUP = 64
local MAP_FIXED, MAP_ANONYMOUS, MREMAP_DONTUNMAP = 0x10, 0x20, 4
local GIVES_BACK = { [4] = "MADV_DONTNEED", [8] = "MADV_FREE", [9] = "MADV_REMOVE", [24] = "MADV_DONTNEED_LOCKED" }

local function number_in(path, pattern)
  for line in io.lines(path) do
    local number = line:match(pattern)
    if number then return math.tointeger(number) end
  end
end

local function huge_faults() return number_in("/proc/vmstat", "^thp_fault_alloc (%d+)") end

-- It differs from group to group, so that no stride of the program's meets or misses them all.
local function chosen_page(group) return group * GROUP + (group * 0x9e3779b97f4a7c15 >> 40) % GROUP end

-- Takes the groups whose chosen page is in a range of pages out of a process, and gives them.
local function untouch(process, first, last)
  local taken, touched = {}, process.touched
  local function consider(group)
    local page = chosen_page(group)
    if touched[group] and page >= first and page <= last then
      taken[group], touched[group], process.groups = touched[group], nil, process.groups - 1
    end
  end
  -- A range may be a reservation of terabytes.
  if (last - first) // GROUP > process.groups then
    for group in pairs(touched) do consider(group) end
  else
    for group = first // GROUP, last // GROUP do consider(group) end
  end
  return taken
end

local function touch(process, group, record)
  if not process.touched[group] then process.groups = process.groups + 1 end
  process.touched[group] = record
end

-- Cuts a range of pages out of a sorted list of mappings. Gives the index where it would go, and whether it met any.
local function unmap(mapped, first, last)
  local at, high, has_met = 1, #mapped + 1, false
  while at < high do
    local middle = (at + high) // 2
    if mapped[middle].last < first then at = middle + 1 else high = middle end
  end
  while mapped[at] and mapped[at].first <= last do
    local it = table.remove(mapped, at)
    has_met = true
    if it.last > last then
      table.insert(mapped, at, { first = last + 1, last = it.last, time = it.time, stack = it.stack })
    end
    if it.first < first then
      table.insert(mapped, at, { first = it.first, last = first - 1, time = it.time, stack = it.stack })
      at = at + 1
    end
  end
  return at, has_met
end

---@class pages.Piece
---@field kind "touched"|"mapped" pages that have faulted in, as estimated from a sample; or an anonymous mapping
---@field size integer in bytes
---@field time integer as `nsecs()` gives it
---@field stack Stack

---@class pages.Options
---@field only? "native"|"python"|"java" the kind of frame that stacks keep
---@field max_pieces? integer how many pieces to keep track of in a process; 1,000,000 by default

---@class pages.Memory
---@field each fun(action: fun(piece: pages.Piece)) calls the action for whatever has not been given back
---@field doubts fun(): string[] why the pieces may fall short of the truth

--- Keeps a record of the memory that is touched or mapped from now on, until it is given back to the kernel.
---@param options? pages.Options
---@return pages.Memory
function pages.watch(options)
  options = options or {}
  local only, max_pieces = options.only, options.max_pieces or 1000000
  local page_size = number_in("/proc/self/smaps", "^KernelPageSize: +(%d+) kB") * 1024
  local processes, huge_faults_before, dropped = {}, huge_faults(), 0

  local function current()
    processes[pid()] = processes[pid()] or { touched = {}, groups = 0, mapped = {} }
    return processes[pid()]
  end

  local function has_room(process)
    if process.groups + #process.mapped < max_pieces then return true end
    dropped = dropped + 1
  end

  -- The kernel rounds a length up to whole pages.
  local function span(address, length) return address // page_size, (address + length - 1) // page_size end

  local function release(address, length)
    local process, first, last = current(), span(address, length)
    if length <= 0 then return {} end
    return untouch(process, first, last), select(2, unmap(process.mapped, first, last))
  end

  local function add_mapping(address, length, stack)
    local process, first, last = current(), span(address, length)
    if first > last or not has_room(process) then return end
    local at = unmap(process.mapped, first, last)
    table.insert(process.mapped, at, { first = first, last = last, time = nsecs(), stack = stack })
  end

  -- Only the faults that were served, so that none at an address without a mapping stays for ever.
  sampler({ { event = "minor-faults", period = 1 }, { event = "major-faults", period = 1 } }, function(address)
    local page = address // page_size
    if page ~= chosen_page(page // GROUP) then return end
    local record = { time = nsecs(), stack = ustack{ only = only } }
    if has_room(current()) then touch(current(), page // GROUP, record) end
  end)

  local function on_success(call, action)
    tracepoint("syscalls:sys_exit_" .. call, function(result, a, b, c, d)
      if result >= 0 then action(result, a, b, c, d) end
    end)
  end

  on_success("mmap", function(address, _, length, protection, flags)
    -- Without access it is only a reservation.
    local stack = flags & MAP_ANONYMOUS ~= 0 and protection ~= 0 and ustack{ only = only }
    if flags & MAP_FIXED ~= 0 then release(address, length) end
    if stack then add_mapping(address, length, stack) end
  end)
  on_success("munmap", function(_, address, length) release(address, length) end)
  on_success("madvise", function(_, address, length, advice)
    if GIVES_BACK[advice] and length > 0 then untouch(current(), span(address, length)) end
  end)
  on_success("mremap", function(address, old, old_length, length, flags)
    local stack = ustack{ only = only }
    local kept = untouch(current(), span(old, math.min(old_length, length)))
    local _, was_mapped = release(old, flags & MREMAP_DONTUNMAP == 0 and old_length or 0)
    release(address, length)
    local shift = (address - old) // page_size // GROUP
    local first, last = span(address, length)
    for group, record in pairs(kept) do
      local page = chosen_page(group + shift)
      if page >= first and page <= last then touch(current(), group + shift, record) end
    end
    if was_mapped then add_mapping(address, length, stack) end
  end)
  on_success("brk", function(address)
    local stack = ustack{ only = only }
    local process, top = current(), (address + page_size - 1) // page_size * page_size
    local old = process.top or top
    if top > old then add_mapping(old, top - old, stack) else release(top, old - top) end
    process.top = top
  end)
  tracepoint("sched:sched_process_exec", function() processes[pid()] = nil end)

  local memory = {}

  function memory.each(action)
    for _, process in pairs(processes) do
      for _, it in pairs(process.touched) do
        action{ kind = "touched", size = GROUP * page_size, time = it.time, stack = it.stack }
      end
      for _, it in ipairs(process.mapped) do
        action{ kind = "mapped", size = (it.last - it.first + 1) * page_size, time = it.time, stack = it.stack }
      end
    end
  end

  function memory.doubts()
    local doubts = {}
    if dropped > 0 then
      doubts[1] = ("%d pieces of memory are left out, as a process had %d already"):format(dropped, max_pieces)
    end
    if huge_faults() ~= huge_faults_before then
      doubts[#doubts + 1] = "some process has been given huge pages; each counts as a single small page touched, "
        .. "so go by what is mapped"
    end
    return doubts
  end

  return memory
end

return pages
