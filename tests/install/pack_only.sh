#!/usr/bin/env bash
# The pack-only build configures with no MLIR, and none of its files includes a header of LLVM's.
set -euo pipefail
cmake=$1 source=$2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$cmake" -S "$source" -B "$work" -DTILECAST_PACK_ONLY=ON -DCMAKE_DISABLE_FIND_PACKAGE_MLIR=ON \
  -DCMAKE_DISABLE_FIND_PACKAGE_LLVM=ON "${@:3}"

mapfile -t files < <(grep -oP '"file": "\K[^"]+/codegen/[^"]+' "$work/compile_commands.json" |
  grep -v '/embedded.cpp$')
((${#files[@]} > 0))
if "$CXX" -std=c++20 -MM -MG -nostdinc -I"$source" "${files[@]}" | grep -E '(^| )(llvm|mlir)/'; then
  echo "The pack-only build needs the above." >&2
  exit 1
fi
