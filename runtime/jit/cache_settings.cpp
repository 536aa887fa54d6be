// What the environment says about the disk cache.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <string_view>

#include "runtime/jit/disk_cache.h"
#include "runtime/support/environment.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t default_limit = 1'000'000'000;

std::optional<double> bytes_in(std::string_view unit) {
  unit.remove_prefix(std::min(unit.find_first_not_of(' '), unit.size()));
  if (unit.ends_with('b')) unit.remove_suffix(1);
  if (unit.empty()) return 1;
  const std::size_t step = std::string_view("kmgt").find(unit.front());
  const bool binary = unit.substr(1) == "i";
  if (step == std::string_view::npos || (unit.size() > 1 && !binary)) return std::nullopt;
  return std::pow(binary ? 1024 : 1000, step + 1);
}

std::int64_t read_limit() {
  const std::string text = environment_keyword("TILECAST_CACHE_LIMIT");
  if (text.empty()) return default_limit;
  if (text == "none") return no_cache_limit;
  double count = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  const std::optional<double> unit = bytes_in(rest);
  if (error != std::errc() || !unit || !std::isfinite(count) || count < 0) {
    refuse("TILECAST_CACHE_LIMIT is '{}', but must be a size, such as 500MB or 1.5GiB, or 'none'",
           text);
  }
  const double bytes = count * *unit;
  return bytes < 0x1p63 ? std::llround(bytes) : no_cache_limit;
}

}  // namespace

const std::optional<fs::path>& cache_directory() {
  static const auto* const path =
      new std::optional(user_path("TILECAST_CACHE_DIR", "XDG_CACHE_HOME", ".cache", "tilecast"));
  return *path;
}

std::int64_t cache_limit() {
  static const std::int64_t limit = read_limit();
  return limit;
}

}  // namespace tilecast::runtime
