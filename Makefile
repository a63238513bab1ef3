# `make demo` and `make test` need only Python and a C++20 compiler. docs/architecture.md lists the other targets.
PYTHON ?= python3
FRAME ?=
OLDEST_TORCH := 2.10.*
# QUICK=1 makes the cuts that docs/architecture.md lists under "Checks".
QUICK ?=
# Code for a GPU also runs on later ones of its major number, and PTX on all later ones. Orin and Thor need their own.
RELEASE_GPUS_x86_64 := 7.5 8.0 9.0 10.0 12.0+PTX
RELEASE_GPUS_aarch64 := 7.5 8.0 8.7 9.0 10.0 11.0 12.0+PTX
export RELEASE_GPUS ?= $(if $(QUICK),7.5+PTX,$(RELEASE_GPUS_$(shell uname -m)))

export PATH := $(CURDIR)/.venv/bin:$(PATH)
# `make build` includes the library for ONNX Runtime once these headers are there.
export ONNXRUNTIME_ROOT ?= $(CURDIR)/build/onnxruntime
# Or ninja would look for make's job server, whose pipes it does not inherit.
unexport MAKEFLAGS
SHELL := bash
.SHELLFLAGS := -eo pipefail -c

CORE := $(shell find cpp cmake -type f) CMakeLists.txt
CPP_FILES := $(shell find cpp examples tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
PIP := .venv/bin/python -m pip install --quiet
DRIVEOPS := .venv/bin/python -m driveops
FRAME_OPTION = $(if $(FRAME),--frame "$$FRAME")
export FRAME

.PHONY: demo test build bench docs lint format dist test-cpp test-neon test-large test-wheel test-install test-mmcv test-models test-shared \
	test-sanitized test-races test-deploy test-cuda-emulated gpu-check gpu-tune gpu-rehearsal clean

demo: build
	$(DRIVEOPS) demo $(FRAME_OPTION)

test: build
	.venv/bin/python -m pytest $(if $(QUICK),--thin)

build: .venv/built

bench: build
	$(DRIVEOPS) bench $(FRAME_OPTION)

.venv/created:
	$(PYTHON) -m venv .venv
	$(PIP) --upgrade pip
	$(PIP) "torch>=2.10" "scikit-build-core>=0.11" "cmake>=3.26" ninja
	touch $@

.venv/built: .venv/created pyproject.toml $(CORE) $(wildcard build/onnxruntime)
	@echo "Compiling the kernels"
	$(PIP) --no-build-isolation --config-settings build-dir=build/python --editable ".[test]"
	touch $@

.venv/tools: .venv/created
	$(PIP) build "clang-format==23.1.*" "clang-tidy==23.1.*" mypy ruff
	touch $@

.venv/site-tools: .venv/created
	$(PIP) "mkdocs==1.6.*" "mkdocstrings-python==2.*" ruff
	touch $@

# The chart and the table are committed, for those who read the pages on GitHub. Tests keep them in step with the JSON.
docs: build .venv/site-tools
	.venv/bin/python tools/benchmark_chart.py docs/benchmark.json docs/images/benchmark.svg
	.venv/bin/python tools/benchmark_table.py docs/benchmark.json docs/performance.md
	mkdocs build

.venv/release-tools: .venv/created
	$(PIP) "cibuildwheel==4.4.*"
	touch $@

build/actionlint:
	micromamba create --yes --quiet --prefix "$(CURDIR)/$@" --channel conda-forge "actionlint=1.7"

.PHONY: lint-release
lint-release: .venv/release-tools build/actionlint
	build/actionlint/bin/actionlint .github/workflows/*.yml
	cibuildwheel --print-build-identifiers --platform linux --archs x86_64,aarch64 | diff - <(printf 'cp311-manylinux_%s\n' x86_64 aarch64)

lint: build .venv/tools .venv/deployment build/onnxruntime .venv/site-tools lint-release
	ruff format --check
	ruff check
	mypy
	mkdocs build
	@clang-format --dry-run --Werror $(CPP_FILES)
	tools/clang_tidy.sh
	tools/check_isa_symbols.sh build/python

format: .venv/tools
	ruff check --fix-only
	ruff format
	@clang-format -i $(CPP_FILES)

# $(1) names the build folder, and $(2) holds CMake's options.
define cpp_tests
	cmake -S . -B build/$(1) -G Ninja -DDRIVEOPS_ONNXRUNTIME=OFF -DDRIVEOPS_TESTS=ON $(2)
	cmake --build build/$(1)
	ctest --test-dir build/$(1) --verbose
endef

# ASan's checks as calls take a third less time to compile.
QUICK_TO_COMPILE := -Og -g1 --param=asan-instrumentation-with-call-threshold=0

test-cpp: .venv/created
	$(call cpp_tests,sanitized,-DDRIVEOPS_SANITIZE=ON -DDRIVEOPS_ONE_ISA=$(if $(QUICK),ON,OFF) \
		-DCMAKE_CXX_FLAGS="$(QUICK_TO_COMPILE) $(if $(QUICK),-march=native)")

# Tasks are cut alike on every instruction set, so the processor's own stands for all.
test-races: .venv/created
	$(call cpp_tests,races,-DDRIVEOPS_SANITIZE_THREADS=ON -DDRIVEOPS_ONE_ISA=ON -DCMAKE_CXX_FLAGS="-Og -g1 -march=native")

# A second copy of the package. Without `site` (-S), Python does not see the editable one, which would come first.
SANITIZED := build/sanitized-python
SEEDS ?= 100
test-sanitized: build
	$(PIP) --no-build-isolation --no-deps --upgrade --target $(SANITIZED)/package -Cbuild-dir=$(SANITIZED)/objects \
		-Ccmake.build-type=None -Cinstall.strip=false -Ccmake.define.DRIVEOPS_CUDA=OFF -Ccmake.define.DRIVEOPS_ONNXRUNTIME=OFF \
		-Ccmake.define.DRIVEOPS_SANITIZE=ON -Ccmake.define.DRIVEOPS_ONE_ISA=$(if $(QUICK),ON,OFF) \
		-Ccmake.define.CMAKE_CXX_FLAGS="$(QUICK_TO_COMPILE) $(if $(QUICK),-march=native)" .
	PYTHONPATH=$(SANITIZED)/package:$$(echo .venv/lib/*/site-packages) tools/with_sanitizers.sh \
		.venv/bin/python -S -m pytest -q --capture=sys -p no:cacheprovider --seeds $(SEEDS) tests/suite/test_properties.py

test-neon: .venv/created
	$(call cpp_tests,aarch64,-DCMAKE_BUILD_TYPE=Release --toolchain "$(CURDIR)/tests/cpp/aarch64.cmake")

.PHONY: emulator emulated-rising emulated-falling
emulator: .venv/created
	cmake -S . -B build/emulator -G Ninja -DDRIVEOPS_ONNXRUNTIME=OFF -DDRIVEOPS_EMULATOR=ON \
		-DDRIVEOPS_SANITIZE=ON -DCMAKE_CXX_FLAGS="-O1 -g1"
	cmake --build build/emulator --target driveops_cuda_emulated hollow_runtime planted_faults

test-cuda-emulated: emulated-rising emulated-falling

# With pytest's usual capture, a sanitizer's report would be lost. Transforms do not depend on the kernels.
EMULATED_PYTEST := env OMP_NUM_THREADS=1 .venv/bin/python -m pytest -q --capture=sys -p no:cacheprovider
EMULATED_SUITE := tests/{suite,camera,boxes,points,sparse,cuda/test_{kernels,training}.py,compat/test_boxes.py} --ignore tests/suite/test_transforms.py

emulated-rising: build emulator
	tools/with_sanitizers.sh $(EMULATED_PYTEST) --kernels emulated --thread-order rising $(if $(QUICK),--sixth 0) $(EMULATED_SUITE)
	tools/with_sanitizers.sh $(EMULATED_PYTEST) --kernels emulated --capture=fd $(if $(QUICK),--sixth 0) tests/cuda/test_{emulator,tuning}.py
	tools/with_sanitizers.sh $(EMULATED_PYTEST) --kernels emulated --capture=fd tests/cuda/test_work.py

emulated-falling: build emulator
	tools/with_sanitizers.sh $(EMULATED_PYTEST) --kernels emulated --thread-order falling $(if $(QUICK),--sixth 1) $(EMULATED_SUITE)
	tools/with_sanitizers.sh --hollow-gpus $(EMULATED_PYTEST) --kernels rehearsal $(if $(QUICK),--sixth 0) tests/cuda/test_{devices,gpu,demo_on_gpus,training}.py

# These make no environment, so that they work offline.
gpu-check:
	$(PYTHON) tools/gpu_check $(FRAME_OPTION) $(GPU_CHECK_OPTIONS)

gpu-tune:
	$(PYTHON) tools/gpu_tune $(GPU_TUNE_OPTIONS)

gpu-rehearsal: build emulator
	.venv/bin/python tools/gpu_check --rehearse $(FRAME_OPTION) $(GPU_CHECK_OPTIONS)

test-large: build
	.venv/bin/python -m pytest -m large

# Material that is not ours to ship, and so is not in a user's clone.
# Two of its faults are features still to come: `+` on sparse tensors, and their export to ONNX.
FAULTS = $(filter-out sparse_tensor_methods onnx_missing_operator,$(basename $(notdir $(wildcard ../shared/checks/faults/*.py))))
test-shared: build build/models .venv/deployment
	build/models/bin/python ../shared/checks/run_faults.py $(FAULTS)
	.venv/bin/python ../shared/checks/run_seeds.py
	.venv/bin/python ../shared/checks/run_cases.py
	.venv/bin/python -m pytest -q -m "frames and not mmcv and not models"
	$(DRIVEOPS) demo --frame ../shared/frames/nuscenes
	$(DRIVEOPS) demo --frame ../shared/frames/kitti

# It reuses the objects of `make build`. `make test-install` builds from the sdist.
DIST_STAMP := build/dist-built-$(shell echo $(RELEASE_GPUS) | tr ' ' -)
dist: $(DIST_STAMP)
$(DIST_STAMP): build/onnxruntime .venv/built .venv/tools pyproject.toml $(CORE) $(shell find src -name '*.py')
	rm -rf dist build/dist-built*
	DRIVEOPS_CUDA=ON DRIVEOPS_ONNXRUNTIME=ON TORCH_CUDA_ARCH_LIST="$(RELEASE_GPUS)" \
		.venv/bin/python -m build --sdist --wheel --no-isolation -Cbuild-dir=build/python -Ccmake.define.DRIVEOPS_STRICT=ON
	mkdir -p build && touch $@

build/torch-oldest:
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet "torch==$(OLDEST_TORCH)"

# `make test` covers the instruction sets.
test-wheel: dist build/torch-oldest
	tools/test_wheel.sh build/torch-oldest "torch==$(OLDEST_TORCH)" --fastest-isa $(if $(QUICK),--ignore tests/cli --ignore tests/suite/test_values.py --ignore tests/test_examples.py)

test-install: dist
	tools/test_wheel.sh build/torch-newest torch
	tools/test_install.sh build/torch-newest dist/*.whl dist/*.tar.gz "git+file://$(CURDIR)"

build/mmcv:
	micromamba create --yes --quiet --prefix "$(CURDIR)/$@" --channel conda-forge \
		python=3.11 "mmcv=2.2.0=cpu*" "pytorch=2.10=cpu*" "torchvision=*=cpu*" py-opencv matplotlib-base pillow pip pytest
	$@/bin/python -m pip install --quiet scipy fpsample spconv

test-mmcv: dist build/mmcv
	build/mmcv/bin/python -m pip install --quiet --no-deps --force-reinstall dist/*.whl
	build/mmcv/bin/python -m pytest -m "mmcv and not models$(if $(wildcard ../shared/frames),, and not frames)" tests

# The last three list far more than their models import, and pin an old NumPy. $(1) is a Python.
define install_detectors
	$(1) -m pip install --quiet mmdet==3.3.0 mmengine==0.10.7 torchvision numba scikit-image plyfile trimesh \
		pyquaternion cachetools scikit-learn pandas fire descartes
	$(1) -m pip install --quiet --no-deps mmdet3d==1.4.0 nuscenes-devkit lyft-dataset-sdk
endef

# An environment on top of .venv, which shares its torch and its driveops.
build/models: .venv/created
	.venv/bin/python -m venv --clear $@
	echo "import site; site.addsitedir('$$(echo "$(CURDIR)"/.venv/lib/*/site-packages)')" > "$$(echo $@/lib/*/site-packages)/outer.pth"
	$@/bin/python -m pip install --quiet mmcv-lite==2.2.0
	$(call install_detectors,$@/bin/python)
	touch $@

QUICK_MODELS := not test_models or second or votenet

test-models: build build/models $(if $(QUICK),,dist build/mmcv)
	build/models/bin/python -m pytest -m "models and not mmcv" $(if $(QUICK),-k "$(QUICK_MODELS)") tests/mmcv_lite
ifndef QUICK
	$(PIP) --no-deps --upgrade --target build/mmcv-lite-2.1 mmcv-lite==2.1.0
	PYTHONPATH=build/mmcv-lite-2.1 build/models/bin/python -m pytest -m "models and not mmcv" -k "$(QUICK_MODELS)" tests/mmcv_lite
	$(call install_detectors,build/mmcv/bin/python)
	build/mmcv/bin/python -m pip install --quiet --no-deps --force-reinstall dist/*.whl
	build/mmcv/bin/python -m pytest -m "models and mmcv" tests/mmcv_lite
endif

# Only its C header is used, which PyPI does not have.
build/onnxruntime:
	micromamba create --yes --quiet --no-deps --prefix "$(CURDIR)/$@" --channel conda-forge "onnxruntime-cpp=1.24.2=*cpu"

.venv/deployment: .venv/created
	$(PIP) onnx onnxscript onnxruntime
	touch $@

# The second make sees the headers.
test-deploy: build/onnxruntime .venv/deployment
	$(MAKE) build
	.venv/bin/python -m pytest $(if $(QUICK),--thin) tests/deploy

clean:
	rm -rf build dist .venv/built
