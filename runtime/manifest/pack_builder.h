// From manifests, or other packs, to the bytes of a pack.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/pack/pack.h"

namespace tilecast::runtime {

/// tilecast/pack.h explains each part.
struct PackRequest {
  std::vector<std::filesystem::path> sources;
  std::vector<std::string> targets;
  /// Nothing stands for the user's stored choices.
  std::vector<std::optional<std::filesystem::path>> tuning;
  int threads = 0;
  /// Says whether to go on.
  std::function<bool(std::int64_t done, std::int64_t total)> progress;
};

std::string build_pack(const PackRequest& request);

/// Compiles nothing. Where two have a kernel or a tuning choice for the same job, the first wins.
std::string merge_packs(std::span<const Pack> packs);

}  // namespace tilecast::runtime
