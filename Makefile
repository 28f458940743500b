# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip --disable-pip-version-check install --quiet --constraint constraints.txt
SOURCES := pyproject.toml setup.py constraints.txt $(wildcard $(addprefix sidecar/*/*.,pyx pxi h))
# The tests mostly wait on brokers and child processes, so more of them than cores can run at once.
PYTEST := $(BIN)/pytest -n 4 --dist loadgroup

OLD_KAFKAS := 2.8.2 3.7.2
DELIVERY_TESTS := $(patsubst %,tests/integration/test_%.py,\
	promises data_loss stopping static_members record_batches log_contract exactly_once state)

.PHONY: demo test lint test-heavy test-long test-versions simulate chaos soak fuzz bench bench-short
.PHONY: bytecode stubs pins

# `make demo KAFKA=3.7.2` runs it on that version.
demo: .venv/has-local
	$(if $(KAFKA),$(BIN)/python -m tests.support.versions $(KAFKA)) $(BIN)/flow demo

test: lint bytecode
	$(PYTEST)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests start many processes. With PYTHONDONTWRITEBYTECODE, each would compile our code.
bytecode: .venv/has-dev
	$(BIN)/python -m compileall -q -x /templates/ sidecar tests/support

test-heavy: bytecode
	$(BIN)/pytest -n 3 --dist loadgroup -m 'heavy and not long'
	FLOW_KERNEL=python $(PYTEST) tests/unit/sdk

test-long: bytecode
	$(BIN)/pytest -n 2 --dist loadgroup -m long

test-versions: .venv/has-dev
	set -e; for version in $(OLD_KAFKAS); do \
		$(BIN)/python -m tests.support.versions $$version $(BIN)/flow demo; \
		TEST_KAFKA_VERSION=$$version $(PYTEST) -rs -m 'not long' $(DELIVERY_TESTS); \
	done

# `make simulate GUARANTEE=exactly-once`, and the same for chaos. `make simulate STATE=1` adds state.
WITH_GUARANTEE := $(if $(filter-out at-least-once,$(GUARANTEE)),--$(GUARANTEE))

simulate: .venv/has-dev
	$(BIN)/python -m tests.simulation --seeds 100000 $(WITH_GUARANTEE) $(if $(STATE),--state)

chaos: .venv/has-dev
	$(BIN)/python -m tests.chaos $(WITH_GUARANTEE)

soak: .venv/has-dev
	$(BIN)/python -m tests.chaos.soak

fuzz: .venv/has-dev
	$(BIN)/python -m tests.chaos.fuzz_records 60

bench: .venv/has-dev
	$(BIN)/python -m tests.bench

bench-short: .venv/has-dev
	$(BIN)/python -m tests.bench --short

stubs: .venv/has-dev
	$(BIN)/python proto/generate.py
	$(BIN)/python proto/generate_templates.py

# Moves every pin to the newest version that pyproject.toml allows.
pins:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install --quiet '.[dev]'
	build/pins/bin/pip list --format freeze --exclude pip --exclude streamlet-sidecar > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-%: $(SOURCES) | $(BIN)/pip
	$(PIP) --editable '.[$*]'
	touch $@
