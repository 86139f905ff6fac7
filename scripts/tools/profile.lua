-- Sample what the CPUs are running, by stack.

local options, report = require("options"), require("report")
local opts = options.parse{
  about = "Samples the stacks that are on a CPU. Code needs no frame pointers.",
  { "-F --hz RATE", type = "integer", min = 1, help = "samples a second (default 99, or 49 for a guest)" },
  report.SIDES,
  { "-m --mode MODE", choices = { "auto", "dwarf", "fp" }, default = "auto", help = "how to walk stacks" },
  report.ONLY,
  { "--idle", help = "count idle CPUs too" },
  { "--guest STUB", help = "sample a virtual machine through its GDB stub: a socket's path, or HOST:PORT" },
  { "--symbols FILE", help = "the guest's ELF file or System.map" },
  report.BY,
  report.OPTIONS,
  report.PUSH,
  examples = {
    "--by function --top 10 -p 1234 -d 10",
    "--save cpu.svg -- ./app", "--interval 60s --save cpu.pb.gz", "--only python --save cpu.svg -p 1234",
    "--interval 10s --push http://localhost:4318", "--guest gdb.sock --symbols kernel.elf -d 10",
  },
}
report.check_stacks(opts)
if (not opts.guest) ~= (not opts.symbols) then options.fail("--guest and --symbols go together") end
if opts.guest and opts.user then options.fail("a guest's samples have no user stack") end
if opts.guest and opts.shares_by == "thread" then options.fail("a guest's samples have no thread") end

local labels = { "comm" }
if opts.shares_by == "thread" then labels[#labels + 1] = "tid" end
if opts.push_url then table.move({ "pid", "container" }, 1, 2, #labels + 1, labels) end
labels[#labels + 1] = opts.kernel and "kstack" or "ustack"
labels[#labels + 1] = "kstack"
local samples = count{ title = "samples", labels = opts.guest and { "stack" } or labels }
opts.overview = true
report.start(samples, opts, { after = report.completeness("samples") })

if opts.guest then
  sampler({ guest = opts.guest, symbols = opts.symbols, hz = opts.hz or 49 }, function()
    samples:add(kstack(opts.mode))
  end)
  return
end

local function add_in_thread(...)
  if opts.shares_by == "thread" then samples:add(comm(), tid(), ...) else samples:add(comm(), ...) end
end

local function add(...)
  if opts.push_url then add_in_thread(pid(), container(), ...) else add_in_thread(...) end
end

sampler(opts.hz or 99, function()
  if not opts.idle and tid() == 0 and comm():find("swapper", 1, true) then return end
  if opts.user or opts.only then
    add(ustack{ mode = opts.mode, only = opts.only })
  elseif opts.kernel then
    add(kstack())
  else
    add(ustack(opts.mode), kstack())
  end
end)
