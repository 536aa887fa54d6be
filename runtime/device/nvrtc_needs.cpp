// Which version of NVRTC a kernel needs.
#include <array>

#include "runtime/device/nvrtc.h"

namespace tilecast::runtime {
namespace {

/// A source has only the primitives that it uses, so their text shows what it needs.
struct Feature {
  std::string_view text;
  int sm;  ///< 0 for all.
  NvrtcNeed need;
};

constexpr std::array features{
    // A list's table is over the 4 KiB of parameters that a kernel could have before.
    Feature{"struct Table", 0, {12010, "lists"}},
    Feature{".e4m3x2", 89, {12010, "FP8 conversions"}},
    Feature{".e5m2x2", 89, {12010, "FP8 conversions"}},
    Feature{".row.col.f32.e4m3", 0, {12040, "FP8 mma instructions"}},
    Feature{".row.col.f32.e5m2", 0, {12040, "FP8 mma instructions"}},
};

/// 0 for a target that every NVRTC has, or that is newer than this table.
int first_version_with(codegen::Target target) {
  switch (target.sm) {
    case 100:
    case 101:
    case 120:
      return target.suffix == 'f' ? 12090 : 12080;
    case 103:
    case 121:
      return 12090;
    case 110:
      return 13000;
    default:
      return 0;
  }
}

}  // namespace

NvrtcNeed nvrtc_need(std::string_view source, codegen::Target target) {
  NvrtcNeed newest{first_version_with(target), "all kernels"};
  for (const auto& [text, sm, need] : features) {
    if (need.version > newest.version && (sm == 0 || sm == target.sm) &&
        source.find(text) != std::string_view::npos) {
      newest = need;
    }
  }
  return newest;
}

}  // namespace tilecast::runtime
