local agreeing, wanted = count{ quiet = true }, {}
local options = { types = "void(int, char *)" }

local function file_of(fd) return curtask().files.fdt.fd[fd] end

uprobe("named", { types = options.types, where = "kernel" }, function(fd, expected)
  local name, file = path(fd), file_of(fd)
  agreeing:add(name == str(expected, 8192) and name == path(file) and name == path(file.f_path), name)
end)
uprobe("named", { types = options.types, where = "lua" }, function(fd, expected)
  local name = str(expected, 8192)
  wanted[#wanted + 1] = name
  if path(fd) ~= name or path(file_of(fd)) ~= name then print("in Lua", path(fd), name) end
  if name:find("jailed") or name:find("^pipe") then print("dentry", path(file_of(fd).f_path.dentry)) end
end)
uprobe("odd", options, function(fd, what) print(str(what), path(fd)) end)

-- A program that may not sleep, and an action with a loop.
tracepoint("syscalls:sys_enter_chroot", { where = "kernel" }, function()
  local sockets, fd = 0, 3
  while path(fd) do
    if path(fd):find("^socket:") then sockets = sockets + 1 end
    fd = fd + 1
  end
  agreeing:add("sockets", sockets)
end)
tracepoint("syscalls:sys_enter_chroot", function()
  print(path(nil), path(curtask().fs.root))
  print(pcall(path, addressof(file_of(0))))
  print(pcall(path, curtask()))
  print(pcall(path, "0"))
end)

on_end(function()
  for _, name in ipairs(wanted) do
    if agreeing:get(true, name) == 0 or agreeing:get(false, name) > 0 then print("in the kernel", name) end
  end
  print(#wanted, "files", agreeing:get("sockets", 1))
end)
