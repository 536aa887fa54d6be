// Stochastic rounding to E2M1, and the random bits that drive it.
#pragma once

#include <array>
#include <cstdint>

#include "tests/reference/scheme.h"

namespace tilecast::reference {

/// Philox4x32-10.
std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key);

/// The random bits of one direction of one matrix.
struct RandomBits {
  RandomState state;
  int64_t member = 0;
  bool columnwise = false;

  /// Blocks run along one axis and lie side by side across the other.
  uint16_t at(int64_t across, int64_t along) const;
};

/// The E2M1 code of one of `value`'s two neighbours.
uint32_t round_stochastically(float value, uint16_t bits);

}  // namespace tilecast::reference
