PYTHON ?= python3
BIN := .venv/bin

GPU_EXTRA := $(shell sh scripts/cuda_extra.sh)
comma := ,

# One thread in each test process. They share a GPU if there is one.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
PYTEST := $(ONE_THREAD) $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal
ON_A_GPU := $(if $(GPU_EXTRA),,$(BIN)/python -m tests.virtual_gpu)
CUDA_AND_CPP = $(shell find kernels tests bench -name '*.cu' -o -name '*.cuh' -o -name '*.cpp' -o -name '*.h')

.PHONY: demo test sweep outside-kernels lint format reference

demo: .venv/demo-installed
	$(BIN)/python examples/demo.py

test: .venv/test-installed
	$(PYTEST) -m "not sweep"

sweep: .venv/test-installed
	$(PYTEST) -m sweep
	$(ONE_THREAD) $(ON_A_GPU) $(BIN)/python -m bench.hardware_check --rehearse

# Holds the PTX executor to other people's kernels. Needs nvcc.
outside-kernels: .venv/test-installed
	$(BIN)/python -m pip install -q -e ".[outside-kernels]"
	$(BIN)/python -m tests.virtual_gpu.outside_kernels -q

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@$(BIN)/clang-format --dry-run --Werror $(CUDA_AND_CPP)
	$(BIN)/mypy

format: .venv/test-installed
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(CUDA_AND_CPP)

reference: .venv/test-installed
	$(BIN)/pdoc --output-directory results/reference gpuconv gpuconv.torch

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[examples$(if $(GPU_EXTRA),$(comma)$(GPU_EXTRA))]"
	touch $@

.venv/test-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[test,$(or $(GPU_EXTRA),virtual-gpu)]"
	touch $@
