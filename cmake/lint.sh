#!/usr/bin/env bash
# Runs clang-tidy over the headers, the C++ tests and the examples. It needs no build folder.
# CLANG_TIDY names the program. With a CUDA toolkit, the kernels and the code that launches them are checked too.
set -euo pipefail
cd "$(dirname "$0")/.."

tidy=${CLANG_TIDY:-clang-tidy}
flags=(-std=c++20 -Iinclude -Isrc -Itests/cpp -Wall -Wextra -Wno-missing-field-initializers)
failed=0
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# One file of each kind includes the rest, so that the system's headers are parsed once. Clang cannot read tile code.
for kind in cpp cu; do
  (cd tests/cpp && find . -name "*_test.$kind" ! -path './tile/*.cu') | sed 's|\./\(.*\)|#include "\1"  // NOLINT|' > "$work/tests.$kind"
done
"$tidy" --quiet --config-file=.clang-tidy "$work/tests.cpp" -- "${flags[@]}" || failed=1

if ! nvcc=$(command -v "${CUDACXX:-nvcc}"); then
  echo "lint: no nvcc, so the CUDA code is not checked"
  exit $failed
fi
toolkit=$("$nvcc" --dryrun -E -x cu /dev/null 2>&1 | sed -n 's/^#\$ TOP=//p')
for file in "$work/tests.cu" tests/cpp/compile/kernels.cu examples/*.cu; do
  "$tidy" --quiet --config-file=.clang-tidy "$file" -- "${flags[@]}" -x cuda --cuda-path="$toolkit" --cuda-gpu-arch=sm_90 --cuda-host-only \
    -Wno-unknown-cuda-version -isystem "$toolkit/include/cccl" -nocudalib || failed=1
done
exit $failed
