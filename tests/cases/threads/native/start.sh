# shellcheck shell=bash
# start MODE SLEEPERS: runs the program as $pid, and waits until that many of its threads sleep.
start() {
  ./prog "$1" <&0 &
  pid=$!
  until [[ -e ready ]] && (($(grep -l '^State:.S' /proc/$pid/task/*/status | wc -l) >= $2)); do sleep 0.02; done
}
