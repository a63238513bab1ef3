#!/usr/bin/env bash
# Usage: check_isa_symbols.sh BUILD_FOLDER
# Code compiled for AVX must not be reachable on a processor without it. So its objects may hold no static
# initialiser, and no weak function from outside their namespace: the linker could pick that copy for everyone.
set -euo pipefail
[ "$(uname -m)" = x86_64 ] || exit 0

for isa in avx2 avx512; do
  symbols=$(find "$1/cpp/driveops/CMakeFiles/driveops_$isa.dir" -name '*.o' -print0 | xargs -0 nm --defined-only)
  # Mangled names, in which the namespace reads 4avx2 or 6avx512.
  if grep -E ' W |_GLOBAL__sub_I' <<<"$symbols" | grep -v "${#isa}$isa" | c++filt | sort -u | grep .; then
    echo "The $isa objects share the functions above. Mark them DRIVEOPS_INLINE, or define them in a .cpp file."
    exit 1
  fi
  echo "$isa: $(grep -c ' [TW] ' <<<"$symbols") functions, none shared"
done
