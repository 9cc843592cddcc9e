# Each target installs what it needs into a local virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test bench gpu-check lint docs

demo: $(VENV)/installed
	$(BIN)/treadle demo

# Many tests start a Python, which may have been told to write no bytecode itself.
test: $(VENV)/installed-test
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses auto $(ARGS)

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

# This one installs nothing, so that it works offline with the machine's own packages.
gpu-check:
	PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) -m benchmarks.gpu_check $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed-docs
	$(BIN)/mkdocs build --strict

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
