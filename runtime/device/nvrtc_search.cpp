// Finds NVRTC's file without loading it, which alone would take longer than a disk cache hit.
#include <cuda.h>
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <charconv>
#include <string>
#include <system_error>
#include <vector>

#include "runtime/device/cuda_driver.h"
#include "runtime/device/nvrtc.h"
#include "runtime/support/environment.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

constexpr int oldest_major = 12;
constexpr int newest_known_major = std::max(13, CUDA_VERSION / 1000);

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

/// The number that follows `prefix` in the file's name, or -1.
int number_after(const std::string& prefix, const fs::path& file) {
  const std::string name = file.filename();
  int number = -1;
  if (name.starts_with(prefix)) {
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
  }
  return number;
}

/// A toolkit has it in the library's real name, and a wheel in that of the builtins beside it.
int minor_version(const fs::path& library, int major) {
  std::error_code ignored;
  const fs::path file = fs::canonical(library, ignored);
  int minor = number_after(fmt::format("libnvrtc.so.{}.", major), file);
  if (minor >= 0) return minor;
  const std::string builtins = fmt::format("libnvrtc-builtins.so.{}.", major);
  for (const fs::path& entry : fs::directory_iterator(file.parent_path(), ignored)) {
    minor = std::max(minor, number_after(builtins, entry));
  }
  return minor;
}

std::optional<fs::path> ask_loader(const std::string& name, int flags) {
  void* handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL | flags);
  const link_map* map = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) {
    return std::nullopt;
  }
  return fs::absolute(map->l_name);
}

fs::path own_directory() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&find_nvrtc), &info);
  return fs::path(info.dli_fname).parent_path();
}

Paths library_directories() {
  Paths directories = environment_paths("LD_LIBRARY_PATH");
  directories.push_back(own_directory());
  for (const auto& root : {environment_path("CUDA_HOME"), environment_path("CUDA_PATH"),
                           std::optional<fs::path>("/usr/local/cuda")}) {
    if (root) directories.insert(directories.end(), {*root / "lib64", *root / "lib"});
  }
  if (const auto conda = environment_path("CONDA_PREFIX")) directories.push_back(*conda / "lib");
  directories.insert(directories.end(),
                     {"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64"});
  return directories;
}

Paths python_package_directories() {
  // If this library came in a wheel, NVIDIA's lie beside that wheel's folder.
  Paths sites{own_directory() / "..", own_directory() / "../.."};
  Paths prefixes;
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const auto prefix = environment_path(variable)) prefixes.push_back(*prefix);
  }
  if (const auto home = environment_path("HOME")) prefixes.push_back(*home / ".local");
  prefixes.insert(prefixes.end(), {"/usr/local", "/usr"});
  for (const fs::path& prefix : prefixes) {
    std::error_code ignored;
    for (const fs::path& entry : fs::directory_iterator(prefix / "lib", ignored)) {
      if (!entry.filename().string().starts_with("python3")) continue;
      sites.insert(sites.end(), {entry / "site-packages", entry / "dist-packages"});
    }
  }
  return sites;
}

Paths wheel_directories(int major) {
  const std::string folder = major == 12 ? "cuda_nvrtc" : fmt::format("cu{}", major);
  Paths directories = python_package_directories();
  for (fs::path& directory : directories) directory = directory / "nvidia" / folder / "lib";
  return directories;
}

std::optional<fs::path> find_major(int major) {
  const std::string name = fmt::format("libnvrtc.so.{}", major);
  Paths copies;
  if (auto loaded = ask_loader(name, RTLD_NOLOAD)) copies.push_back(*loaded);
  for (const Paths& directories : {library_directories(), wheel_directories(major)}) {
    for (const fs::path& directory : directories) {
      if (is_file(directory / name)) copies.push_back(fs::absolute(directory / name));
    }
  }
  // Only loading it tells what else the loader knows, through ldconfig or a run path.
  if (copies.empty()) return ask_loader(name, 0);
  // A driver loads the cubins of every minor version. Of equals, this takes the first.
  return *std::ranges::max_element(
      copies, {}, [&](const fs::path& copy) { return minor_version(copy, major); });
}

}  // namespace

std::optional<fs::path> find_nvrtc() {
  if (const auto chosen = environment_path("TILECAST_NVRTC")) {
    if (is_file(*chosen)) return fs::absolute(*chosen);
    fail(TILECAST_ERROR_UNAVAILABLE,
         "TILECAST_NVRTC is '{}', but must be the path of NVRTC's file, such as "
         "/usr/local/cuda/lib64/libnvrtc.so.13",
         chosen->string());
  }
  const int driver_major = installed_driver_version() / 1000;
  const int best = driver_major >= oldest_major ? driver_major : newest_known_major;
  for (int major = best; major >= oldest_major; --major) {
    if (auto path = find_major(major)) return path;
  }
  // Too new for the driver, but it can still emit code, and the error can name it.
  for (int major = best + 1; major <= newest_known_major; ++major) {
    if (auto path = find_major(major)) return path;
  }
  return std::nullopt;
}

}  // namespace tilecast::runtime
