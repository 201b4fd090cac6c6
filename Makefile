# The project's commands. Each first installs what it lacks, through scripts/setup.

# scripts/setup keeps cargo's output in the user's cache, so that a fresh clone reuses it.
CARGO_OUTPUT := $(or $(CARGO_TARGET_DIR),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/weir/target)
SHELL_SCRIPTS := .ci/run $(shell grep -rlE '^.(!.*bash| shellcheck shell=)' scripts) \
	$(wildcard tests/clients/examples/*.sh)

.PHONY: build dist demo lint test test-bi test-faults fuzz bench

build:
	scripts/setup build
	cargo build --locked --release -p weir
	mkdir -p target
	ln -sf "$$(cd "$(CARGO_OUTPUT)" && pwd)/release/weir" target/weir

dist: $(if $(WEIR_BIN),,build)
	scripts/setup dist
	scripts/dist

demo:
	scripts/setup demo
	$(if $(WEIR_BIN),,cargo build --locked --workspace)
	scripts/demo

lint:
	scripts/setup test
	cargo fmt --all --check
	shellcheck -x $(SHELL_SCRIPTS)
	mvn -B -q -f bench/pom.xml compile checkstyle:check
	scripts/clients lint
	scripts/console lint
	scripts/bi lint
	scripts/debezium lint
	mvn -B -q -f bench/flink/pom.xml checkstyle:check
	cargo clippy --locked --workspace --all-targets -- -D warnings

test: lint
	cargo test --locked --workspace

# For example: WEIR_FAULTS=50 WEIR_SEED=7 make test-faults
test-faults:
	scripts/setup test
	$(if $(WEIR_BIN),,cargo build --locked --workspace)
	WEIR_FAULTS=$${WEIR_FAULTS:-200} cargo test --locked --workspace --lib cluster::faults -- --nocapture

# For example: WEIR_FUZZ_SECONDS=30 WEIR_SEED=7 make fuzz
fuzz:
	scripts/setup test
	WEIR_FUZZ_SECONDS=$${WEIR_FUZZ_SECONDS:-600} cargo test --locked --workspace --lib fuzzed_ -- --nocapture

test-bi:
	scripts/setup bi
	$(if $(WEIR_BIN),,cargo build --locked --workspace)
	scripts/bi run

# For example: make bench ARGS="--quick seed/count"
bench: $(if $(WEIR_BIN),,build)
	scripts/setup bench
	scripts/bench $(ARGS)
