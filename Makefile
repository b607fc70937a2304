PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: serve test lint openapi bench

serve: $(VENV)/.serve
	$(BIN)/glm-service serve $(ARGS)

test: $(VENV)/.dev $(VENV)/.clients
	$(BIN)/pytest $(ARGS)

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
	for part in fitting serving scale report accuracy; do $(BIN)/python -m benchmarks.$$part "$(DATA)" || exit; done
	for part in reading operations publish; do $(BIN)/python -m benchmarks.$$part || exit; done

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.serve: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# KServe's pins clash with ours, so the protocol clients that the tests drive live apart.
$(VENV)/.clients: tests/service/clients/requirements.txt | $(BIN)/python
	$(PYTHON) -m venv $(VENV)/clients
	$(VENV)/clients/bin/pip install --quiet --requirement $<
	touch $@
