#!/usr/bin/env bash
# The library exports exactly what the headers declare, the tests call all of it, and the installed
# copy works from a folder of its own, with no CUDA.
set -euo pipefail
cmake=$1 source=$2 build=$3 libdir=$4 tests=$5 link_options=("${@:6}")

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$cmake" --install "$build" --prefix "$work/installed"
prefix="$work/moved prefix"
mv "$work/installed" "$prefix"
folder=$prefix/$libdir/tilecast/nvte
library=$folder/libtransformer_engine.so
if find "$prefix" -name '*transformer_engine*' | grep -vF "$folder/"; then
  echo "The above would shadow Transformer Engine unasked." >&2
  exit 1
fi

declared=$(grep -ohP '^\w[\w*]* \Knvte_\w+(?=\()' "$folder"/include/transformer_engine/*.h | sort)
exported=$(nm --dynamic --defined-only --format=just-symbols "$library" | sort)
called=$(nm --dynamic --undefined-only --format=just-symbols "$tests" | grep '^nvte_' | sort)
diff --unified=0 --label declared --label exported <(echo "$declared") <(echo "$exported")
diff --unified=0 --label exported --label tested <(echo "$exported") <(echo "$called")
if readelf --dynamic "$library" | grep 'NEEDED.*libcu'; then
  echo "The library must load where there is no CUDA." >&2
  exit 1
fi

"$CXX" -std=c++17 -Wall -Wextra -pedantic -Werror "$source/bindings/nvte/example/mxfp8.cpp" \
  -I"$folder/include" -L"$folder" -ltransformer_engine -Wl,-rpath,"$folder" \
  "${link_options[@]}" -o "$work/example"
TILECAST_DEVICE=emulator "$work/example" | grep -x 'scale 7a, data 60 ea 54 77'
