# Part of tools/run: the wheels that could go to PyPI as they are.

# One is for 3.11, and one has the stable ABI. uv finds each Python on PATH, or downloads it.
build_wheels() {
  install_build_packages
  pip_install --quiet uv auditwheel patchelf
  local -x PATH=$deps/venv/bin:$PATH
  local python raw=$root/build-wheel/unaudited wheel
  rm -rf "$raw"
  for python in 3.11 3.12; do
    uv build --wheel --system-certs --python "$python" --out-dir "$raw" "$root"
  done
  for wheel in "$raw"/*.whl; do
    (($(stat --format=%s "$wheel") < 6000000)) || die "$wheel is over 6 MB"
    python -m auditwheel repair --plat "manylinux_2_34_$(uname -m)" --wheel-dir "$root/dist" "$wheel" ||
      die "this system's libraries are too new for manylinux_2_34; build on Debian 12"
  done
  say "the wheels are in $root/dist"
}
