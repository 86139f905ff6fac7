-- Prints each hit's address, then each scalar that can be had there.
local function dump(name, value)
  if type(value) ~= "userdata" then
    if value then print(name, value) end
    return
  end
  for key, inner in pairs(value) do dump(name .. "." .. key, inner) end
end

local places = {}
for address in io.lines("addresses") do places[#places + 1] = "./prog:" .. address end
uprobe(places, function()
  print("hit", ("%x"):format(reg("ip") & 0xfff), func())
  print("balance", var("balance"))
  print("depth", var("depth"))
  dump("extent", var("extent"))
  dump("history", var("history"))
  for name, value in pairs(locals()) do
    if name ~= "flags" or func() ~= "fill" then dump(name, value) end
  end
end)
