-- With no target, on a file that is this test's own.
local entries, returns = count{quiet = true}, count{quiet = true}
uprobe("./prog:step_*", function(x) entries:add(func(), x) end)
uretprobe("./prog:step_*", {trampoline = true}, function(result, x) returns:add(result, x) end)
on_start(function() if not target() then os.execute("./prog") exit() end end)
on_end(function()
  for step = 1, 3 do print(entries:get("step_" .. step, 10 * step), returns:get(11 * step, 10 * step)) end
end)
