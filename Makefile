PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
FLOORS ?= $(VENV)/floors
FLOORS_PYTHON ?= python3.10
TESTS ?= tests/core

.PHONY: install demo test lint bench floors

install: $(INSTALLED)

$(INSTALLED): pyproject.toml $(wildcard startup/*)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/asgdro demo

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.step $(FLAGS)

# pip cannot choose the oldest versions, and uv can.
floors:
	$(FLOORS_PYTHON) -m venv --clear $(FLOORS)
	$(FLOORS)/bin/python -m pip install --quiet uv
	$(FLOORS)/bin/uv pip install --quiet --python $(FLOORS)/bin/python --resolution lowest-direct --editable ".[dev]"
	$(FLOORS)/bin/python -m pytest $(TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
