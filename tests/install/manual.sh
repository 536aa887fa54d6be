#!/usr/bin/env bash
# Runs the commands in the manual's console blocks, and looks for the output that those show.
set -euo pipefail
source=$1 build=$2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export TILECAST_CACHE_DIR=$work/cache TILECAST_TUNING_FILE=/dev/null PATH=$build/bin:$PATH
ln -s "$source/include" "$source/examples" .
ln -s "$build" build

block() { awk -v start="\`\`\`$1" '/^```/ { inside = $0 == start; next } inside' "$source/$2"; }
block c README.md >first.c
block cpp docs/c-api.md >gemm.cpp

# The README comes first, since the page on deployment runs its program.
for page in README.md docs/{install,kernels,c-api,deployment,performance,architecture}.md; do
  block console "$page" >session
  grep '^\$ ' session | cut -c3- | bash -e >printed
  if grep -v '^\$ ' session | grep -vxFf printed; then
    echo "$page shows the lines above, but its commands printed:"
    cat printed
    exit 1
  fi
done
