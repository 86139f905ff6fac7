# The README and docs/install.md describe these targets.

# Where tools/setup installs Rust, if it must.
export PATH := $(or $(CARGO_HOME),$(HOME)/.cargo)/bin:$(PATH)

PREFIX ?= /usr/local
GUESTS ?= arm64 6.1 6.12
MINUTES ?= 20
export PROFILE ?= ci
# When a test counts as hung. It is generous, since the machine may be busy.
export TRACELUA_TEST_SECONDS ?= 180

TRACELUA := target/release/tracelua
TYPED_PYTHON := $(addprefix bench/,languages.py memory.py shapes.py) $(addprefix bench/fixtures/,calls.py hoard.py spin.py web.py)
CARGO_FLAGS := --workspace --locked --profile $(PROFILE)
# Cargo builds as the user, and runs the tests as root.
AS_ROOT := --config 'target."cfg(all())".runner = "$(CURDIR)/tools/as-root"'

.NOTPARALLEL:
.PHONY: build demo check test test-all lint test-host test-host-and-cross test-released test-runtimes test-vm fixtures stress soak bench dist install test-install

build:
	@tools/setup build
	cargo build --release --locked --workspace

# The command alone: the C library is a second link of everything.
demo:
	@tools/setup build
	cargo build --release --locked
	$(CC) -O2 -g -fomit-frame-pointer examples/demo.c -o target/demo
	tools/as-root $(TRACELUA) -e 'uprobe("libc:usleep", function() print(ustack()) end)' -c target/demo

check:
	@tools/phases lint fixtures test-host

# tests/support/tier.rs says what is left out here.
test:
	@TRACELUA_SHORT_GUESTS=1 tools/phases lint fixtures test-released test-host-and-cross test-vm

test-all:
	@tools/phases lint fixtures test-host test-released test-runtimes test-vm stress

lint:
	@tools/setup test
	cargo fmt --all --check
	luacheck --quiet .
	shellcheck .ci/run tools/* tests/soak/in-guest
	tools/python-tool ruff check --quiet --no-cache .
	tools/python-tool mypy --cache-dir target/mypy --disallow-untyped-defs --follow-imports silent $(TYPED_PYTHON)
	cargo check $(CARGO_FLAGS)
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc $(CARGO_FLAGS) --no-deps

test-host: fixtures
	cargo test $(CARGO_FLAGS) $(AS_ROOT) --no-fail-fast

# The host's tests leave the processors half idle, so the arm64 guest's build runs behind them.
# It starts late, to let their Cargo take the build folder's lock first.
test-host-and-cross:
	@(sleep 10; nice -n 19 tools/test-vm arm64 --build) & \
		$(MAKE) --no-print-directory test-host; status=$$?; wait $$! && exit $$status

test-released: fixtures
	tools/test-released

test-runtimes: fixtures
	tools/test-runtimes

# All at once, since an x86-64 guest keeps only one processor busy.
test-vm: fixtures
	printf '%s\n' $(GUESTS) | xargs -P 0 -I GUEST bash -c 'set -o pipefail; tools/test-vm GUEST 2>&1 | sed -u "s/^/GUEST: /"'

# Built ahead of the tests, so that the files are the user's and not root's.
fixtures:
	@tools/setup test
	cargo build $(CARGO_FLAGS) --all-targets
	TRACELUA_BUILD_FIXTURES=$$(uname -m) cargo test $(CARGO_FLAGS) --test cases -- --quiet >target/fixtures.log \
		|| { cat target/fixtures.log; exit 1; }

stress: fixtures
	cargo test $(CARGO_FLAGS) $(AS_ROOT) --no-fail-fast --tests -- --ignored --test-threads 1 --show-output stress::
	TRACELUA_TEST_SECONDS=1200 tools/test-vm 6.12 --test stress exited_processes

# First the checks that only a new kernel can fail.
soak: fixtures
	@tools/setup soak
	tools/test-vm newest attach/preempted attach/neighbours returns/unreturned
	tools/soak target/$(patsubst dev,debug,$(PROFILE))/tracelua $(MINUTES)

bench: build
	@tools/setup bench
	tools/as-root /usr/bin/python3 -B bench/main.py --tracelua $(TRACELUA) $(BENCH)

dist: build
	@tools/setup dist
	tools/dist

# It does not build, so that `sudo make install` leaves no files of root's in the checkout.
install:
	@test -x $(TRACELUA) || { echo "run make first" >&2; exit 1; }
	tools/install $(TRACELUA) $(DESTDIR)$(PREFIX)

test-install: dist
	@tools/setup test
	tools/test-install
