# Part of tools/run: the distribution's packages.

llvm_version=22

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    die "installing needs root, and there is no sudo. Run this once as root, or install the above."
  fi
}

apt_get() {
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300 "$@" </dev/null
}

update_package_lists() {
  # One broken third-party source fails the update; the install says so if it matters.
  apt_get update || say "some package lists could not be updated; going on with the rest"
}

# Takes PACKAGE, or PACKAGE:PROGRAM where that program will do wherever it came from.
is_installed() {
  if [[ $1 == *:* ]]; then
    command -v "${1#*:}" >/dev/null
  else
    [[ $(dpkg-query --show --showformat='<${db:Status-Status}>' "$1" 2>&1) == *"<installed>"* ]]
  fi
}

is_available() { [[ $(LC_ALL=C apt-cache policy "$1") =~ Candidate:\ [0-9] ]]; }

write_system_file() {
  as_root install -D -m 644 /dev/null "$1"
  as_root tee "$1" >/dev/null
}

add_llvm_repository() {
  local codename
  # shellcheck source=/dev/null
  codename=$(source /etc/os-release && echo "${UBUNTU_CODENAME:-${VERSION_CODENAME:-}}")
  local url=https://apt.llvm.org/$codename suite=llvm-toolchain-$codename-$llvm_version
  local keyring=/etc/apt/keyrings/apt.llvm.org.asc
  local list=/etc/apt/sources.list.d/llvm-$llvm_version.list
  say "this distribution lacks LLVM $llvm_version; adding LLVM's own repository as $list"
  install_packages ca-certificates curl:curl

  # Fetch first: a source that does not exist would break every later apt-get update.
  local key
  curl -fsSL -o /dev/null "$url/dists/$suite/Release" ||
    die "cannot reach $url/dists/$suite; no source was added. See docs/install.md."
  key=$(curl -fsSL https://apt.llvm.org/llvm-snapshot.gpg.key) ||
    die "cannot fetch the key of apt.llvm.org; no source was added"
  write_system_file "$keyring" <<<"$key"
  write_system_file "$list" <<<"deb [signed-by=$keyring] $url/ $suite main"
  if ! apt_get update -o "Dir::Etc::SourceList=$list" -o Dir::Etc::SourceParts=- \
    -o APT::Get::List-Cleanup=0 -o APT::Update::Error-Mode=any; then
    as_root rm -f "$list" "$keyring"
    die "apt cannot use $url, so it was removed again. See docs/install.md."
  fi
}

# Installs those of its arguments that are missing. On other systems CMake names what is missing.
install_packages() {
  command -v apt-get >/dev/null || return 0
  local package missing=()
  for package; do
    is_installed "$package" || missing+=("${package%%:*}")
  done
  ((${#missing[@]} > 0)) || return 0

  say "installing with apt: ${missing[*]}"
  update_package_lists
  for package in "${missing[@]}"; do
    if [[ $package == *-$llvm_version* ]] && ! is_available "$package"; then
      add_llvm_repository
      break
    fi
  done
  apt_get install --yes --no-install-recommends "${missing[@]}"
}

install_build_packages() {
  install_packages g++:g++ cmake:cmake ninja-build:ninja ccache:ccache python3-jinja2 \
    "libmlir-$llvm_version-dev" "mlir-$llvm_version-tools" \
    "llvm-$llvm_version-dev" "llvm-$llvm_version-tools" libzstd-dev zlib1g-dev \
    libboost-context-dev libcli11-dev libfmt-dev libxxhash-dev nlohmann-json3-dev \
    libgmock-dev libgtest-dev
}

# Installs the given requirements in a virtual environment of our own, $deps/venv.
pip_install() {
  if [[ ! -x $deps/venv/bin/pip ]]; then
    install_packages python3-venv ca-certificates
    python3 -m venv --clear "$deps/venv"
  fi
  "$deps/venv/bin/python" -m pip install --disable-pip-version-check --only-binary :all: "$@"
}
