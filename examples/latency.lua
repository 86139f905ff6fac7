-- Times a function. Every call goes into a histogram in the kernel; only slow ones reach Lua.
--
--   tracelua examples/latency.lua -c ./demo

local latency = hist{title = "usleep", unit = "us"}

uretprobe("libc:usleep", function(result, asked)
  latency:add(elapsed() // 1000)
  if elapsed() > 4e6 then printf("usleep(%d) = %d was slow\n", asked, result) end
end)
