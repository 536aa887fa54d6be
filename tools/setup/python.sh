# Part of tools/run: the frameworks that the Python package is run, checked and tested with.

wants_python() { [[ ${TILECAST_TEST_PYTHON:-1} != 0 ]]; }

install_python_packages() {
  local requirements=$root/tests/python/requirements.txt installed=$deps/venv/requirements.txt
  cmp -s "$requirements" "$installed" && return
  install_packages python3 python3-dev
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    die "the Python package needs python3 3.11 or newer; TILECAST_TEST_PYTHON=0 leaves it out"
  say "installing PyTorch, JAX and pytest in $deps/venv (6 GB);" \
    "TILECAST_TEST_PYTHON=0 leaves them out"
  # uv takes a fraction of pip's time over wheels of this size.
  pip_install --quiet uv
  "$deps/venv/bin/uv" pip install --quiet --no-cache --system-certs --only-binary :all: \
    --python "$deps/venv/bin/python" --requirements "$requirements"
  cp "$requirements" "$installed"
}

# Only vLLM's Python, without what it requires, since the tests run its layers and no server.
install_vllm() {
  local release
  for release in 0.26.0 0.36.0; do
    [[ -d $deps/vllm/$release ]] && continue
    say "installing vLLM $release in $deps/vllm, for the plug-in's tests"
    "$deps/venv/bin/uv" pip install --quiet --no-cache --system-certs --only-binary :all: \
      --python "$deps/venv/bin/python" --no-deps --target "$deps/vllm/partial" "vllm==$release"
    find "$deps/vllm/partial" -name '*.so' -delete
    mv "$deps/vllm/partial" "$deps/vllm/$release"
  done
}

# Sets cmake_options, so that the build has the package and its tests.
provide_python() {
  if wants_python; then
    install_python_packages
    cmake_options=(-DTILECAST_BUILD_PYTHON=ON "-DPython_EXECUTABLE=$deps/venv/bin/python")
  else
    cmake_options=(-DTILECAST_BUILD_PYTHON=OFF)
  fi
} >&2
