-- Prints the callers of mark() as Scenes.java does, and then what kinds of frame it has seen.
local has_inlined, has_jni = false, false

tracepoint("syscalls:sys_enter_access", function(path)
  if str(path) ~= "mark" then return end
  local java, frames, is_caller = ustack{ only = "java" }, {}, false
  for _, frame in ipairs(java) do
    local line = frame.line and frame.file .. ":" .. frame.line
    if is_caller then frames[#frames + 1] = ("%s@%s"):format(frame.name, line) end
    is_caller, has_inlined = is_caller or frame.name == "Scenes.mark", has_inlined or frame.inlined
  end
  print(table.concat(frames, " "))
  if not java.complete then print(ustack()) end
  has_jni = has_jni or ustack():folded():find("Scenes.throughC;Java_Scenes_throughC;call_back;.*;call_stub;Scenes.mark")
end)

on_end(function() warn(("inlined %s, JNI %s"):format(has_inlined, has_jni and true)) end)
