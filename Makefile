PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint check bench cluster lock

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.lock
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

demo: $(INSTALLED)
	@echo "Auditing a simulated sweep"
	$(BIN)/python -m inferaudit.samples.sweep build/demo/sweep
	$(BIN)/inferaudit regime --run-root build/demo/sweep --output build/demo/audit.json

test: $(INSTALLED)
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check: lint test

# `make bench ONLY=regime` runs one benchmark. Inputs are generated once and kept in build/bench.
bench: $(INSTALLED)
	$(BIN)/python -m tests.bench $(ONLY)

# Several Ray nodes on this machine, on loopback, until Ctrl-C.
cluster: $(INSTALLED)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python cluster/local.py

# Needs uv. The lock holds names and versions only, so it installs from any index.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock
