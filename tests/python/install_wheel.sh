#!/usr/bin/env bash
# Usage: install_wheel.sh PYTHON SOURCE SITE. Builds the wheel, checks it, and installs it in SITE.
set -euo pipefail
python=$1 source=$2 site=$3
fail() {
  echo "$*" >&2
  exit 1
}

rm -rf "$site"
"$python" -m pip wheel --no-build-isolation --no-deps --wheel-dir "$site/wheel" "$source"
wheel=$(echo "$site"/wheel/tilecast-*.whl)
bytes=$(stat --format=%s "$wheel")
((bytes < 6000000)) || fail "the wheel has $bytes bytes, but must stay under 6 MB"
"$python" -m pip install --no-index --target "$site" "$wheel"
# With no toolkit, NVRTC is in NVIDIA's wheel, which a user's package lies beside.
ln -s "$("$python" -c 'import nvidia; print(nvidia.__path__[0])')" "$site/nvidia"

cd "$site/wheel"
export PYTHONPATH=$site
[[ -f $site/tilecast/py.typed ]] || fail "the package is not marked as typed"
[[ -f $(echo "$site"/tilecast-*.dist-info)/licenses/third-party/nanobind.txt ]] ||
  fail "the wheel lacks its notices"
"$site/bin/tilecast" emit quantize width=256 --stage ptx | grep '^\.target' ||
  fail "the command did not compile a kernel"
needed=$(ldd "$site"/tilecast/{*.so,lib/*,bin/*})
if grep -E -i 'not found|/build-wheel/|^\s+lib(llvm|mlir|cuda|nvrtc|torch)' <<<"$needed"; then
  fail "the wheel needs the libraries above, which it does not bring"
fi
