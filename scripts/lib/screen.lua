-- A view that fills the terminal, and is drawn again as keys are pressed.
--
--   local view, why_not = require("screen").open{
--     draw = function(columns, rows) return { { "Calls", "bold" }, tostring(calls:get()) } end,
--     key = function(name) if name == "q" then exit() end end,
--   }
--   if view then interval(1, view.redraw) end

local screen = {}

local KEY_PERIOD = 0.05

-- Only a host that lends its terminal has this module.
local function host_terminal()
  return package.loaded["tracelua.terminal"]
end

--- The terminal's size, or nil if the output goes elsewhere.
---@return integer? columns
---@return integer? rows
function screen.size()
  local terminal = host_terminal()
  return table.unpack(terminal and terminal.size() or { nil }, 1, 2)
end

--- A line is a string, or `{text, style}` with the style `"bold"`, `"dim"` or `"reverse"`. A key's name is its
--- character, or `"up"`, `"down"`, `"left"`, `"right"`, `"pageup"`, `"pagedown"`, `"home"`, `"end"`, `"enter"`,
--- `"escape"`, `"tab"` or `"backspace"`.
---@class screen.Handlers
---@field draw fun(columns: integer, rows: integer): table gives the lines, which are escaped and cut to the screen
---@field key? fun(name: string)

---@class screen.View
---@field redraw fun() draws now; a key and a change of size do so by themselves
---@field close fun() gives the terminal back, as the end of the run does

--- Takes over the terminal. What is printed meanwhile appears once the view closes. An error in a handler
--- closes it, and ends the run with status 1.
---@param handlers screen.Handlers
---@return screen.View? view nil if there is no terminal to be had
---@return string? reason
function screen.open(handlers)
  local terminal = host_terminal()
  if not terminal then return nil, "this host lends scripts no terminal" end
  if output_format() == "json" then return nil, "the output is JSON" end
  local is_open, reason = pcall(terminal.open)
  if not is_open then return nil, (tostring(reason):gsub("^screen%.lua:%d+: ", "")) end

  local view, drawn_columns, drawn_rows, timer = {}, nil, nil, nil
  function view.close()
    if not is_open then return end
    is_open = false
    terminal.close()
    timer:detach()
  end

  local function guarded(work)
    return function()
      if not is_open then return end
      local has_worked, problem = pcall(work)
      if has_worked then return end
      view.close()
      warn(tostring(problem))
      exit(1)
    end
  end

  view.redraw = guarded(function()
    drawn_columns, drawn_rows = screen.size()
    local lines = {}
    for i, line in ipairs(handlers.draw(drawn_columns, drawn_rows)) do
      if i > drawn_rows then break end
      if type(line) ~= "table" then line = { line } end
      lines[i] = { printable(line[1]), line[2] or "plain" }
    end
    terminal.draw(lines)
  end)

  timer = interval(KEY_PERIOD, guarded(function()
    local keys = terminal.keys()
    for _, name in ipairs(keys) do
      if is_open and handlers.key and name ~= "redraw" then handlers.key(name) end
    end
    local columns, rows = screen.size()
    if #keys > 0 or columns ~= drawn_columns or rows ~= drawn_rows then view.redraw() end
  end))
  return view
end

return screen
