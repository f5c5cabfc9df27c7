# Each target sets up what it needs. docs/development.md lists them.
# It must work with macOS's GNU Make 3.81.

# By default, scripts/need-venv finds one.
PYTHON ?=
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
FUZZ_SECONDS ?= 600
# Kernels optimises only the vector kernels. Such a wheel is for tests, and stays out of dist/.
WHEEL_BUILD_TYPE ?= Release
export WHEEL_BUILD_TYPE
export DIST := $(if $(filter Release,$(WHEEL_BUILD_TYPE)),dist,build/dist)

# The peers that tests and benchmarks compare with would otherwise report on their use.
export ORT_DISABLE_TELEMETRY := 1
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
# Packages are installed without bytecode. Unless Python may write it, every process that a test
# starts compiles NumPy or PyTorch again.
unexport PYTHONDONTWRITEBYTECODE
PIP := .venv/bin/python -m pip --quiet --disable-pip-version-check
NEED := @scripts/need-packages
# These install the tests' packages, which have wheels for fewer Pythons than aneext runs on.
TEST_GOALS := test test-stress test-models test-install lint fuzz bench first-build .venv/.has-test
PURPOSE := $(if $(filter $(TEST_GOALS),$(MAKECMDGOALS)),tests,library)
SOURCES := CMakeLists.txt pyproject.toml \
  $(shell find cmake include python src -type f ! -name '*.pyc' ! -name '*.so')
CXX_SOURCES = $(shell find examples include src tests \
  -name '*.cpp' -o -name '*.hpp' -o -name '*.h' -o -name '*.mm')

ifeq ($(shell uname),Darwin)
  WITH_ENGINE :=
  DEV_NEEDS :=
  DEV_OPTIONS := -Ccmake.define.ANEEXT_TESTS=ON
  TEST_OPTIONS := --override-ini 'testpaths=tests/python tests/macos'
else
  WITH_ENGINE := scripts/with-double
  DEV_NEEDS := $(NEED) double
  CLANG = $$(command -v clang++-16 || command -v clang++)
  DEV_OPTIONS = -Ccmake.define.ANEEXT_DOUBLE=ON -Ccmake.define.ANEEXT_TESTS=ON \
    -Ccmake.define.ANEEXT_WERROR=ON -Ccmake.define.CMAKE_CXX_COMPILER=$(CLANG) \
    -Ccmake.define.CMAKE_OBJCXX_COMPILER=$(CLANG)
endif

.PHONY: demo dev first-build test test-models test-neon test-install lint format wheel wheel-macos
.PHONY: test-stress fuzz bench always
.PRECIOUS: .venv/.has-%

demo: .venv-demo/.installed
	.venv-demo/bin/python examples/demo.py

.venv-demo/.installed: .venv-demo/.ready $(SOURCES)
	.venv-demo/bin/python -m pip --disable-pip-version-check install .
	@touch $@

dev: .venv/.has-build
	$(DEV_NEEDS)
	$(PIP) install --no-build-isolation --editable '.[mlpackage,onnx]' -Cbuild-dir=build/dev \
	  -Ccmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON $(DEV_OPTIONS) $(DEV_PIP_OPTIONS)

# Installing the tests' packages leaves a core idle, so the build goes on meanwhile. It installs no
# dependency, because two pips must not install the same package at once.
first-build: .venv/.has-build
	$(MAKE) --jobs 2 dev .venv/.has-test DEV_PIP_OPTIONS=--no-deps

# The workers fill the cores, so NumPy and PyTorch get one thread each.
test: $(if $(wildcard .venv/.has-test),,first-build) .venv/.has-test dev
	$(WITH_ENGINE) .venv/bin/ctest --test-dir build/dev --output-on-failure --parallel $(JOBS)
	OMP_NUM_THREADS=1 $(WITH_ENGINE) .venv/bin/pytest --numprocesses $(JOBS) --maxprocesses 4 \
	  --dist worksteal $(TEST_OPTIONS) $(ARGS)

# One test at a time, since there is one engine.
test-stress: .venv/.has-test dev
	ANEEXT_STRESS=1 $(WITH_ENGINE) .venv/bin/ctest --test-dir build/dev --output-on-failure \
	  --no-tests=error -R queue
	ANEEXT_STRESS=1 $(WITH_ENGINE) .venv/bin/pytest -m stress $(ARGS)

test-models: .venv/.has-test dev
	$(WITH_ENGINE) .venv/bin/pytest tests/models --timeout 1800 $(ARGS)

test-neon: .venv/.has-build
	$(NEED) neon
	.venv/bin/cmake -S . -B build/neon -G Ninja --toolchain cmake/toolchains/linux-aarch64.cmake \
	  -DCMAKE_BUILD_TYPE=Kernels -DANEEXT_TESTS=ON -DANEEXT_WERROR=ON
	.venv/bin/cmake --build build/neon --target test_kernels
	.venv/bin/ctest --test-dir build/neon --output-on-failure --no-tests=error -R kernels

test-install: .venv/.has-test wheel
	scripts/test-install $(ARGS)

lint: .venv/.has-build .venv/.has-test .venv/.has-lint
	$(NEED) double lint
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/python scripts/check_layers.py
	.venv/bin/python scripts/check_imports.py
	@clang-format-16 --dry-run --Werror $(CXX_SOURCES)
	.venv/bin/cmake -S . -B build/tidy -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Kernels \
	  -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DANEEXT_PYTHON=ON $(DEV_OPTIONS:-Ccmake.define.%=-D%) \
	  -Dpybind11_DIR=$$(.venv/bin/python -m pybind11 --cmakedir)
	run-clang-tidy-22 -quiet -p build/tidy -j $(JOBS) '/src/|_src_'

format: .venv/.has-lint
	$(NEED) lint
	.venv/bin/ruff format
	@clang-format-16 -i $(CXX_SOURCES)

# The wheel is built from the sdist, which shows that the sdist is whole. Unpacking that in the same
# place each time lets ccache recognise the files.
wheel: .venv/.has-build
	rm -rf build/sdist
	.venv/bin/python -m build --no-isolation --sdist --outdir build/sdist
	mkdir -p $(DIST) && cp build/sdist/*.tar.gz $(DIST)
	tar -xzf build/sdist/*.tar.gz -C build/sdist --strip-components 1
	.venv/bin/python -m build --no-isolation --wheel --outdir $(DIST) build/sdist \
	  -Cbuild-dir=build -Ccmake.build-type=$(WHEEL_BUILD_TYPE) $(WHEEL_OPTIONS)

ifeq ($(shell uname),Darwin)
wheel-macos: export MACOSX_DEPLOYMENT_TARGET = 15.0
wheel-macos: wheel
else
wheel-macos: .venv/.has-build .venv/.has-macos
	$(NEED) macos
	scripts/macos/build-wheel
endif

fuzz: .venv/.has-test .venv/.has-fuzz dev
	JOBS=$(JOBS) scripts/fuzz $(FUZZ_SECONDS) $(ARGS)

bench: .venv/.has-test .venv/.has-bench dev
	.venv/bin/python bench/matmul.py --record
	.venv/bin/python bench/emulation.py --record
	$(WITH_ENGINE) .venv/bin/python bench/overhead.py --record
	.venv/bin/python bench/compiler.py --record
	$(WITH_ENGINE) .venv/bin/python bench/engine_bytes.py --record
	.venv/bin/python bench/training.py --record
	.venv/bin/python bench/limits.py --record
	.venv/bin/python bench/staged.py --record
	.venv/bin/python bench/from_pytorch.py --record
	.venv/bin/python bench/shapes.py --record
	.venv/bin/python bench/llm.py --record
	.venv/bin/python bench/families.py --record
	.venv/bin/python bench/models.py --record
	.venv/bin/python scripts/bench_docs.py

# A venv is checked on every run. Its .ready changes only when it is made anew.
.venv-demo/.ready: always
	@scripts/need-venv .venv-demo library $(PYTHON)

.venv/.ready: always
	@scripts/need-venv .venv $(PURPOSE) $(PYTHON)

.venv/.pip: .venv/.ready
	$(PIP) install 'pip>=25.1'
	@touch $@

# Installs one of the dependency groups of pyproject.toml.
.venv/.has-%: pyproject.toml .venv/.pip
	$(PIP) install --no-compile --group $*
	@touch $@
