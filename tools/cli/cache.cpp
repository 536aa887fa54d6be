#include "tilecast/cache.h"
#include "tilecast/tilecast.hpp"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

const char* directory() {
  const char* path = nullptr;
  check(tilecast_cache_get_directory(&path));
  return path;
}

int64_t attribute(tilecast_cache_attribute which) {
  int64_t value = 0;
  check(tilecast_cache_get_attribute(which, &value));
  return value;
}

}  // namespace

void run_cache_info() {
  const char* path = directory();
  const int64_t limit = attribute(TILECAST_CACHE_LIMIT_BYTES);
  print_line(fmt::format("Directory {}\nKernels   {}\nSize      {}\nLimit     {}", path,
                         attribute(TILECAST_CACHE_KERNELS),
                         byte_count(attribute(TILECAST_CACHE_BYTES)),
                         limit == INT64_MAX ? "none" : byte_count(limit)));
}

void run_cache_clear() {
  const int64_t kernels = attribute(TILECAST_CACHE_KERNELS);
  check(tilecast_cache_clear());
  print_line(
      fmt::format("Removed {} kernel{} from {}", kernels, kernels == 1 ? "" : "s", directory()));
}

}  // namespace tilecast::cli
