-- Print the lines that are typed into bash.

local opts = require("options").parse{
  about = "Prints each line that is entered at an interactive bash.",
  { "-l --library FILE", default = "bash", help = "the file that holds readline, such as libreadline" },
  examples = { "", "--library libreadline -p 1234" },
}

local row = require("columns").new{ { "time", -8 }, { "pid", 7 }, { "uid", 6 }, { "line" } }

uretprobe({ file = opts.library, symbol = "readline" }, { types = "char*(char*)" }, function(line)
  -- At the end of its input, readline gives null.
  if line ~= 0 then row(os.date("%H:%M:%S"), pid(), uid(), str(line)) end
end)
