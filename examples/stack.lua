-- Who calls usleep? Prints the whole stack at each call.
--
--   tracelua examples/stack.lua -c ./demo

uprobe("libc:usleep", function(microseconds)
  printf("%s sleeps for %d us\n", comm(), microseconds)
  print(ustack())
end)
