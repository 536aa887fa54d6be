#!/usr/bin/env bash
# Installs, moves the prefix, and uses it from outside the tree as a user would.
set -euo pipefail
cmake=$1 source=$2 build=$3 libdir=$4

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
prefix="$work/moved prefix"
export TILECAST_CACHE_DIR=$work/cache TILECAST_TUNING_FILE=/dev/null

"$cmake" --install "$build" --prefix "$work/installed"
mv "$work/installed" "$prefix"
if grep -rIF -e "$source/" -e "$build/" -e "$work/installed" "$prefix"; then
  echo "The package names a path of the machine that built it." >&2
  exit 1
fi
# With no toolkit, a GPU needs the NVRTC that tools/run put beside the library.
find "$build/lib" -name 'libnvrtc*' -exec cp -P {} "$prefix/$libdir" \;

loaded=$(ldd "$prefix/bin/tilecast")
grep -F "libtilecast.so.0 => $prefix/" <<<"$loaded"
"$prefix/bin/tilecast" info

"$CXX" -std=c++17 -Wall -Wextra -pedantic -Werror -fsyntax-only -I"$prefix/include" \
  -x c++ - <<<'#include <tilecast/tilecast.hpp>'

cp -r "$source/examples" "$work/examples"
"$cmake" -S "$work/examples" -B "$work/build" -DCMAKE_PREFIX_PATH="$prefix" \
  -DCMAKE_C_FLAGS="-Wall -Wextra -pedantic -Werror"
"$cmake" --build "$work/build"
"$work/build/quantize-example"

# A user's build makes a pack of what the example needs, and the example runs from it alone.
export TILECAST_DEVICE=emulator
TILECAST_RECORD="$work/examples/my kernels.txt" "$work/build/quantize-example"
echo 'tilecast_add_pack(kernels MANIFESTS "my kernels.txt" ARCHS emulator OUTPUT "packs/my.pack")' \
  >>"$work/examples/CMakeLists.txt"
"$cmake" --build "$work/build"
TILECAST_JIT=0 TILECAST_PACK=$work/build/packs/my.pack "$work/build/quantize-example"
