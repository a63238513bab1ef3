#!/usr/bin/env bash
# Runs clang-tidy on all C++. A kernel is checked for one instruction set, and one of them for every set,
# which covers the SIMD headers' other branches.
set -euo pipefail
torch_include=$(python -c "import torch; print(torch.__path__[0])")/include
flags=(-std=c++20 -Wall -Wextra -Itests/emulator/include -Icpp -Ibuild/python/include -Itests/cpp
  -isystem "$(dirname "$(find "$ONNXRUNTIME_ROOT" -name onnxruntime_c_api.h)")"
  -isystem "$torch_include" -DTORCH_TARGET_VERSION=0x020a000000000000)

find cpp examples tests -name '*.cpp' -print0 |
  xargs -0 -P "$(nproc)" -I{} clang-tidy --quiet {} -- "${flags[@]}" -DDRIVEOPS_ISA=baseline
# CUDA is checked as the emulator compiles it.
find cpp tests -name '*.cu' -print0 |
  xargs -0 -P "$(nproc)" -I{} clang-tidy --quiet {} -- -xc++ "${flags[@]}" -DDRIVEOPS_CUDA_ARCHITECTURES='""'
if [ "$(uname -m)" = x86_64 ]; then
  kernel=cpp/driveops/core/cpu/copy_matrix_cpu.cpp
  clang-tidy --quiet $kernel -- "${flags[@]}" -DDRIVEOPS_ISA=avx2 -march=x86-64-v3
  clang-tidy --quiet $kernel -- "${flags[@]}" -DDRIVEOPS_ISA=avx512 -march=x86-64-v4
fi
