#!/usr/bin/env bash
# For cibuildwheel's container: installs nvcc in CUDA_HOME, and ONNX Runtime's headers in ONNXRUNTIME_ROOT.
set -euo pipefail
cuda=${CUDA_HOME##*/cuda-}
onnxruntime=1.24.2

# NVIDIA and Microsoft each have their own names for the processors.
case $(uname -m) in
  x86_64) nvidia=x86_64 microsoft=x64 ;;
  aarch64) nvidia=sbsa microsoft=aarch64 ;;
  *) echo "There is no release wheel for $(uname -m)" >&2 && exit 1 ;;
esac

fetch() { curl --fail --silent --show-error --location --retry 3 "$1"; }

fetch "https://developer.download.nvidia.com/compute/cuda/repos/rhel8/$nvidia/cuda-rhel8.repo" > /etc/yum.repos.d/cuda.repo
dnf install --assumeyes "cuda-minimal-build-${cuda/./-}"
"$CUDA_HOME/bin/nvcc" --version

mkdir -p "$ONNXRUNTIME_ROOT"
fetch "https://github.com/microsoft/onnxruntime/releases/download/v$onnxruntime/onnxruntime-linux-$microsoft-$onnxruntime.tgz" |
  tar --extract --gzip --directory "$ONNXRUNTIME_ROOT" --strip-components 1 --wildcards '*/include/*'
