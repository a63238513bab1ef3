#!/usr/bin/env bash
# For cibuildwheel's container: installs nvcc in CUDA_HOME.
set -euo pipefail
cuda=${CUDA_HOME##*/cuda-}

# NVIDIA has its own names for the processors.
case $(uname -m) in
  x86_64) nvidia=x86_64 ;;
  aarch64) nvidia=sbsa ;;
  *) echo "There is no release wheel for $(uname -m)" >&2 && exit 1 ;;
esac

curl --fail --silent --show-error --location --retry 3 \
  "https://developer.download.nvidia.com/compute/cuda/repos/rhel8/$nvidia/cuda-rhel8.repo" > /etc/yum.repos.d/cuda.repo
dnf install --assumeyes "cuda-minimal-build-${cuda/./-}"
"$CUDA_HOME/bin/nvcc" --version
