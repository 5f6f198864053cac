PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 8
export ORT_DISABLE_TELEMETRY := 1

.PHONY: run test test-all test-ggml test-pocl test-oclgrind test-matrix-races test-uninitialised test-small test-vendors test-rusticl lint bench

run: .venv/installed
	$(BIN)/python examples/sentence_search.py

test: .venv/installed
	$(PYTEST) --ignore tests/ggml

# Sixteen times the random cases, and real models, which it downloads.
test-all: .venv/with-ggml .venv/with-llama
	$(PYTEST) --thorough

test-ggml: .venv/with-ggml
	$(PYTEST) tests/ggml

# CASES=--sampled takes a fifth of each test's cases, here and under Oclgrind.
test-pocl: .venv/installed
	CLINFER_DEVICE=pocl $(PYTEST) tests/kernels $(CASES)

# Unoptimised, since Oclgrind computes wrong values for what its optimiser makes of comparisons of vectors.
# Its local memory is an NVIDIA GPU's, plus what the emulation of matrix instructions needs.
OCLGRIND := CLINFER_DEVICE=oclgrind CLINFER_CACHE=.cache/oclgrind oclgrind --build-options -O0 --local-mem-size 57344
test-oclgrind: .venv/installed
	$(OCLGRIND) --data-races --uniform-writes $(PYTEST) tests/kernels $(CASES) \
		-k 'gpu_schedule and not (test_matrix.py and (each_tile or attention or prompt))'
	$(OCLGRIND) $(PYTEST) tests/onnx/test_bad_data.py -k gpu_schedule

# Includes the slowest tests of the emulated matrix instructions, which test-oclgrind leaves out.
test-matrix-races: .venv/installed
	$(OCLGRIND) --data-races --uniform-writes $(PYTEST) tests/kernels/test_matrix.py -k gpu_schedule

# A process for each test, since Oclgrind 21.10 can take a written buffer for uninitialised if it replaces a freed one.
test-uninitialised: .venv/installed
	mkdir -p .cache
	$(BIN)/pytest -q --collect-only tests/kernels -k gpu_schedule > .cache/gpu-tests
	grep :: .cache/gpu-tests | $(OCLGRIND) --uninitialized xargs -d '\n' -n 1 -P "$$(nproc)" $(BIN)/pytest -q

# As the least of GPUs, so without the tests that force large tiles or matrix instructions. PoCL brings a clang.
CLANG ?= $(firstword $(wildcard /usr/bin/clang-[0-9]*) clang)
test-small: .venv/installed
	CLINFER_PORTABLE=1 CLINFER_LIMITS='work_group_size=64 local_memory=16K largest_buffer=128M' \
		$(PYTEST) tests/kernels --strict-c $(CLANG) -k 'not test_each_tile and not test_matrix.py'

# Other makers' compilers, and Mesa's drivers, from private copies of Debian. VENDORS=--short takes a few of AMD's.
test-vendors: .venv/installed
	$(BIN)/python -m tests.vendors $(VENDORS)
	$(if $(VENDORS),,$(MAKE) test-rusticl)

# It is a GPU to us, so it has no chains.
RUSTICL := $(BIN)/python -m tests.vendors.on_rusticl
test-rusticl: .venv/installed
	$(RUSTICL) $(PYTEST) tests/kernels -k 'not cpu_schedule and not test_chain.py' $(CASES)
	$(RUSTICL) $(PYTEST) --thorough tests/vendors

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks

.venv/installed: EXTRAS := cpu,dev
.venv-bench/installed: EXTRAS := cpu,bench
.venv/installed .venv-bench/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@

# These oracles have no wheels, so they need a C++ compiler and some minutes. llama.cpp is built for the CPU at hand,
# which a wheel from pip's cache may not be; ggml is built for any CPU with AVX2.
.venv/with-ggml: export CMAKE_ARGS := -DGGML_NATIVE=OFF
.venv/with-ggml: ORACLE := ggml-python==0.0.45
.venv/with-llama: ORACLE := llama-cpp-python==0.3.38
.venv/with-ggml .venv/with-llama: | .venv/installed
	$(BIN)/pip install --quiet --no-cache-dir $(ORACLE)
	touch $@
