// The ranges of the number formats.
#pragma once

#include <limits>

#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

constexpr float largest_value(Format format) {
  switch (format) {
    case Format::fp32:
      return std::numeric_limits<float>::max();
    case Format::fp16:
      return 65504;
    case Format::bf16:
      return 0x1.FEp127F;
    case Format::e4m3:
      return 448;
    case Format::e5m2:
      return 57344;
    case Format::e8m0:
      return 0x1p127F;
    case Format::e2m1:
      return 6;
  }
  return 0;
}

/// The largest E2M1 value times the largest E4M3 one: an amax over this is the global scale.
inline constexpr float nvfp4_range = largest_value(Format::e2m1) * largest_value(Format::e4m3);

}  // namespace tilecast::codegen
