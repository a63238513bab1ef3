#!/usr/bin/env bash
# For cibuildwheel: puts ONNX Runtime's headers into ONNXRUNTIME_ROOT. Those of one system serve all.
set -euo pipefail
version=1.24.2

mkdir -p "$ONNXRUNTIME_ROOT"
cd "$ONNXRUNTIME_ROOT"
curl --fail --silent --show-error --location --retry 3 \
  "https://github.com/microsoft/onnxruntime/releases/download/v$version/onnxruntime-linux-x64-$version.tgz" |
  tar -xzf - --strip-components 1 --exclude '*/lib/*'
