PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint

setup: .venv/installed .venv/kernels

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	$(BIN)/python -m pip install --quiet --no-deps "oct-converter>=0.7,<0.8"  # only its format descriptions are used
	touch $@

# numba's cache misses an edit to a function that a kernel takes from another file.
.venv/kernels: $(wildcard octstream/recon/*.py) | .venv/installed
	rm -f octstream/recon/__pycache__/*.nb[ic]
	touch $@

demo: setup
	$(BIN)/octstream demo

test: setup
	$(BIN)/python -m pytest -n 2

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
