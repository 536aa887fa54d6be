# Part of tools/run: the checks that need a build of their own.

# Prints what blind changes seldom hit: the words that the parsers know, alone and as fields.
fuzz_dictionary() {
  (cd "$root" && grep -ohE '"[A-Za-z0-9_-]{2,}"' codegen/spec/spec_text.cpp runtime/manifest/* \
    runtime/tuning/format.cpp tools/cli/checkpoint/safetensors.cpp) |
    sort -u | sed -E 'p; s/"(.*)"/" \1=yes "/'
}

# Runs libFuzzer on the named parsers, or on all, each for TILECAST_FUZZ_SECONDS.
fuzz() {
  local seeds=$root/tests/fuzz/seeds build=$root/build-fuzz names=("$@") name
  local all=("$seeds"/*)
  (($# > 0)) || names=("${all[@]##*/}")
  for name in "${names[@]}"; do
    [[ " ${all[*]##*/} " == *" $name "* ]] || die "fuzz takes any of: ${all[*]##*/}"
  done
  cmake_options+=(-DTILECAST_FUZZ=ON)
  install_packages "clang-$llvm_version" "libclang-rt-$llvm_version-dev"
  for name in "${names[@]}"; do
    CXX=clang++-$llvm_version prepare "fuzz-$name"
    mkdir -p "$build/corpus/$name"
    fuzz_dictionary >"$build/dictionary"
    "$build/bin/fuzz-$name" "-max_total_time=${TILECAST_FUZZ_SECONDS:-600}" -max_len=8192 \
      -len_control=20 -timeout=60 "-dict=$build/dictionary" -print_final_stats=1 -print_funcs=0 \
      "-artifact_prefix=$build/$name-" \
      "$build/corpus/$name" "$seeds/$name"
  done
}

# Takes address or thread, and then arguments for ctest.
sanitize() {
  [[ ${1:-} == address || ${1:-} == thread ]] || die "sanitize needs 'address' or 'thread'"
  local build=$root/build-$1
  cmake_options+=("-DTILECAST_SANITIZE=$1")
  prepare all
  # The NVIDIA driver maps memory into what AddressSanitizer would keep as a gap.
  export ASAN_OPTIONS=protect_shadow_gap=0:allocator_may_return_null=1:${ASAN_OPTIONS:-}
  local suppressions="suppressions='$root/tests/thread_suppressions.txt'"
  export TSAN_OPTIONS=$suppressions:halt_on_error=1:allocator_may_return_null=1:${TSAN_OPTIONS:-}
  export UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS:-}
  run_tests "${@:2}"
}
