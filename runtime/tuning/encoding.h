// The bits of the floating-point formats.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <span>

#include "codegen/formats/formats.h"

namespace tilecast::runtime {

/// Infinities and NaNs count as the numbers that their bits would be, so they match only each other
/// and their neighbours.
struct Encoding {
  /// Integers count as E8M0, alone or packed in words.
  explicit Encoding(tilecast_dtype dtype) {
    const bool is_integer = codegen::dtype_table[dtype].kind == TILECAST_KIND_INTEGER;
    const tilecast_dtype_info& row = codegen::dtype_table[is_integer ? TILECAST_DTYPE_E8M0 : dtype];
    bits = row.bits;
    exponent_bits = row.exponent_bits;
    mantissa_bits = row.mantissa_bits;
    if (row.kind != TILECAST_KIND_EXPONENT) sign = 1U << (exponent_bits + mantissa_bits);
  }

  int bits;
  int exponent_bits;
  int mantissa_bits;
  std::uint32_t sign = 0;  ///< Its bit.

  [[nodiscard]] std::uint32_t code(std::span<const char> bytes, std::size_t index) const {
    if (bits == 4) return static_cast<std::uint8_t>(bytes[index / 2]) >> (index % 2 * 4) & 15U;
    std::uint32_t value = 0;
    std::memcpy(&value, &bytes[index * (bits / 8)], bits / 8);
    return value;
  }

  /// In units of the least subnormal.
  [[nodiscard]] double value(std::uint32_t code) const {
    const std::uint32_t one = 1U << mantissa_bits;
    const auto exponent = static_cast<int>((code & ~sign) >> mantissa_bits);
    const double size = exponent == 0 ? code % one : std::ldexp(one + code % one, exponent - 1);
    return (code & sign) != 0 ? -size : size;
  }
};

}  // namespace tilecast::runtime
