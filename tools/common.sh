# shellcheck shell=bash
# What the scripts in this folder share.

set -euo pipefail

tools=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
repo=$(dirname "$tools")
cache=${TRACELUA_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tracelua}
export repo arm64_target=aarch64-unknown-linux-gnu

# Debian keeps depmod off an ordinary user's PATH.
PATH=$PATH:/usr/sbin:/sbin

say() { echo "${0##*/}: $*" >&2; }
die() {
  say "$@"
  exit 1
}

# cargo_folder build_directory|target_directory
cargo_folder() { cargo metadata --no-deps --format-version 1 | sed "s/.*\"$1\":\"\([^\"]*\)\".*/\1/"; }

# cached NAME FILL [ARG...]: run `FILL FOLDER ARG...` unless the cache has NAME already.
# The folder gets its name only when it is whole.
cached() {
  local folder=$cache/$1 fill=$2
  shift 2
  [[ -d $folder ]] && return
  mkdir -p "$cache"
  (
    flock 9
    [[ -d $folder ]] && exit
    rm -rf "$folder.partial"
    "$fill" "$folder.partial" "$@"
    mv "$folder.partial" "$folder"
  ) 9>"$folder.lock"
}

# unpack_packages FOLDER SUITE ARCH PACKAGE...: download and unpack, installing nothing.
unpack_packages() {
  local folder=$1 suite=$2 arch=$3
  shift 3
  say "unpacking into ${folder%.partial} ($suite, $arch): $*"
  # mmdebstrap does not read this machine's settings, and a mirror of sid may need this one.
  local check_dates=true
  eval "$(apt-config shell check_dates Acquire::Check-Valid-Until/b)"
  mmdebstrap --quiet --mode=chrootless --variant=extract --arch="$arch" --include="$*" \
    --aptopt="Acquire::Check-Valid-Until \"$check_dates\"" \
    "$suite" "$folder"
}

# The arm64 user space, for linking and as the arm64 guest's root. It is this machine's own
# release, so that it matches the cross compiler's libraries.
arm64_packages=(bash coreutils dash elfutils grep libc6-dbg libelf-dev libstdc++6 mount python3-minimal
  sed util-linux zlib1g-dev)
arm64_root=$cache/arm64-root-$(cksum <<<"${arm64_packages[*]}" | cut -d' ' -f1)

fill_arm64_root() {
  local root=$1
  # shellcheck disable=SC1091
  unpack_packages "$root" "$(. /etc/os-release && echo "$VERSION_CODENAME")" arm64 \
    "${arm64_packages[@]}"
  # A folder for the linker with only what the cross compiler lacks.
  mkdir "$root/link"
  find "$root/lib/" "$root/usr/lib/" -regex '.*/lib\(elf\|z\|zstd\)\.so\.1' \
    -exec cp -L {} "$root/link/" \;
  ln -s libelf.so.1 "$root/link/libelf.so"
  ln -s libz.so.1 "$root/link/libz.so"
}

need_arm64_root() { cached "${arm64_root##*/}" fill_arm64_root; }
