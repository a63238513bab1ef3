#!/usr/bin/env bash
# Usage: check_size.sh FOLDER
# PyPI refuses a file of over 100 MiB, by when it may have taken the other files of the release.
set -euo pipefail
du -h "$1"/*
too_large=$(find "$1" -type f -size +102400k)
if [ -n "$too_large" ]; then
  echo "Over PyPI's limit of 100 MiB: $too_large" >&2
  exit 1
fi
