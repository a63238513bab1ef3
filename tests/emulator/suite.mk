# The steps of `make test-cuda-emulated`: the suite with the threads of a block in rising order, and in falling order.
.PHONY: build/emulator build/emulated-rising build/emulated-falling

RISING_SHARE = $(if $(QUICK),--share 12 --turn $(TURN))
FALLING_SHARE = $(if $(QUICK),--share 12 --turn $$(( $(TURN) + 6 )))

# With pytest's usual capture, a sanitizer's report would be lost. Transforms do not depend on the kernels.
EMULATED_PYTEST := env OMP_NUM_THREADS=1 .venv/bin/python -m pytest -q --capture=sys -p no:cacheprovider $(TESTS)
EMULATED_SUITE := tests/{suite,camera,boxes,points,sparse,openpcdet,cuda/test_{kernels,training}.py,compat/test_{boxes,spconv_layers}.py} --ignore tests/suite/test_transforms.py
# pytest's status is 5 where TESTS chooses nothing of a step.
MAY_BE_EMPTY := $(if $(TESTS),|| [ $$? = 5 ])

build/emulator: .venv/created
	cmake -S . -B $@ -G Ninja -DDRIVEOPS_ONNXRUNTIME=OFF -DDRIVEOPS_EMULATOR=ON -DDRIVEOPS_SANITIZE=ON -DCMAKE_CXX_FLAGS="-O1 -g1"
	cmake --build $@ --target driveops_cuda_emulated hollow_runtime planted_faults

build/emulated-rising: build build/emulator
	tools/with_sanitizers.sh $(EMULATED_PYTEST) --kernels emulated --thread-order rising $(RISING_SHARE) $(EMULATED_SUITE)
	tools/with_sanitizers.sh $(EMULATED_PYTEST) --kernels emulated --capture=fd $(RISING_SHARE) tests/cuda/test_{emulator,tuning}.py $(MAY_BE_EMPTY)
	tools/with_sanitizers.sh $(EMULATED_PYTEST) --kernels emulated --capture=fd tests/cuda/test_work.py $(MAY_BE_EMPTY)

build/emulated-falling: build build/emulator
	tools/with_sanitizers.sh $(EMULATED_PYTEST) --kernels emulated --thread-order falling $(FALLING_SHARE) $(EMULATED_SUITE)
	tools/with_sanitizers.sh --hollow-gpus $(EMULATED_PYTEST) --kernels rehearsal $(FALLING_SHARE) tests/cuda/test_{devices,gpu,demo_on_gpus,training}.py $(MAY_BE_EMPTY)
