-- Reports as it goes: take() returns the rows and clears them, and loses no update.
--
--   tracelua examples/every_second.lua -c ./demo

local calls = count{quiet = true}

uprobe({ "libc:usleep", "libc:puts" }, function() calls:add(func()) end)

local function report()
  for _, row in ipairs(calls:take()) do print(row.keys[1], row.value) end
end

interval(1, report)
on_end(report)
