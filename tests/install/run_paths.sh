#!/usr/bin/env bash
# No library or program that the build makes has the loader search the current folder, as an empty
# or relative entry of its run path would.
set -euo pipefail
build=$1

checked=0 status=0
while IFS= read -r -d '' file; do
  path=$(readelf --dynamic "$file" 2>/dev/null | grep -oP '\(R(UN)?PATH\).*\[\K.*\]') || continue
  checked=$((checked + 1))
  if tr : '\n' <<<"${path%]}" | grep -qvE '^(/|[$]ORIGIN(/|$))'; then
    echo "$file has the run path [$path" >&2
    status=1
  fi
done < <(find "$build" -name CMakeFiles -prune -o -type f \( -name '*.so*' -o -executable \) -print0)

if ((checked == 0)); then
  echo "Nothing in $build has a run path, though the command needs one." >&2
  exit 1
fi
exit "$status"
