PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint test-slow test-chaos test-lowest test-newest bench clean

demo: $(READY)
	$(BIN)/turbofan run examples/orders_pipeline.py --pool orders_api=16

test: lint
	$(BIN)/pytest -q -n 3 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-slow: $(READY)
	$(BIN)/pytest -q -m slow --timeout 7200

FAULTS ?= 2000
SEED ?= 1
test-chaos: $(READY)
	CHAOS_FAULTS=$(FAULTS) CHAOS_SEED=$(SEED) $(BIN)/pytest -q -s -m slow tests/cluster/test_storm.py

# The oldest release of each direct dependency that pyproject.toml allows.
test-lowest: $(READY)
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip compile --quiet --python .venv-lowest --resolution lowest-direct \
		--extra postgres --extra celery pyproject.toml > .venv-lowest/lowest.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-lowest \
		-c .venv-lowest/lowest.txt -e '.[dev]'
	.venv-lowest/bin/pytest -q -n 3 --dist loadfile

NEWEST_PYTHON ?= python3.14
test-newest: $(READY)
	$(BIN)/uv venv --quiet --clear --seed --python $(NEWEST_PYTHON) .venv-newest
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-newest -c constraints.txt -e '.[dev]'
	.venv-newest/bin/pytest -q -n 3 --dist loadfile

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --compile -c constraints.txt -e '.[dev]'
	$(BIN)/python -m compileall -q src
	touch $@

clean:
	rm -rf .venv .hypothesis .mypy_cache .pytest_cache .ruff_cache .import_linter_cache
