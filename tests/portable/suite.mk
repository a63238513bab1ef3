# The steps of `make test-portable`: a cross build for each platform, and the C++ tests under Wine.
.PHONY: build/portable/tested build/portable/built-windows build/portable/built-macos

PORTABLE := $(CURDIR)/build/portable
export ZIG_GLOBAL_CACHE_DIR := $(PORTABLE)/cache
export ZIG_LOCAL_CACHE_DIR := $(PORTABLE)/cache
WHEEL_TAG_windows := win_amd64
WHEEL_TAG_macos := macosx_14_0_arm64

# QUICK=1 links nothing. It compiles the files that are closest to the system, and a twelfth of the others, unoptimised
# and for one instruction set.
QUICK_SOURCES = cpp/driveops/core/{platform,x86_features}.cpp cpp/bindings/torch/cached_memory.cpp \
	$(shell find cpp tests/cpp -name '*.cpp' | sort | awk 'NR % 12 == $(TURN)')
UNOPTIMISED := -O0 -fno-sanitize=all -Wno-frame-larger-than -Wno-unused-command-line-argument
PORTABLE_FOLDER = $(PORTABLE)/$*$(if $(QUICK),-quick)

build/portable/ziglang: | .venv/created
	$(PIP) --no-compile --target $(@D) "ziglang==0.17.*"

# The headers of that platform's oldest torch, and the library to link to.
build/portable/torch-windows build/portable/torch-macos: build/portable/torch-%: | .venv/created
	.venv/bin/python -m pip download --quiet --no-deps --platform $(WHEEL_TAG_$*) --dest $@.wheel "torch==2.10.*"
	mkdir -p $@.wheel/files && cd $@.wheel/files && \
		cmake -E tar xf ../*.whl torch/include/torch torch/include/c10 'torch/lib/*torch_cpu.*lib'
	mv $@.wheel/files/torch $@ && rm -r $@.wheel

build/portable/built-windows build/portable/built-macos: build/portable/built-%: build/portable/ziglang \
		build/portable/torch-% build/onnxruntime
	cmake -S . -B "$(PORTABLE_FOLDER)" -G Ninja --toolchain "$(CURDIR)/tests/portable/zig.cmake" -DPLATFORM=$* \
		-DZIG="$(PORTABLE)/ziglang/zig" -DDRIVEOPS_TORCH_DIR="$(PORTABLE)/torch-$*" -DDRIVEOPS_ONNXRUNTIME=ON \
		-DDRIVEOPS_TESTS=ON $(if $(QUICK),-DCMAKE_CXX_FLAGS_RELEASE="$(UNOPTIMISED)")
	cmake --build "$(PORTABLE_FOLDER)" $(if $(QUICK),-- $(foreach file,$(QUICK_SOURCES),"$(CURDIR)"/$(file)^))

build/portable/tested: build/portable/built-windows build/portable/built-macos
ifndef QUICK
	@command -v wine >/dev/null || { echo "The Windows tests need Wine: apt-get install wine wine64"; exit 1; }
	WINEPREFIX="$(PORTABLE)/wine" WINEDEBUG=-all ctest --test-dir "$(PORTABLE)/windows" --verbose
endif
