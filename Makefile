# `make demo` and `make test` need only Python and a C++20 compiler. docs/architecture.md lists the other targets.
PYTHON ?= python3
FRAME ?=
OLDEST_TORCH := 2.10.*

export PATH := $(CURDIR)/.venv/bin:$(PATH)
SHELL := bash
.SHELLFLAGS := -eo pipefail -c

CORE := $(shell find cpp -type f) CMakeLists.txt
CPP_FILES := $(shell find cpp tests -name '*.h' -o -name '*.cpp')
PIP := .venv/bin/python -m pip install --quiet
DRIVEOPS := .venv/bin/python -m driveops
FRAME_OPTION = $(if $(FRAME),--frame "$$FRAME")
export FRAME

.PHONY: demo test build bench lint format dist test-cpp test-neon test-large test-wheel test-install test-mmcv clean

demo: build
	$(DRIVEOPS) demo $(FRAME_OPTION)

test: build
	.venv/bin/python -m pytest

build: .venv/built

bench: build
	$(DRIVEOPS) bench $(FRAME_OPTION)

.venv/created:
	$(PYTHON) -m venv .venv
	$(PIP) --upgrade pip
	$(PIP) "torch>=2.10" "scikit-build-core>=0.11" "cmake>=3.24" ninja
	touch $@

.venv/built: .venv/created pyproject.toml $(CORE)
	@echo "Compiling the kernels"
	$(PIP) --no-build-isolation --config-settings build-dir=build/python --editable ".[test]"
	touch $@

.venv/tools: .venv/created
	$(PIP) build "clang-format==23.1.*" "clang-tidy==23.1.*" mypy ruff
	touch $@

lint: build .venv/tools
	ruff format --check
	ruff check
	mypy
	clang-format --dry-run --Werror $(CPP_FILES)
	tools/clang_tidy.sh
	tools/check_isa_symbols.sh build/python

format: .venv/tools
	ruff check --fix-only
	ruff format
	clang-format -i $(CPP_FILES)

# $(1) names the build folder, and $(2) holds CMake's options.
define cpp_tests
	cmake -S . -B build/$(1) -G Ninja -DDRIVEOPS_TORCH=OFF -DDRIVEOPS_TESTS=ON $(2)
	cmake --build build/$(1)
	ctest --test-dir build/$(1) --verbose
endef

test-cpp: .venv/created
	$(call cpp_tests,sanitized,-DDRIVEOPS_SANITIZE=ON -DCMAKE_CXX_FLAGS="-O1 -g1")

test-neon: .venv/created
	$(call cpp_tests,aarch64,-DCMAKE_BUILD_TYPE=Release --toolchain "$(CURDIR)/tests/cpp/aarch64.cmake")

test-large: build
	.venv/bin/python -m pytest -m large

# The wheel is built from the sdist, so that a file missing there shows.
dist: build/dist-built
build/dist-built: .venv/tools pyproject.toml $(CORE) $(shell find src -name '*.py')
	rm -rf dist
	.venv/bin/python -m build --no-isolation
	mkdir -p build && touch $@

test-wheel: dist
	tools/test_wheel.sh build/torch-oldest "torch==$(OLDEST_TORCH)"

test-install: dist
	tools/test_wheel.sh build/torch-newest torch
	tools/test_install.sh build/torch-newest dist/*.tar.gz "git+file://$(CURDIR)"

build/mmcv:
	micromamba create --yes --quiet --prefix "$(CURDIR)/$@" --channel conda-forge \
		python=3.11 "mmcv=2.2.0=cpu*" "pytorch=2.10=cpu*" py-opencv matplotlib-base pillow pip pytest

test-mmcv: dist build/mmcv
	build/mmcv/bin/python -m pip install --quiet --no-deps --force-reinstall dist/*.whl
	build/mmcv/bin/python -m pytest -m mmcv tests

clean:
	rm -rf build dist .venv/built
