#!/usr/bin/env bash
# Usage, from the project's root: with_sanitizers.sh [--hollow-gpus] COMMAND...
# Runs a program that was built without ASan, such as Python, so that it can load a library that was built with it.
set -euo pipefail
compiler=${CXX:-c++}
# ASan finds the runtime's exception functions only if libstdc++ is there from the start.
preload="$("$compiler" -print-file-name=libasan.so) $("$compiler" -print-file-name=libstdc++.so)"
if [ "$1" = --hollow-gpus ]; then
  shift
  preload+=" build/emulator/tests/emulator/libcuda.so.1"
  export PYTORCH_NO_CUDA_MEMORY_CACHING=1
fi
# Fresh memory is filled with NaN. Python never frees everything, and the emulator's fibers have stacks of their own.
options=malloc_fill_byte=255:max_malloc_fill_size=67108864:detect_leaks=0:detect_stack_use_after_return=0
# Recording a stack for each of torch's allocations would double the time.
options+=:malloc_context_size=0:quarantine_size_mb=16
# ASan does not watch the blocks of the cache.
DRIVEOPS_CACHE_MB=0 LD_PRELOAD=$preload ASAN_OPTIONS=$options exec "$@"
