# Part of tools/run: NVRTC and the CUDA headers, for a machine with no toolkit.

cuda_wheels() {
  local driver
  driver=$(cat /sys/module/nvidia/version 2>/dev/null) || driver=
  # Drivers before 580 cannot load what NVRTC 13 compiles.
  if [[ -n $driver ]] && ((${driver%%.*} < 580)); then
    echo nvidia-cuda-nvrtc-cu12==12.9.86
  else
    echo nvidia-cuda-nvrtc==13.0.88
  fi
  echo nvidia-cuda-runtime==13.0.96 # For cuda.h.
  echo nvidia-nvtx==13.0.85
}

# Lays the wheels out as a toolkit in $deps/cuda, which appears only once it is whole.
fetch_cuda() {
  local wheels staging=$deps/cuda.partial
  mapfile -t wheels < <(cuda_wheels)
  say "found no CUDA toolkit; installing NVIDIA's wheels in $deps/cuda: ${wheels[*]}"
  rm -rf "$staging" "$deps/cuda"
  pip_install --no-deps --target "$staging/wheels" "${wheels[@]}"
  mkdir "$staging/include" "$staging/lib"
  cp -r "$staging"/wheels/nvidia/*/include/* "$staging/include"
  find "$staging/wheels" -name 'libnvrtc*.so*' ! -name '*.alt.*' -exec mv -t "$staging/lib" {} +
  rm -r "$staging/wheels"
  mv "$staging" "$deps/cuda"
}

provide_cuda() {
  cmake -P "$root/cmake/CudaHeaders.cmake" &>/dev/null || fetch_cuda
  if [[ -d $deps/cuda ]]; then
    # The runtime looks for NVRTC beside libtilecast.so.
    mkdir -p "$build/lib"
    ln -sf "$deps"/cuda/lib/* "$build/lib"
  fi
}
