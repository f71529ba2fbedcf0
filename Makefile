# `make demo`, `make test` and `make lint` need only Python 3.15 or later, make and a C++ compiler.
# They share one virtual environment, and add to it what each needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

COMPILED := CMakeLists.txt src/vacform/__init__.py $(shell find csrc lammps_plugin -type f)
FORMATTED := $(shell find csrc lammps_plugin tests examples benchmarks -type f \( -name '*.[ch]' -o -name '*.[ch]pp' -o -name '*.cu' -o -name '*.cuh' \))

# Installs, without building vacform, what pyproject.toml lists for building, for running and for the extras in $(1).
define install_requirements
$(BIN)/python -c 'import sys, tomllib; \
  file = tomllib.load(open("pyproject.toml", "rb")); project = file["project"]; \
  extras = [line for name in sys.argv[1:] for line in project["optional-dependencies"][name]]; \
  lines = file["build-system"]["requires"] + ["cmake", "ninja"] + project["dependencies"] + extras; \
  print(*(line for line in lines if not line.startswith("vacform")), sep="\n")' $(1) > $@.txt
$(BIN)/python -m pip install --quiet --disable-pip-version-check --requirement $@.txt
touch $@
endef

.PHONY: demo test lint docs clean test-installs test-conda test-ovito test-sanitizers test-sanitizers-quick fuzz bench
.NOTPARALLEL:

demo: $(VENV)/built
	$(BIN)/python examples/demo/run.py

test: $(VENV)/test-requirements $(VENV)/built
	$(BIN)/python -m pytest $(PYTEST_ARGS)

# Installs a wheel, an sdist and the last commit's git URL outside the checkout, and runs the main job with each.
test-installs: $(VENV)/test-requirements
	$(BIN)/python -m pytest tests/installs/test_pip.py $(PYTEST_ARGS)

# Builds the plugin for conda-forge's LAMMPS, and runs it there. It needs micromamba.
test-conda: $(VENV)/test-requirements $(VENV)/built
	$(BIN)/python -m pytest tests/installs/test_conda.py $(PYTEST_ARGS)

test-ovito: $(VENV)/test-requirements $(VENV)/ovito-requirements $(VENV)/built
	$(BIN)/python -m pytest tests/installs/test_ovito.py $(PYTEST_ARGS)

# The core's tests under AddressSanitizer and UBSan. Python's -S hides the editable install, so this copy is found.
# The two walks of 100,000 hops or more would take many minutes here, and the shorter ones run the same code.
SANITIZE := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -fno-omit-frame-pointer \
  -DVACFORM_SANITIZED
SANITIZED_AVX ?= ON
SANITIZED_TESTS ?= tests/core tests/crystal tests/structures/test_reading.py tests/structures/test_writing.py \
  tests/embedding/test_lattice_state.py tests/energy/test_annealing.py tests/kmc/test_physics.py \
  tests/gpu/test_gpu_features.py tests/gpu/test_gpu_inference.py tests/training/test_fused.py
test-sanitizers: $(VENV)/test-requirements $(VENV)/built
	VACFORM_GPU=off $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-build-isolation --no-deps \
	  --upgrade --target build/sanitized/site -C build-dir=build/sanitized/cmake -C install.strip=false \
	  -C cmake.define.VACFORM_LAMMPS=OFF -C cmake.define.VACFORM_EMULATED_GPU=ON -C cmake.define.VACFORM_AVX=$(SANITIZED_AVX) \
	  -C "cmake.define.CMAKE_CXX_FLAGS_RELEASE=-O1 -g1 $(SANITIZE)" .
	PYTHONPATH="$(CURDIR)/build/sanitized/site:$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')" \
	  LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 \
	  $(BIN)/python -S -m pytest --capture=sys -k "not 100000_hops and not correlation_factor" $(SANITIZED_TESTS) $(PYTEST_ARGS)

# For CI: only the portable vector path, which has the same eight lanes as AVX2, and without the slowest tests.
test-sanitizers-quick: SANITIZED_AVX := OFF
test-sanitizers-quick: SANITIZED_TESTS := tests/core tests/crystal tests/structures/test_reading.py \
  tests/structures/test_writing.py tests/embedding/test_lattice_state.py \
  --ignore tests/core/test_slabs.py --ignore tests/core/test_domain_labels.py
test-sanitizers-quick: test-sanitizers

# Fuzzes the reader of model files, and runs each model that it accepts. It needs clang with libFuzzer.
FUZZ_CXX ?= clang++
FUZZ_SECONDS ?= 300
fuzz: $(VENV)/built
	VACFORM_GPU=off cmake -S tests/fuzz -B build/fuzz -DCMAKE_CXX_COMPILER=$(FUZZ_CXX) -DSANITIZE="$(SANITIZE)"
	cmake --build build/fuzz --target fuzz_models
	$(BIN)/python tests/fuzz/seeds.py build/fuzz/corpus
	cd build/fuzz && ./fuzz_models corpus -max_total_time=$(FUZZ_SECONDS) -timeout=20 -rss_limit_mb=4000 \
	  -entropic_scale_per_exec_time=1

# BENCH_ARGS=--help lists the options.
bench: $(VENV)/test-requirements $(VENV)/bench-requirements $(VENV)/built
	$(BIN)/python benchmarks/run.py $(BENCH_ARGS)

lint: $(VENV)/test-requirements
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=src $(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(FORMATTED)

# Builds the manual into build/docs. The API pages import vacform and torch.
docs: $(VENV)/test-requirements $(VENV)/docs-requirements $(VENV)/built
	$(BIN)/python -m sphinx --fail-on-warning --fresh-env --quiet docs build/docs

clean:
	rm -rf $(VENV) build/make

$(VENV)/created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15))' || \
	  { echo "vacform needs Python 3.15 or later: select one, as in 'make demo PYTHON=python3.15'"; exit 1; }
	$(PYTHON) -m venv $(VENV)
	touch $@

$(VENV)/requirements: pyproject.toml | $(VENV)/created
	@echo "Installing LAMMPS and the build tools into $(VENV)"
	@$(call install_requirements,lammps)

$(VENV)/test-requirements: pyproject.toml | $(VENV)/created
	@echo "Installing torch and the test tools into $(VENV)"
	@$(call install_requirements,lammps train crysfracgnn bench test)

$(VENV)/ovito-requirements $(VENV)/bench-requirements $(VENV)/docs-requirements: $(VENV)/%-requirements: pyproject.toml | $(VENV)/created
	@echo "Installing the extra '$*' into $(VENV)"
	@$(call install_requirements,$*)

# Editable and incremental. Unlike a user's build, it includes the emulated GPU that the tests use.
$(VENV)/built: $(VENV)/requirements $(COMPILED)
	@echo "Building vacform"
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-build-isolation --no-deps \
	  --config-settings build-dir=build/make \
	  --config-settings cmake.define.VACFORM_EMULATED_GPU=ON --editable .
	@touch $@
