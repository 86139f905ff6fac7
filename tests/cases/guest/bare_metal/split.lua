-- Prints each common stack of a booted guest, and whether heavy() has three quarters of the time.
local symbols, mode = ...
local stacks, total, heavy, other_cpus = {}, 0, 0, {}

sampler({ guest = "gdb.sock", symbols = symbols, hz = 199, timeout = 30 }, function()
  local stack = kstack(mode)
  local names = stack:folded()
  if cpu() ~= 0 then
    other_cpus[cpu()] = names
  elseif names:find("spin$") and total < 600 then
    local line = names .. (stack.complete and "" or " INCOMPLETE")
    stacks[line] = true
    total = total + 1
    heavy = heavy + (names:find("heavy") and 1 or 0)
    if total == 600 then exit() end
  end
end)

on_end(function()
  local lines = {}
  for line in pairs(stacks) do lines[#lines + 1] = line end
  table.sort(lines)
  print(table.concat(lines, "\n"))
  -- Five standard deviations on either side.
  print(math.abs(heavy / total - 0.75) < 0.09 and "3:1" or heavy / total)
  for number, names in ipairs(other_cpus) do print("cpu " .. number .. ": " .. names) end
end)
