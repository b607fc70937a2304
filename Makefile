PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
LOWEST := $(VENV)/lowest

.PHONY: serve test test-slow test-bounds lint openapi bench

serve: $(VENV)/.serve
	$(BIN)/glm-service serve $(ARGS)

# A file's tests share a server, so they stay in one process. ARGS="-n 0" runs all of them in one.
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test: $(VENV)/.dev $(VENV)/.clients
	$(PYTEST) -m "not slow" $(ARGS)

# The rest: tests/conftest.py says which they are.
test-slow: $(VENV)/.dev $(VENV)/.clients $(VENV)/.node
	$(PYTEST) -m slow $(ARGS)

# The README and the tutorials at the lowest version of each dependency, and wheels for the newest Python.
# PYTHON must be the oldest that we support, because old releases have no wheels for later ones.
test-bounds: $(VENV)/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable ".[all]"
	$(BIN)/uv pip install --quiet --python $(LOWEST) pytest
	NUMBA_CACHE_DIR=$(abspath $(LOWEST))/kernels $(LOWEST)/bin/pytest tests/service/test_tutorials.py
	$(BIN)/uv pip compile --quiet --python-version 3.14 --only-binary :all: --extra all pyproject.toml > /dev/null

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

openapi: $(VENV)/.dev
	$(BIN)/python -m service.openapi > openapi/openapi.json

# DATA is the folder that holds fremtpl2.parquet, housing.parquet and nist/: see docs/performance.md.
bench: $(VENV)/.dev
	@test -d "$(DATA)" || { echo "Name the data folder: make bench DATA=path" >&2; exit 2; }
	for part in fitting auto serving scale scoring after_the_fit report accuracy validation; do $(BIN)/python -m benchmarks.$$part "$(DATA)" || exit; done
	for part in reading operations publish; do $(BIN)/python -m benchmarks.$$part || exit; done

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.serve: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# The clients that the tests drive live apart, because their pins clash with ours.
# Where they cannot be installed, their tests are skipped.
$(VENV)/.clients: tests/service/clients/requirements.txt | $(BIN)/python
	$(PYTHON) -m venv $(VENV)/clients
	$(VENV)/clients/bin/pip install --quiet --requirement $< && touch $@ || rm -r $(VENV)/clients

$(VENV)/.node: tests/service/clients/package.json | $(BIN)/python
	mkdir -p $(VENV)/node
	cp $< $(VENV)/node
	npm install --silent --no-package-lock --prefix $(VENV)/node && touch $@ || rm -r $(VENV)/node
