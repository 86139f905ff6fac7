-- Runs several tools in one tracer, which saves a start for each. An argument is a tool and its options.
local commands = arg
for _, command in ipairs(commands) do
  local words = {}
  for word in command:gmatch("%S+") do words[#words + 1] = word end
  _G.arg = table.move(words, 1, #words, 0, {})
  dofile(("%s/scripts/tools/%s.lua"):format(os.getenv("REPO"), words[1]))
end
on_start(function() io.open("tracing", "w"):close() end)
