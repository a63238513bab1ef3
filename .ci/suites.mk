# The suites that need tools or environments of their own. `.ci/run SUITE` runs one, and CONTRIBUTING.md describes them.
include Makefile

OLDEST_TORCH := 2.10.*
THIN = $(if $(QUICK),--share 3 --thin --turn $(TURN))

.PHONY: slow cpp races neon sanitized large shared wheel install mmcv models mmcv1 deploy workflows

# What `make test` leaves of `make test-all`.
slow: build
	$(PYTEST) --part slow $(THIN)

# $(1) names the build folder, and $(2) holds CMake's options.
define cpp_tests
	cmake -S . -B build/$(1) -G Ninja -DDRIVEOPS_ONNXRUNTIME=OFF -DDRIVEOPS_TESTS=ON $(2)
	cmake --build build/$(1)
	ctest --test-dir build/$(1) --verbose
endef

# ASan's checks as calls take a third less time to compile.
QUICK_TO_COMPILE := -Og -g1 --param=asan-instrumentation-with-call-threshold=0

cpp: .venv/created
	$(call cpp_tests,sanitized,-DDRIVEOPS_SANITIZE=ON -DDRIVEOPS_ONE_ISA=$(if $(QUICK),ON,OFF) \
		-DCMAKE_CXX_FLAGS="$(QUICK_TO_COMPILE) $(if $(QUICK),-march=native)")

# Tasks are cut alike on every instruction set, so the processor's own stands for all.
races: .venv/created
	$(call cpp_tests,races,-DDRIVEOPS_SANITIZE_THREADS=ON -DDRIVEOPS_ONE_ISA=ON -DCMAKE_CXX_FLAGS="-Og -g1 -march=native")

# A second copy of the package. Without `site` (-S), Python does not see the editable one, which would come first.
SANITIZED := build/sanitized-python
SEEDS ?= 100
sanitized: build
	$(PIP) --no-build-isolation --no-deps --upgrade --target $(SANITIZED)/package -Cbuild-dir=$(SANITIZED)/objects \
		-Ccmake.build-type=None -Cinstall.strip=false -Ccmake.define.DRIVEOPS_CUDA=OFF -Ccmake.define.DRIVEOPS_ONNXRUNTIME=OFF \
		-Ccmake.define.DRIVEOPS_SANITIZE=ON -Ccmake.define.DRIVEOPS_ONE_ISA=$(if $(QUICK),ON,OFF) \
		-Ccmake.define.CMAKE_CXX_FLAGS="$(QUICK_TO_COMPILE) $(if $(QUICK),-march=native)" .
	PYTHONPATH=$(SANITIZED)/package:$$(echo .venv/lib/*/site-packages) tools/with_sanitizers.sh \
		.venv/bin/python -S -m pytest -q --capture=sys -p no:cacheprovider --seeds $(SEEDS) tests/suite/test_properties.py

neon: .venv/created
	$(call cpp_tests,aarch64,-DCMAKE_BUILD_TYPE=Release --toolchain "$(CURDIR)/tests/cpp/aarch64.cmake")

large: build
	.venv/bin/python -m pytest -m large

# Material that is not ours to ship, and so is not in a user's clone.
shared: build build/models .venv/deployment
	build/models/bin/python ../shared/checks/run_faults.py
	.venv/bin/python ../shared/checks/run_seeds.py
	.venv/bin/python ../shared/checks/run_cases.py
	.venv/bin/python -m pytest -q -m "frames and not mmcv and not models"
	$(DRIVEOPS) demo --frame ../shared/frames/nuscenes
	$(DRIVEOPS) demo --frame ../shared/frames/kitti

build/torch-oldest:
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet "torch==$(OLDEST_TORCH)"

# Its turn is not that of `slow`, so that they try different transforms.
QUICK_WHEEL = --share 6 --turn $$(( $(TURN) + 1 )) --ignore tests/cli --ignore tests/suite/test_values.py --ignore tests/test_examples.py

# `make test-all` covers the instruction sets.
wheel: dist build/torch-oldest
	tools/test_wheel.sh build/torch-oldest "torch==$(OLDEST_TORCH)" --fastest-isa $(if $(QUICK),$(QUICK_WHEEL))

install: dist build/torch-oldest
	tools/test_wheel.sh build/torch-newest torch
	for source in dist/*.whl dist/*.tar.gz "git+file://$(CURDIR)"; do tools/test_install.sh "$$source" build/torch-{oldest,newest}; done

build/mmcv:
	micromamba create --yes --quiet --prefix "$(CURDIR)/$@" --channel conda-forge \
		python=3.11 "mmcv=2.2.0=cpu*" "pytorch=2.10=cpu*" "torchvision=*=cpu*" py-opencv matplotlib-base pillow pip pytest
	$@/bin/python -m pip install --quiet scipy fpsample spconv

mmcv: dist build/mmcv
	build/mmcv/bin/python -m pip install --quiet --no-deps --force-reinstall dist/*.whl
	build/mmcv/bin/python -m pytest -m "mmcv and not models$(if $(wildcard ../shared/frames),, and not frames)" tests

build/models: .venv/created | .venv/built
	$(call layered_environment,$@)
	PIP_QUIET=1 $@/bin/python -m driveops install mmdet3d-1.4
	touch $@

QUICK_MODELS := not test_models or second or votenet

models: build build/models .venv/deployment $(if $(QUICK),,dist build/mmcv)
	build/models/bin/python -m pytest -m "models and not mmcv" $(if $(QUICK),$(THIN) -k "$(QUICK_MODELS)") tests/mmcv_lite
ifndef QUICK
	$(PIP) --no-deps --upgrade --target build/mmcv-lite-2.1 mmcv-lite==2.1.0
	PYTHONPATH=build/mmcv-lite-2.1 build/models/bin/python -m pytest -m "models and not mmcv" -k "$(QUICK_MODELS)" tests/mmcv_lite
	build/mmcv/bin/python -m pip install --quiet --no-deps --force-reinstall dist/*.whl
	PIP_QUIET=1 build/mmcv/bin/python -m driveops install mmdet3d-1.4
	build/mmcv/bin/python -m pytest -m "models and mmcv" tests/mmcv_lite
endif

mmcv1: build build/emulator build/mmdet3d-0.17/installed
	build/mmdet3d-0.17/bin/python -m pytest -q -m mmcv1 tests/mmcv1
	tools/with_sanitizers.sh --hollow-gpus build/mmdet3d-0.17/bin/python -m pytest -q --capture=sys --kernels rehearsal \
		-m mmcv1 tests/mmcv1/test_scatter.py

# The second make sees the headers. One test links the real CUDA library, which `dist` builds.
deploy: build/onnxruntime .venv/deployment build/emulator $(if $(QUICK),dist)
	$(MAKE) build
	DRIVEOPS_BUILD="$(CURDIR)/$(or $(wildcard $(DIST_FOLDER)),build/python)" \
		.venv/bin/python -m pytest $(THIN) tests/deploy

.venv/release-tools: .venv/created
	$(PIP) "cibuildwheel==4.4.*"
	touch $@

build/actionlint:
	micromamba create --yes --quiet --prefix "$(CURDIR)/$@" --channel conda-forge "actionlint=1.7"

workflows: .venv/release-tools build/actionlint
	build/actionlint/bin/actionlint .github/workflows/*.yml
	cibuildwheel --print-build-identifiers --platform linux --archs x86_64,aarch64 | diff - <(printf 'cp311-manylinux_%s\n' x86_64 aarch64)
	cibuildwheel --print-build-identifiers --platform macos --archs arm64 | diff - <(echo cp311-macosx_arm64)
	cibuildwheel --print-build-identifiers --platform windows --archs AMD64 | diff - <(echo cp311-win_amd64)
