PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
VLLM_BIN := .venv-vllm/bin
VLLM_INSTALLED := .venv-vllm/.installed

.PHONY: install install-vllm install-s3 demo test test-vllm lint check bench cluster lock

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.lock
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

# vLLM has an environment of its own (2 GB), which holds this package without its dependencies, as a server's would.
install-vllm: $(VLLM_INSTALLED)

$(VLLM_INSTALLED): tests/recorder/requirements.txt tests/recorder/requirements-no-deps.txt
	test -x $(VLLM_BIN)/pip || $(PYTHON) -m venv .venv-vllm
	$(VLLM_BIN)/pip install --quiet --no-compile -r tests/recorder/requirements.txt
	$(VLLM_BIN)/pip install --quiet --no-compile --no-deps -r tests/recorder/requirements-no-deps.txt --editable .
	touch $@

# MinIO, for the tests of s3:// paths. Needs micromamba.
install-s3: build/s3/bin/minio

build/s3/bin/minio:
	micromamba create --quiet --yes --prefix "$(CURDIR)/build/s3" --override-channels --channel conda-forge minio-server

demo: $(INSTALLED)
	@echo "Auditing a simulated sweep"
	$(BIN)/python -m inferaudit.samples.sweep build/demo/sweep
	$(BIN)/inferaudit regime --run-root build/demo/sweep --output build/demo/audit.json

test: $(INSTALLED)
	$(BIN)/pytest

# The recorder inside real vLLM, without a GPU. `make test-vllm QUICK=1` leaves out the real server.
test-vllm: $(INSTALLED) $(VLLM_INSTALLED)
	$(VLLM_BIN)/pytest tests/recorder $(if $(QUICK),-m "not server")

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
