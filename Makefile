PYTHON ?= python3
BIN := .venv/bin
NATIVE := CMakeLists.txt setup.py $(shell find csrc -type f)
CXX_SOURCES := $(filter %.cpp %.h %.cu %.cuh,$(NATIVE))

.PHONY: gpu-check demo test setup

demo: setup
	$(BIN)/seqrec prepare demo
	$(BIN)/seqrec train flsie
	$(BIN)/seqrec eval
	$(BIN)/seqrec recommend --user 42 -k 10

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

# Installs nothing: it needs a $(PYTHON) that has a CUDA build of torch. See docs/gpu.md.
gpu-check:
	PYTHONPATH="$(CURDIR):$(CURDIR)/benchmarks:$$PYTHONPATH" $(PYTHON) -m gpu_check $(ARGS)

setup: .venv/installed

.venv/installed: pyproject.toml $(NATIVE)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
