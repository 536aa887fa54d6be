// The bits of the floating-point formats.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <span>

#include "tilecast/tensor.h"

namespace tilecast::runtime {

/// Infinities and NaNs count as the numbers that their bits would be, so they match only each other
/// and their neighbours.
struct Encoding {
  int bits;
  int mantissa_bits;
  bool has_sign = true;

  [[nodiscard]] std::uint32_t code(std::span<const char> bytes, std::size_t index) const {
    if (bits == 4) return static_cast<std::uint8_t>(bytes[index / 2]) >> (index % 2 * 4) & 15U;
    std::uint32_t value = 0;
    std::memcpy(&value, &bytes[index * (bits / 8)], bits / 8);
    return value;
  }

  /// In units of the least subnormal.
  [[nodiscard]] double value(std::uint32_t code) const {
    const std::uint32_t sign = has_sign ? 1U << (bits - 1) : 0;
    const std::uint32_t one = 1U << mantissa_bits;
    const auto exponent = static_cast<int>((code & ~sign) >> mantissa_bits);
    const double size = exponent == 0 ? code % one : std::ldexp(one + code % one, exponent - 1);
    return (code & sign) != 0 ? -size : size;
  }
};

inline Encoding encoding_of(tilecast_dtype dtype) {
  switch (dtype) {
    case TILECAST_DTYPE_FP32:
      return {32, 23};
    case TILECAST_DTYPE_FP16:
      return {16, 10};
    case TILECAST_DTYPE_BF16:
      return {16, 7};
    case TILECAST_DTYPE_E4M3:
      return {8, 3};
    case TILECAST_DTYPE_E5M2:
      return {8, 2};
    case TILECAST_DTYPE_E2M1:
      return {4, 1};
    default:
      return {8, 0, false};  // E8M0, alone or packed in words.
  }
}

}  // namespace tilecast::runtime
