// Whole numbers of units.
#pragma once

#include <cstdint>

namespace tilecast::codegen {

/// Does not overflow, however large `value` is.
constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t unit) {
  return value / unit + (value % unit != 0 ? 1 : 0);
}

}  // namespace tilecast::codegen
