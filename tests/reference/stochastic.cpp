#include "tests/reference/stochastic.h"

#include <cmath>

#include "tests/reference/formats.h"

namespace tilecast::reference {
namespace {

uint32_t low(uint64_t value) { return static_cast<uint32_t>(value); }
uint32_t high(uint64_t value) { return static_cast<uint32_t>(value >> 32); }

}  // namespace

std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key) {
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * counter[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * counter[2];
    counter = {high(second) ^ counter[1] ^ key[0], low(second), high(first) ^ counter[3] ^ key[1],
               low(first)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return counter;
}

uint16_t RandomBits::at(int64_t across, int64_t along) const {
  const uint64_t offset = state.offset + (static_cast<uint64_t>(member) << 48);
  const std::array words =
      philox({low(offset), high(offset), low(along / 8), low(across) | (columnwise ? 1U << 31 : 0)},
             {low(state.seed), high(state.seed)});
  return static_cast<uint16_t>(words[along % 8 / 2] >> (16 * (along % 2)));
}

uint32_t round_stochastically(float value, uint16_t bits) {
  if (std::isnan(value)) return encode(TILECAST_DTYPE_E2M1, value);
  const float magnitude = std::fmin(std::fabs(value), 6.0F);
  const float step = magnitude < 2 ? 0.5F : magnitude < 4 ? 1 : 2;
  const float uniform = (static_cast<float>(bits) + 0.5F) / 65536;
  const float rounded = std::floor(magnitude / step + uniform) * step;
  return encode(TILECAST_DTYPE_E2M1, std::copysign(rounded, value));
}

}  // namespace tilecast::reference
