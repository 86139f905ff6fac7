-- Prints the callers of mark() as scenes.py does, and complains of frames that are out of place.
local function text(stack)
  local frames = {}
  for _, frame in ipairs(stack) do
    if frame.kind == "python" then frames[#frames + 1] = ("%s@%s:%s"):format(frame.name, frame.file, frame.line) end
  end
  return table.concat(frames, " ", 2)
end

-- A debug file adds the functions that were inlined into the loop.
local function is_placed(stack)
  local is_waiting = false
  for _, frame in ipairs(stack) do
    if frame.kind == "python" then
      is_waiting = true
    elseif is_waiting and not frame.inlined then
      if not frame.name:find("^_PyEval_EvalFrameDefault") and not frame.name:find("+0x") then return false end
      is_waiting = false
    end
  end
  return not is_waiting
end

tracepoint({ "syscalls:sys_enter_access", "syscalls:sys_enter_faccessat" }, { optional = true }, function()
  if str(args().filename) ~= "mark" then return end
  local whole, python = ustack{ limit = 9000 }, ustack{ only = "python" }
  print(text(python))
  if not (whole.complete and python.complete and text(whole) == text(python) and is_placed(whole)) then print(whole) end
end)
