#!/usr/bin/env bash
# Builds and runs the README's C example with the README's commands, and compares what it prints.
set -euo pipefail
source=$1 build=$2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export TILECAST_CACHE_DIR=$work/cache TILECAST_TUNING_FILE=/dev/null
ln -s "$source/include" include
ln -s "$build" build

block() { awk -v start="\`\`\`$1" '/^```/ { inside = $0 == start; next } inside' "$source/README.md"; }
block c >first.c
block console | sed -n 's/^\$ //p' | bash -e >printed
block console | grep -v '^\$ ' | diff - printed
