-- Carries state from one probe to another in a map, and reads a string from the target.
--
--   tracelua examples/state.lua -c ./demo

local last_sleep = map()

uprobe("libc:usleep", function(microseconds) last_sleep[tid()] = microseconds end)

uprobe("libc:puts", function(text)
  printf("%q after a sleep of %d us\n", str(text), last_sleep[tid()] or 0)
end)
