# Part of tools/run: every static check, on all code.

install_linters() {
  install_packages "clang-format-$llvm_version" "clang-tidy-$llvm_version" git:git \
    shellcheck:shellcheck
  if [[ ! -x $deps/venv/bin/ruff || ! -x $deps/venv/bin/mypy ]]; then
    say "installing ruff and mypy in $deps/venv"
    # mypy reads Jinja2's own annotations.
    pip_install --quiet ruff==0.17.8 mypy==2.5.0 jinja2
  fi
}

# Runs a command on the files, tracked or new, that match the patterns before `--`.
check_files() {
  local patterns=() files=() file
  while [[ $1 != -- ]]; do
    patterns+=("$1")
    shift
  done
  shift
  while IFS= read -r -d '' file; do
    if [[ -f $file ]]; then files+=("$file"); fi
  done < <(git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}")
  say "${1##*/}: ${#files[@]} files"
  ((${#files[@]} == 0)) || "$@" "${files[@]}"
}

# Checks each file through the unit of the unity build that includes it, or else alone.
clang_tidy() {
  local units file
  mapfile -t units < <(grep -oP '"file": "\K.*/Unity/[^"]*' "$build/compile_commands.json")
  for file; do
    grep -lZxF "#include \"$root/$file\"" /dev/null "${units[@]}" || printf '%s\0' "$file"
  done | sort -zu | xargs -0 -n 1 -P "$jobs" "clang-tidy-$llvm_version" --quiet -p "$build"
}

# Runs all the checks even if one fails, so that one run shows everything.
lint() {
  install_linters
  cd "$root" || exit
  git rev-parse --git-dir >/dev/null || die "lint needs a git checkout, to list the files"
  local failed=() left_out=() bin=$deps/venv/bin
  check_files '*.c' '*.cpp' '*.h' '*.hpp' -- "clang-format-$llvm_version" --dry-run --Werror ||
    failed+=(clang-format)
  check_files '*.c' '*.cpp' '*.h' '*.hpp' -- "$bin/python" tools/setup/check_includes.py ||
    failed+=(includes)
  # The parts of tools/run are checked through it, where their variables are defined.
  check_files tools/run .ci/run '*.sh' ':!tools/setup' -- shellcheck --check-sourced -x ||
    failed+=(shellcheck)
  check_files '*.py' '*.pyi' -- "$bin/ruff" check --no-cache || failed+=("ruff check")
  check_files '*.py' '*.pyi' -- "$bin/ruff" format --no-cache --diff || failed+=("ruff format")
  # These cannot be checked without the frameworks and nanobind.
  wants_python || left_out=(':!bindings/python' ':!tools/bench')
  check_files '*.py' '*.pyi' ':!tests' "${left_out[@]}" -- "$bin/mypy" --cache-dir "$deps/mypy" ||
    failed+=(mypy)
  check_files '*.c' '*.cpp' "${left_out[@]}" -- clang_tidy || failed+=(clang-tidy)
  "$bin/python" tools/setup/compile_alone.py "$build" "$jobs" || failed+=("compiling alone")
  ((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
  say "lint passed"
}
