-- Follows the blocks of the heap, in whichever allocators the target uses.
--
--   local blocks = require("heap").watch()
--   on_end(function() for block in blocks.each() do print(block.size, block.stack) end end)

local heap = {}

-- Functions by where their arguments are: the block that they release or resize (`old`), a `size`, and a `count` to
-- multiply it by. `names` may have any of these prefixes, and `mi` and `tc` have their own. The `result` is the block,
-- unless it is "stored" through the first argument, is the block's new "size", or is a "string" whose length counts.
local PREFIXES = { "", "je_", "_rjem_", "tc_", "mi_" }
local SHAPES = {
  {
    old = 1,
    names = "free free_sized free_aligned_sized dallocx sdallocx",
    mi = "free_size free_aligned free_size_aligned",
    tc = [[delete delete_sized delete_nothrow delete_aligned delete_sized_aligned delete_aligned_nothrow deletearray
      deletearray_sized deletearray_nothrow deletearray_aligned deletearray_sized_aligned deletearray_aligned_nothrow]],
    operators = { "_ZdlPv", "_ZdaPv" },
  },
  {
    size = 1,
    names = "malloc valloc pvalloc mallocx",
    mi = [[zalloc malloc_small zalloc_small malloc_aligned malloc_aligned_at zalloc_aligned zalloc_aligned_at
      new new_nothrow new_aligned new_aligned_nothrow]],
    tc = [[malloc_skip_new_handler new new_nothrow new_aligned new_aligned_nothrow newarray newarray_nothrow
      newarray_aligned newarray_aligned_nothrow]],
    operators = { "_Znwm", "_Znam" },
  },
  {
    size = 2,
    names = "memalign aligned_alloc",
    mi = [[heap_malloc heap_zalloc heap_malloc_small heap_malloc_aligned heap_malloc_aligned_at heap_zalloc_aligned
      heap_zalloc_aligned_at heap_alloc_new]],
  },
  { count = 1, size = 2, names = "calloc", mi = "mallocn calloc_aligned calloc_aligned_at new_n" },
  { count = 2, size = 3, mi = "heap_calloc heap_mallocn heap_calloc_aligned heap_calloc_aligned_at heap_alloc_new_n" },
  {
    old = 1, size = 2,
    names = "realloc rallocx",
    mi = "expand rezalloc realloc_aligned realloc_aligned_at rezalloc_aligned rezalloc_aligned_at new_realloc",
  },
  {
    old = 1, count = 2, size = 3,
    mi = "reallocarray reallocn recalloc recalloc_aligned recalloc_aligned_at new_reallocn",
  },
  {
    old = 2, size = 3,
    mi = [[heap_realloc heap_rezalloc heap_realloc_aligned heap_realloc_aligned_at heap_rezalloc_aligned
      heap_rezalloc_aligned_at]],
  },
  { old = 2, count = 3, size = 4, mi = "heap_reallocn heap_recalloc heap_recalloc_aligned heap_recalloc_aligned_at" },
  { old = 1, size = 2, frees_on_failure = true, names = "reallocf" },
  { old = 2, size = 3, frees_on_failure = true, mi = "heap_reallocf" },
  { size = 3, result = "stored", names = "posix_memalign" },
  { old = 1, size = 2, result = "size", names = "xallocx" },
  { result = "string", mi = "strdup strndup heap_strdup heap_strndup" },
}

-- The mangled parameters that follow the first, in each form of operator new and delete.
local OPERATOR_FORMS = {
  "", "m", "RKSt9nothrow_t", "St11align_val_t", "mSt11align_val_t", "St11align_val_tRKSt9nothrow_t",
}

local all_names, shape_of, rank = {}, {}, {}
for _, shape in ipairs(SHAPES) do
  local function add(prefix, words)
    for word in (words or ""):gmatch("%S+") do
      local name = prefix .. word
      all_names[#all_names + 1], shape_of[name], rank[name] = name, shape, #all_names
    end
  end
  for _, prefix in ipairs(PREFIXES) do add(prefix, shape.names) end
  add("mi_", shape.mi)
  add("tc_", shape.tc)
  for _, operator in ipairs(shape.operators or {}) do
    for _, form in ipairs(OPERATOR_FORMS) do add("", operator .. form) end
  end
end

local function base_name(path) return path:match("[^/]*$") end

-- The functions that are worth their probes.
local function find(options)
  local found, has, wanted = definitions(all_names, options), {}, {}
  for _, it in ipairs(found) do has[it.file .. ":" .. it.symbol] = true end
  for _, it in ipairs(found) do
    -- Its operators only call malloc and free.
    local is_cxx_runtime = not options.file and base_name(it.file):find("^lib%a*c%+%+%a*%.so")
    -- An allocator that replaces the rest of glibc's could not free such a block.
    local is_left_over = it.symbol == "pvalloc" and not has[it.file .. ":memalign"]
    if not is_cxx_runtime and not is_left_over then wanted[#wanted + 1] = it end
  end
  -- Messages name a probe by its first specs.
  table.sort(wanted, function(a, b) return rank[a.symbol] < rank[b.symbol] end)
  return wanted
end

-- Processes reuse each other's addresses.
local function key(address) return address >> 3 ~ pid() << 42 end

local THREAD_SLOTS = 1 << 16
local PROTOTYPE = "(size_t, size_t, size_t, size_t)"

-- Gives a function that probes functions of one shape, and keeps their blocks in `live`. `latest` has each thread's
-- last allocation, and `quiet` the processes that have made none.
local function prober(live, latest, quiet, options)
  local resized, min_size, only = map(), options.min_size or 0, options.only

  local function allocated(address, size)
    if not address or address == 0 then return end
    quiet[pid()] = nil
    -- Where one function calls another, the outer one returns last, and its record replaces the inner one's. If it
    -- hands out only a part of the block, the two addresses differ, and releasing either releases it.
    local inner = latest[tid() % THREAD_SLOTS]
    if inner and inner.tid == tid() and inner.time >= nsecs() - elapsed()
      and address >= inner.address and address < inner.address + inner.size then
      if address == inner.address then
        live[key(address)] = nil
      else
        live[key(inner.address)] = { part = key(address) }
      end
    end
    latest[tid() % THREAD_SLOTS] = { tid = tid(), time = nsecs(), address = address, size = size }
    if size >= min_size then live[key(address)] = { size = size, time = nsecs(), stack = ustack{ only = only } } end
  end

  -- At entry, since another thread may get the address before the call returns.
  local function release(address, may_stay)
    local block = live[key(address)]
    if not block then return end
    live[key(address)] = nil
    if block.part then
      live[block.part] = nil
    elseif may_stay then
      resized[key(address)] = { size = block.size, time = block.time, stack = block.stack }
    end
  end

  local function end_resize(address, has_failed)
    local block = resized[key(address)]
    if not block then return end
    resized[key(address)] = nil
    if has_failed then live[key(address)] = { size = block.size, time = block.time, stack = block.stack } end
  end

  return function(shape, specs)
    local may_stay = shape.size and not shape.frees_on_failure
    if shape.old then
      uprobe(specs, { types = "void" .. PROTOTYPE, inlined = false }, function(a, b)
        local old = shape.old == 1 and a or shape.old == 2 and b
        if old and old ~= 0 then release(old, may_stay) end
      end)
    end
    if not shape.size and not shape.result then return end
    local types = (shape.result == "stored" and "int" or "size_t") .. PROTOTYPE
    uretprobe(specs, { types = types, inlined = false, trampoline = options.trampoline }, function(result, a, b, c, d)
      if shape.result == "string" then
        local text = result ~= 0 and str(result, 32766)
        if text then allocated(result, #text + 1) end
        return
      end
      local arguments = { a, b, c, d }
      local size, address = arguments[shape.size] * (shape.count and arguments[shape.count] or 1), result
      if shape.result == "stored" then
        address = result == 0 and read.u64(a) or 0
      elseif shape.result == "size" then
        address = result >= size and a or 0
      end
      -- A request for no bytes frees the block, and gives NULL too.
      if shape.old then end_resize(arguments[shape.old], address == 0 and size ~= 0) end
      allocated(address, size)
    end)
  end
end

---@class heap.Block
---@field size integer the bytes that were asked for
---@field time integer when it was allocated, as `nsecs()` gives it
---@field stack Stack

---@class heap.Options
---@field file? string follow this file's allocator alone. Without a target, the default is libc
---@field min_size? integer pass over smaller blocks
---@field max_blocks? integer how many blocks to keep track of; 1,000,000 by default
---@field title? string what to call that limit, if it is reached
---@field only? "native"|"python"|"java" the kind of frame that stacks keep
---@field trampoline? boolean as for `uretprobe`

---@class heap.Blocks
---@field each fun(): fun(): heap.Block? iterates over the blocks that have not been freed
---@field files string[] the names of the files whose allocators are followed
---@field has_seen_any fun(): boolean whether anything has been allocated
---@field quiet_programs fun(): string[] the programs that the target started, and in which no allocation was seen

--- Keeps a record of each block that is allocated from now on, until it is freed. It is an error if there is no
--- allocator to be found.
---@param options? heap.Options
---@return heap.Blocks
function heap.watch(options)
  options = options or {}
  local live = map{ title = options.title, max_keys = options.max_blocks or 1000000 }
  local latest, quiet = map{ max_keys = THREAD_SLOTS }, map()
  local probe_shape = prober(live, latest, quiet, options)
  local blocks, is_followed = { files = {} }, {}

  -- Gives the names of the files that are new.
  local function follow(functions)
    local specs, new_files = {}, {}
    for _, it in ipairs(functions) do
      local shape, place = shape_of[it.symbol], it.file .. ":" .. it.symbol
      if not is_followed[place] then
        specs[shape] = specs[shape] or {}
        table.insert(specs[shape], it.file:find(":") and it or place)
      end
      if not is_followed[it.file] then new_files[#new_files + 1] = base_name(it.file) end
      is_followed[place], is_followed[it.file] = true, true
    end
    for _, shape in ipairs(SHAPES) do
      if specs[shape] then probe_shape(shape, specs[shape]) end
    end
    table.move(new_files, 1, #new_files, #blocks.files + 1, blocks.files)
    return new_files
  end

  local file = options.file or not target() and "libc" or nil
  if #follow(find{ file = file }) == 0 then
    error(("found no allocator in %s: it has no malloc or operator new, or has been stripped of their names"):format(
      file or "the target"), 0)
  end

  if not file then
    local started, is_examined = map(), {}
    tracepoint("sched:sched_process_exec", function(path)
      quiet[pid()], started[path] = comm(), pid()
    end)
    interval(0.1, function()
      for path, process in pairs(started) do
        started[path] = nil
        -- The process may have ended.
        local is_running, functions = false, nil
        if not is_examined[path] then is_running, functions = pcall(find, { pid = process }) end
        if is_running then
          is_examined[path] = true
          local new_files = follow(functions)
          if #new_files > 0 then
            warn(("a new program of the target allocates through %s, which is followed only from now on"):format(
              printable(table.concat(new_files, ", "))))
          end
        end
      end
    end)
  end

  function blocks.each()
    local step, records, at = pairs(live)
    return function()
      local record
      repeat at, record = step(records, at) until not record or record.size
      return record
    end
  end

  function blocks.has_seen_any() return #latest > 0 end

  function blocks.quiet_programs()
    local names, is_listed = {}, {}
    for _, name in pairs(quiet) do
      if not is_listed[name] then names[#names + 1], is_listed[name] = name, true end
    end
    table.sort(names)
    return names
  end

  return blocks
end

return heap
