#!/usr/bin/env bash
# The library exports exactly what the headers declare, and needs only the C and C++ runtimes.
set -euo pipefail
library=$1 headers=$2

declared=$(grep -ohP '^TILECAST_API [^(]*\b\Ktilecast_\w+(?=\()' "$headers"/*.h | sort)
exported=$(nm --dynamic --defined-only --format=just-symbols "$library" | sort)
diff --unified=0 --label declared --label exported <(echo "$declared") <(echo "$exported")

dynamic=$(readelf --dynamic "$library")
needed=$(grep -oP '\(NEEDED\).*\[\K[^]]+' <<<"$dynamic")
if grep -vE '^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|[at]san|ubsan))\.so' <<<"$needed"; then
  echo "The library needs the above, which a user's machine may lack." >&2
  exit 1
fi

# Static TLS is scarce, and a library that wants it can fail to load into Python.
if grep STATIC_TLS <<<"$dynamic"; then
  echo "The library holds code not compiled with -fPIC. In Debian's libboost_context.a that is" \
    "stack_traits, which protected_fixedsize_stack calls: map stacks with mmap instead." >&2
  exit 1
fi
