# shellcheck shell=bash
# Makes what a runtime would: cgroups, and overlays of one image. Needs a mount namespace of its own.

top=/sys/fs/cgroup/test$$
mkdir "$top"
modprobe overlay

# id DIGIT: an id that no other check has.
id() { printf "$1%07x%056d" $$ 0; }

# enter CGROUP COMMAND...
enter() { echo "$BASHPID" >"$1/cgroup.procs" && exec "${@:2}"; }

# serve NAME CGROUP: a process in an overlay of its own, whose pid goes into $NAME.
serve() {
  mkdir -p "$2" "$1"/{root,upper,work}
  mount -t overlay -o "lowerdir=image,upperdir=$1/upper,workdir=$1/work" none "$1/root"
  mkfifo "$1"/{in,out}
  enter "$2" chroot "$1/root" /bin/prog <>"$1/in" 1<>"$1/out" &
  printf -v "$1" %d $!
  ask "$1" 1
}

# ask NAME COUNT: the id of the thread that did the work goes into $REPLY.
ask() { echo "$2" >"$1/in" && read -r <"$1/out"; }

# trace COMMAND...: starts a tracer with $LUA, and waits until it has attached.
trace() {
  mkfifo ready && exec 3<>ready
  "$@" -e "$LUA" -e 'on_start(function() io.open("ready", "w"):write("\n"):close() end)' &
  tracer=$!
  until read -rt 1 -u 3; do kill -0 "$tracer" || return; done
}

# finish PID...: ends the processes, and removes the cgroups, which ends the run.
finish() {
  kill "$@"
  wait "$@" || true
  find "$top" -depth -type d -delete
  wait "$tracer"
}
