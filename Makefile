PYTHON ?= python3
BIN := .venv/bin

GPU_EXTRA := $(shell sh scripts/cuda_extra.sh)
comma := ,

.PHONY: demo test lint

demo: .venv/demo-installed
	$(BIN)/python examples/demo.py

# One thread in each test process. They share a GPU if there is one.
test: .venv/test-installed
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[examples$(if $(GPU_EXTRA),$(comma)$(GPU_EXTRA))]"
	touch $@

# The tests compile kernels with NVRTC, which needs no GPU.
.venv/test-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[test,$(or $(GPU_EXTRA),cuda12)]"
	touch $@
