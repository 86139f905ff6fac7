-- Adds up an argument by stack. The action runs in the kernel, and the table prints at the end.
--
--   tracelua examples/sum_by_stack.lua -c ./demo

local slept = sum("microseconds asked for")

uprobe("libc:usleep", function(microseconds) slept:add(microseconds, ustack{limit = 3}) end)
