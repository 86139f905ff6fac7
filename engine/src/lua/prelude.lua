-- Fits Lua's own libraries to the tracer.

---@type fun(...: string|number), fun(error: any): any, boolean
local write_text, stringify, sandboxed = ...

local real_xpcall = xpcall

function _G.xpcall(body, handler, ...)
  if type(handler) ~= "function" then return real_xpcall(body, handler, ...) end
  return real_xpcall(body, function(err) return handler(stringify(err)) end, ...)
end

if sandboxed then
  _G.dofile, _G.loadfile = nil, nil
  -- Lua does not check bytecode, so a crafted chunk could leave the sandbox.
  local real_load = load
  function _G.load(chunk, name, _, ...) return real_load(chunk, name, "t", ...) end
  return
end

-- Standard output is wherever the host sends the script's output.
local stdout = setmetatable({}, { __name = "stdout" })

function stdout:write(...)
  write_text(...)
  return self
end

function stdout:flush() return self end
function stdout.setvbuf() return true end
function stdout.close() return nil, "cannot close standard file" end

local real_stdout, real_output, real_type = io.stdout, io.output, io.type

local replacements = { stdout = stdout }

function replacements.output(file)
  local current = real_output(file == stdout and real_stdout or file)
  return current == real_stdout and stdout or current
end

function replacements.write(...) return replacements.output():write(...) end
function replacements.type(file) return file == stdout and "file" or real_type(file) end

for name, replacement in pairs(replacements) do rawset(io, name, replacement) end

-- The engine never ends its host's process.
rawset(os, "exit", exit)
