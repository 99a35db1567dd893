PYTHON ?= python3
BIN := .venv/bin
NEWEST := .venv-newest/bin
CUDA := cuda13
INSTALL := install --quiet --disable-pip-version-check --no-compile
SPECIAL := gpu or gpu_compiler or gpu_interpreter or tpu_compiler
QUICK := not (slow or $(SPECIAL))

# Collects only the files that use the mark, since others import PyTorch. A skipped test fails it.
every_test_marked = $(NEWEST)/python -m pytest -n 2 --dist loadgroup -p tests.no_skips \
	-m $(1) $(shell grep -rlw --include='test_*.py' 'mark.$(1)' tests)

.PHONY: demo test lint test-slow test-newest test-gpu-compiler test-tpu-compiler
.PHONY: gpu test-gpu benchmarks

demo: .venv/.installed
	$(BIN)/jaxrefl train

test: .venv/.test
	$(BIN)/pytest -n 2 -m "$(QUICK)"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs, several processes, real servers and other people's task libraries.
test-slow: .venv/.test .venv/.gyms
	$(BIN)/pytest -n 2 --dist loadgroup -m "slow and not ($(SPECIAL))"

# The next two targets need PYTHON=python3.12 or later, as newer releases of JAX do.
# Of the kernel tests, this repeats those that depend on Pallas, sharding or what XLA compiles.
test-newest: .venv-newest/.installed
	$(NEWEST)/python -c "import sys, jax; print(sys.version, jax.__version__)"
	$(NEWEST)/pytest -n 2 tests/kernels -m "$(QUICK)" \
		-k "pallas or race or lowers or compiled or copies or memory or devices or mesh"
	rm -rf .venv-newest/run
	JAX_PLATFORMS=cpu $(NEWEST)/jaxrefl train --model tiny --steps 2 --set evaluation.limit=4 \
		--out .venv-newest/run

# The GPU kernels in their interpreter, and the real CUDA compiler. It needs no card.
test-gpu-compiler: .venv-newest/.installed
	$(call every_test_marked,gpu_interpreter)
	$(call every_test_marked,gpu_compiler)

# Compiles the kernels and the pod experiments with the real TPU compiler. It needs no TPU.
test-tpu-compiler: .venv/.test .venv/.tpu
	$(BIN)/pytest -n 2 -m tpu_compiler

# The next two targets need an NVIDIA card. With a driver older than 580, give CUDA=cuda.
gpu: .venv/.$(CUDA) .venv-torch/.installed
	$(BIN)/python benchmarks/gpu.py --torch-python .venv-torch/bin/python

test-gpu: .venv/.$(CUDA)
	$(BIN)/pip $(INSTALL) pytest
	JAX_PLATFORMS=cuda XLA_FLAGS= $(BIN)/pytest tests/test_gpu.py -k "not resumed"
	JAX_PLATFORMS=cuda XLA_FLAGS=--xla_gpu_deterministic_ops=true \
		$(BIN)/pytest tests/test_gpu.py -k resumed

benchmarks: .venv/.benchmarks
	$(BIN)/python benchmarks/compare.py

.venv/.installed: setup.py
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip $(INSTALL) --editable .
	touch $@

# The newest JAX that setup.py allows, with its CUDA compiler and without PyTorch: 5 GB.
.venv-newest/.installed: setup.py
	rm -rf .venv-newest && $(PYTHON) -m venv .venv-newest
	$(NEWEST)/pip $(INSTALL) --editable ".[cuda13]" hypothesis pytest pytest-xdist
	touch $@

# PyTorch pins NVIDIA's libraries to other versions than JAX does, so it has its own environment.
.venv-torch/.installed:
	$(PYTHON) -m venv .venv-torch
	.venv-torch/bin/pip $(INSTALL) torch==2.13.0 transformers
	touch $@

# .venv/.NAME marks that the extra NAME is installed.
.venv/.%: .venv/.installed
	$(BIN)/pip $(INSTALL) --editable ".[$*]"
	touch $@
