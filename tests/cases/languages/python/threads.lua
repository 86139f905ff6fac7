-- Prints the Python frames of each thread but the first, from stacks that have native frames too.
for _, thread in ipairs{ table.unpack(threads(), 2) } do
  local stack, names = thread.ustack, {}
  for i = 1, #stack do
    if stack[i].kind == "python" then names[#names + 1] = stack[i].name:match("[^.]*$") .. ":" .. stack[i].line end
  end
  print(table.concat(names, " ") .. (stack.reason or ""))
end
exit()
