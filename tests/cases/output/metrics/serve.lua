local calls = count{ title = "Calls made", labels = { "function", "le" } }
local sizes = hist{ title = "size", unit = "bytes" }
local worst, spread = largest(2, "worst"), stats("spread")
count():add("untitled, and so not served")
for _, n in ipairs{ 3, 5, 100 } do
  calls:add("a\"\\\n\xff", 1)
  sizes:add(n, n < 50)
  worst:add(n)
  spread:add(n)
end

local slept = count("sleeps")
uprobe("libc:clock_nanosleep", function() slept:add() end)

local address = serve_metrics(0)
on_start(function() save("address", address) end)
