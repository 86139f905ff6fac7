# shellcheck shell=bash
# Runs a recipe's script, as docs/recipes.md has it, on a server.

wait_until() {
  for _ in $(seq 600); do "$@" > /dev/null 2>&1 && return || sleep 0.1; done
  return 1
}

# start_recipe HEADING PID
start_recipe() {
  sed -n "/^## $1/,/^\`\`\`\$/p" "$REPO/docs/recipes.md" | sed '1,/^```lua/d; $d' > recipe.lua
  echo 'on_start(function() io.open("ready", "w"):close() end)' >> recipe.lua
  rm -f ready
  "$TRACELUA" recipe.lua -p "$2" &
  tracer=$!
  wait_until test -e ready
}

stop_recipe() {
  kill -TERM "$tracer"
  wait "$tracer"
}
