# Traces `./prog "$@"` once it runs, beside a stranger that runs the same file.
./prog stranger &
./prog "$@" &
until [ -e ready ]; do sleep 0.05; done
"$TRACELUA" -p $! -e "$LUA" -e 'on_start(function() io.open("go", "w"):close() end)'
