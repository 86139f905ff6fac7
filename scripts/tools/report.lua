-- Show, convert or compare saved results: pprof, folded stacks or JSON.

local options, report = require("options"), require("report")
local shares, tables = require("tracelua.shares"), require("tracelua.tables")
local opts = options.parse{
  about = "Shows, converts or compares saved results, tracelua's or another tool's. It traces nothing.",
  { "FILE", help = "a pprof profile, folded stacks or JSON; - is standard input" },
  { "--base FILE", help = "an earlier result to compare with" },
  { "--absolute", help = "compare values, not shares" },
  { "--title NAME", help = "which of a file's results to read, such as cpu or alloc_space" },
  report.BY, report.TOP, report.SAVE,
  examples = {
    "cpu.pb.gz --by function --top 10", "cpu.folded --save cpu.svg",
    "after.pb.gz --base before.pb.gz", "after.pb.gz --base before.pb.gz --save change.svg",
  },
}
local paths, by = report.paths(opts), opts.shares_by
if opts.absolute and not opts.base then options.fail("--absolute is for --base") end
if opts.base and by == "stack" then options.fail("to compare whole stacks, save a .svg") end
for _, path in ipairs(opts.base and paths or {}) do
  local ending = path:lower():match("%.%w+$")
  if ending ~= ".svg" and ending ~= ".json" then options.fail("a comparison is saved as .svg or .json") end
end

local function give_up(format, ...)
  warn(format:format(...))
  exit(1)
end

local function attempt(work, ...)
  local results = table.pack(pcall(work, ...))
  if not results[1] then give_up("%s", tostring(results[2]):gsub("^.-%.lua:%d+: ", "")) end
  return table.unpack(results, 2, results.n)
end

local function read(path, title)
  local rows, source = attempt(load_result, path == "-" and "/dev/stdin" or path, title)
  local about = describe_result(rows)
  source.title, source.unit, source.kind = about.title or about.kind, about.unit, about.kind
  if #rows == 0 and not opts.base then warn(path .. " holds no rows") end
  if source.reports > 1 then warn(("%s holds %d reports, which are added up"):format(path, source.reports)) end
  if (opts.base or by and by ~= "stack") and ({ min = true, max = true, avg = true })[about.kind] then
    give_up("%s holds values of %s, which do not add up to shares", path, about.kind)
  end
  return rows, source
end

local function name_other_titles(path, source)
  local titles = table.concat(source.titles, ", ")
  -- Those two differ only by the period.
  if #source.titles > 1 and titles ~= "samples, cpu" and not opts.title then
    warn(("read '%s' from %s; --title picks from %s"):format(source.title, path, titles))
  end
end

local rows, source = read(opts.file, opts.title)
local has_stacks = shares.have_stacks(rows)
if #rows > 0 and not has_stacks and by and by ~= "thread" and by ~= "stack" then
  give_up("%s has no stacks, so it has no shares by %s", opts.file, by)
end

if not opts.base then
  local others = {}
  for _, path in ipairs(paths) do
    attempt(check_save, path, rows)
    -- Rows have one value each, and the profile may have several.
    local is_copy = source.pprof and not opts.title and path:lower():find("%.pb%.gz$")
    if is_copy then attempt(save, path, source.pprof) else others[#others + 1] = path end
  end
  if #paths > 0 and #others == 0 and not by then return end
  name_other_titles(opts.file, source)
  opts.save, opts.overview = others, source.kind == "count" or source.kind == "sum"
  return attempt(report.show, rows, opts)
end

local base_rows, base = read(opts.base, opts.title)
name_other_titles(opts.file, source)
for path, its_rows in pairs{ [opts.file] = rows, [opts.base] = base_rows } do
  if #its_rows == 0 then give_up("%s holds no rows, so there is nothing to compare", path) end
end
if has_stacks ~= shares.have_stacks(base_rows) then give_up("only one of the two results has stacks") end
-- Folded stacks do not say what they count.
if source.format ~= "folded" and base.format ~= "folded" and source.title ~= base.title then
  warn(("this compares '%s' with '%s'"):format(source.title, base.title))
end
if opts.absolute and source.unit and base.unit and source.unit ~= base.unit then
  warn(("this compares %s with %s"):format(source.unit, base.unit))
end

local settings = {
  by = by or has_stacks and "function" or "keys", sort = opts.shares_order, absolute = opts.absolute,
}
for _, path in ipairs(paths) do
  attempt(check_save, path)
  if path:lower():find("%.svg$") then
    local title = ("%s against %s"):format(opts.file, opts.base)
    attempt(save, path, attempt(flame_difference, rows, base_rows, { title = title, absolute = opts.absolute }))
  else
    attempt(save, path, (attempt(tables.compare, rows, base_rows, settings)))
  end
end
settings.top = opts.top
if #paths == 0 or by then attempt(tables.print_comparison, rows, base_rows, settings) end
