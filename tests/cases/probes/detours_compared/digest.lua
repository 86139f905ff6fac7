-- digest.lua at_zero|some|all FILE...: for each function that was started, hashes of some registers, or of all.
local way = ...
local specs = {}
for _, file in ipairs{ select(2, ...) } do
  if way ~= "at_zero" then specs[#specs + 1] = file .. ":*" end
  for line in io.lines(file .. ".list") do
    if way == "at_zero" then specs[#specs + 1] = ("%s:0x%s"):format(file, line:match("%x+")) end
  end
end

local function mix(hash, value, ...)
  if not value then return hash end
  return mix((hash ~ hash >> 29 ~ value) * 0x9e3779b97f4a7c15, ...)
end

local digests = stats{ quiet = true, max_keys = 100000 }
uprobe(specs, { inlined = false, where = "kernel" }, function()
  local hash = mix(0, reg("rsp"), reg("rbp"), reg("rbx"), reg("r12"), reg("r13"), reg("r14"), reg("r15"))
  hash = mix(hash, read.u64(reg("rsp")) or 0, read.u64(reg("rsp") + 8) or 0)
  if way ~= "all" then digests:add(hash >> 24, reg("rip"), "some") end
  if way == "some" then return end
  hash = mix(hash, reg("rdi"), reg("rsi"), reg("rdx"), reg("rcx"), reg("r8"), reg("r9"))
  digests:add(hash >> 24, reg("rip"), "all")
end)

on_end(function()
  for _, row in ipairs(digests:rows()) do print(row.keys[1], row.keys[2], row.value.count, row.value.sum) end
end)
