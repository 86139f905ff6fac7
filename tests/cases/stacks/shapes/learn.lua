-- Shows the one stack of a scene. Each stack that the kernel cannot walk takes a key of its own,
-- so the counts are whole only if the kernel has walked the later ones.
local mode = arg[1]
local stacks = count{quiet = true, max_keys = 8}
local first
uprobe("./" .. arg[2] .. ":target", {where = "kernel"}, function() stacks:add(ustack(mode)) end)
uprobe("./" .. arg[2] .. ":settled", function()
  local row = stacks:rows()[1]
  io.open("settled", "w"):close()
  first = first or row.keys[1]
end)
on_end(function()
  print(table.concat(first:names(), " ") .. (first.complete and "" or " INCOMPLETE"))
  print(#stacks:rows(), stacks:get(first))
end)
