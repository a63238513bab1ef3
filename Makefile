# `make help` lists the targets. The suites that need environments of their own are in .ci/suites.mk.
PYTHON ?= python3
FRAME ?=
# More options for pytest, such as TESTS="-k bev_pool".
TESTS ?=
# QUICK=1 makes the cuts that CONTRIBUTING.md lists for CI.
QUICK ?=
# Which share of a suite those cuts keep, from 0 to 11. The commit chooses it, so that CI comes to all of them.
TURN ?= $(shell echo $$(( 0x0$$(git rev-parse --short=7 HEAD) % 12 )))
# Its code runs on every driver from 525, and it knows both V100 and Blackwell. CUDA 13 needs driver 580.
RELEASE_CUDA := 12.9
# Code for a GPU also runs on later ones of its major number, and PTX on all later ones, but only with a driver as new
# as nvcc. Orin needs its own code, and Thor, 11.0, takes the PTX.
RELEASE_GPUS_x86_64 := 7.0 7.5 8.0 9.0 10.0 12.0+PTX
RELEASE_GPUS_aarch64 := 7.5 8.0 8.7 9.0 10.0+PTX 12.0
export RELEASE_GPUS ?= $(if $(QUICK),7.5+PTX,$(RELEASE_GPUS_$(shell uname -m)))

export DRIVEOPS_ALL_ISAS := ON
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# `make build` includes the library for ONNX Runtime once these headers are there.
export ONNXRUNTIME_ROOT ?= $(CURDIR)/build/onnxruntime
# Or ninja would look for make's job server, whose pipes it does not inherit.
unexport MAKEFLAGS
SHELL := bash
.SHELLFLAGS := -eo pipefail -c

# With the folders, whose dates show that a file was deleted.
CORE := $(shell find cpp/* cmake) CMakeLists.txt
CPP_FILES := $(shell find cpp examples tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
PIP := .venv/bin/python -m pip install --quiet
DRIVEOPS := .venv/bin/python -m driveops
# Two threads in each process are enough for the tests, and idle ones must not spin beside the other processes.
PYTEST := OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive .venv/bin/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal
FRAME_OPTION = $(if $(FRAME),--frame "$$FRAME")
export FRAME

.PHONY: help demo build test test-all test-cuda-emulated test-portable test-repositories lint format docs bench dist gpu-check gpu-tune gpu-rehearsal clean

help: ## List these targets
	@sed -nE 's/^([a-z-]+):.* ## /\1\t/p' Makefile | expand -t 21

demo: build ## Run five operators on a street and draw them; FRAME=DIR takes your own frame
	$(DRIVEOPS) demo $(FRAME_OPTION)

build: .venv/built ## Set up .venv and compile the kernels

test: build ## Test every operator, in under 5 minutes; TESTS="-k NAME" chooses tests
	$(PYTEST) --part quick $(TESTS)

test-all: build ## The same with every case, instruction set and transform
	$(PYTEST) $(TESTS)

test-cuda-emulated: build/emulated-rising build/emulated-falling ## Test the CUDA kernels on the CPU emulator

test-portable: build/portable/tested ## Build for macOS and Windows, and test the latter (needs micromamba and Wine)

test-repositories: build/repositories-tested ## Run the model repositories, unedited (needs real frames)

lint: build .venv/tools .venv/deployment build/onnxruntime .venv/site-tools ## Check format, lints, types and docs (needs micromamba)
	ruff format --check
	ruff check
	mypy
	mkdocs build
	@clang-format --dry-run --Werror $(CPP_FILES)
	tools/clang_tidy.sh
	tools/check_isa_symbols.sh build/python

format: .venv/tools ## Format the Python and C++ code
	ruff check --fix-only
	ruff format
	@clang-format -i $(CPP_FILES)

# The chart and the tables are committed, for those who read the pages on GitHub. Tests keep them up to date.
docs: build .venv/site-tools ## Write the generated tables, and build the site in build/site
	.venv/bin/python tools/benchmark_chart.py docs/benchmark.json docs/images/benchmark.svg
	.venv/bin/python tools/benchmark_table.py docs/benchmark.json README.md docs/performance.md
	.venv/bin/python tools/migration_tables.py docs
	mkdocs build

bench: build ## Time the operators beside their peers
	$(DRIVEOPS) bench $(FRAME_OPTION)

DIST_STAMP := build/dist-built-$(if $(QUICK),quick-)$(shell echo $(RELEASE_GPUS) | tr ' ' -)
dist: $(DIST_STAMP) ## Build the sdist and the release wheel (needs micromamba)

# These two make no environment, so that they work offline.
gpu-check: ## On a GPU: build, test and benchmark the CUDA kernels
	$(PYTHON) tools/gpu_check $(FRAME_OPTION) $(GPU_CHECK_OPTIONS)

gpu-tune: ## On a GPU: try the alternatives for each setting of the CUDA kernels
	$(PYTHON) tools/gpu_tune $(GPU_TUNE_OPTIONS)

gpu-rehearsal: build build/emulator ## Run those two without a GPU (needs nvcc)
	.venv/bin/python tools/gpu_check --rehearse $(FRAME_OPTION) $(GPU_CHECK_OPTIONS)

clean: ## Delete what was built, but keep .venv
	rm -rf build dist .venv/built

# The steps that those targets share.

.venv/created:
	$(PYTHON) -m venv .venv
	$(PIP) --upgrade pip
	$(PIP) "torch>=2.10" "scikit-build-core>=0.12" "cmake>=3.26" ninja
	touch $@

# The stamp has the date of the start, so that the next build sees what was edited during this one.
.venv/built: .venv/created pyproject.toml $(CORE) $(wildcard build/onnxruntime)
	@echo "Compiling the kernels"
	@touch $@.started
	$(PIP) --no-build-isolation --config-settings build-dir=build/python --editable ".[test]"
	@mv $@.started $@

.venv/tools: .venv/created
	$(PIP) build "clang-format==23.1.*" "clang-tidy==23.1.*" mypy ruff
	touch $@

.venv/site-tools: .venv/created
	$(PIP) "mkdocs==1.6.*" "mkdocstrings-python==2.*" ruff
	touch $@

.venv/deployment: .venv/created
	$(PIP) onnx onnxscript onnxruntime
	touch $@

# Only its C header is used, which PyPI does not have.
build/onnxruntime:
	micromamba create --yes --quiet --no-deps --prefix "$(CURDIR)/$@" --channel conda-forge "onnxruntime-cpp=1.24.2=*cpu"

build/cuda-$(RELEASE_CUDA):
	micromamba create --yes --quiet --prefix "$(CURDIR)/$@" --channel conda-forge cuda-version=$(RELEASE_CUDA) \
		cuda-nvcc-impl cuda-cudart-static cuda-cccl

# A quick wheel takes the machine's nvcc and the objects of `make build`. A build folder cannot change its nvcc.
ifdef QUICK
DIST_FOLDER := build/python
else
DIST_FOLDER := build/release
DIST_NVCC := CUDACXX="$(CURDIR)/build/cuda-$(RELEASE_CUDA)/bin/nvcc"
$(DIST_STAMP): | build/cuda-$(RELEASE_CUDA)
endif
$(DIST_STAMP): build/onnxruntime .venv/built .venv/tools pyproject.toml $(CORE) $(shell find src -name '*.py')
	rm -rf dist build/dist-built*
	$(DIST_NVCC) DRIVEOPS_CUDA=ON DRIVEOPS_ONNXRUNTIME=ON TORCH_CUDA_ARCH_LIST="$(RELEASE_GPUS)" \
		.venv/bin/python -m build --sdist --wheel --no-isolation -Cbuild-dir=$(DIST_FOLDER) -Ccmake.define.DRIVEOPS_STRICT=ON
	tools/package/check_size.sh dist
	mkdir -p build && touch $@

# An environment on top of .venv, which shares its torch and its driveops. $(1) is its folder.
define layered_environment
	.venv/bin/python -m venv --clear $(1)
	echo "import site; site.addsitedir('$$(echo "$(CURDIR)"/.venv/lib/*/site-packages)')" > "$$(echo $(1)/lib/*/site-packages)/outer.pth"
endef

# The environments of the models on mmcv 1.x.
build/mmdet3d-%/installed: .venv/created src/driveops/cli/stacks/table.py | .venv/built
	$(call layered_environment,$(@D))
	PIP_QUIET=1 $(@D)/bin/python -m driveops install $(notdir $(@D))
	touch $@

include tests/emulator/suite.mk tests/portable/suite.mk tests/repositories/suite.mk
