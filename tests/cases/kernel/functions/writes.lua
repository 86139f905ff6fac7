-- Every mechanism must print the same.
local show = ...
local entries, returns, timed = count{quiet = true}, count{quiet = true}, count{quiet = true}
kprobe("vfs_write", function(_, _, size) entries:add(size) end)
kretprobe("vfs_write", function(result, _, _, size)
  returns:add(result, size)
  timed:add(elapsed() > 0 and elapsed() < 60e9)
end)
kprobe("vfs_write", function(_, _, size)
  if size == 77 then
    print(func(), args().count, args().file.f_inode.i_rdev & 0xff)
    print(kstack()[1].name, kstack()[2].name)
    show(ustack())
  end
end)
on_end(function()
  print(entries:get(1234), entries:get(77), returns:get(1234, 1234), returns:get(-28, 77), timed:get(true))
end)
