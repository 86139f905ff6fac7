std = "lua54"
max_line_length = 120
exclude_files = { "target", "fuzz/target" }

-- Test data: the harness defines `show`, and cases are not held to the line length.
files["tests/cases"] = { read_globals = { "show" }, max_line_length = false }

read_globals = {
  "uprobe", "uretprobe", "usdt", "kprobe", "kretprobe", "tracepoint", "sampler", "interval", "on_start", "on_end",
  "pid", "tid", "ppid", "uid", "cpu", "comm", "cgroup", "nsecs", "func", "elapsed",
  "args", "cast", "str", "read", "reg", "i8", "u8", "i16", "u16", "i32", "u32",
  "ustack", "kstack", "usym", "ksym", "printf", "exit",
  "count", "sum", "min", "max", "avg", "stats", "hist", "lhist", "largest", "map",
  "save", "check_save", "printable", "serve_metrics", "output_format", "target", "probes", "help",
  "curtask", "sizeof", "offsetof", "addressof", "enum", "in_target", "bytes",
}
