#include "tests/reference/formats.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <stdexcept>

namespace tilecast::reference {
namespace {

/// A sign-and-magnitude format narrower than FP32.
struct Format {
  int mantissa_bits;
  int bias;
  uint32_t sign_bit;
  uint32_t largest_code;
  /// Whether the code after the largest is infinity. All others above the largest are NaN.
  bool has_infinity;
  bool saturates;
};

Format format_of(tilecast_dtype dtype) {
  switch (dtype) {
    case TILECAST_DTYPE_FP16:
      return {10, 15, 0x8000, 0x7BFF, true, false};
    case TILECAST_DTYPE_BF16:
      return {7, 127, 0x8000, 0x7F7F, true, false};
    case TILECAST_DTYPE_E4M3:
      return {3, 7, 0x80, 0x7E, false, true};
    case TILECAST_DTYPE_E5M2:
      return {2, 15, 0x80, 0x7B, true, true};
    case TILECAST_DTYPE_E2M1:
      return {1, 1, 0x8, 0x7, false, true};
    case TILECAST_DTYPE_E2M3:
      return {3, 1, 0x20, 0x1F, false, true};
    default:
      throw std::invalid_argument("the reference has no arithmetic for this dtype");
  }
}

// Stand-ins for ldexp() and ilogb(), which would take most of the time of a large test.
double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

int exponent_of(double magnitude) {
  return static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> 52) - 1023;
}

float decode_magnitude(const Format& format, uint32_t code) {
  if (code > format.largest_code) {
    return format.has_infinity && code == format.largest_code + 1 ? infinity : not_a_number;
  }
  const uint32_t implicit_one = 1U << format.mantissa_bits;
  const int field = static_cast<int>(code / implicit_one);
  const uint32_t steps = code % implicit_one + (field == 0 ? 0 : implicit_one);
  const double step = power_of_two(std::max(field, 1) - format.bias - format.mantissa_bits);
  return static_cast<float>(steps * step);
}

uint32_t encode_magnitude(const Format& format, double magnitude) {
  const uint32_t overflow = format.largest_code + (format.saturates ? 0 : 1);
  if (std::isinf(magnitude)) return overflow;
  const int field = std::max(exponent_of(magnitude) + format.bias, 1);
  const double step = power_of_two(field - format.bias - format.mantissa_bits);
  const auto steps = static_cast<uint32_t>(std::rint(magnitude / step));
  // The implicit one among the steps adds the missing 1 to the field, as does a carry.
  return std::min((static_cast<uint32_t>(field - 1) << format.mantissa_bits) + steps, overflow);
}

}  // namespace

bool is_paired(tilecast_dtype dtype) {
  return dtype == TILECAST_DTYPE_E2M1 || dtype == TILECAST_DTYPE_INT4 ||
         dtype == TILECAST_DTYPE_UINT4;
}

int element_bytes(tilecast_dtype dtype) {
  switch (dtype) {
    case TILECAST_DTYPE_FP32:
    case TILECAST_DTYPE_INT32:
      return 4;
    case TILECAST_DTYPE_FP16:
    case TILECAST_DTYPE_BF16:
    case TILECAST_DTYPE_INT16:
      return 2;
    case TILECAST_DTYPE_UINT8:
    case TILECAST_DTYPE_E4M3:
    case TILECAST_DTYPE_E5M2:
    case TILECAST_DTYPE_E8M0:
    case TILECAST_DTYPE_E2M1:
    case TILECAST_DTYPE_E2M3:
    case TILECAST_DTYPE_INT4:
    case TILECAST_DTYPE_UINT4:
      return 1;
    default:
      throw std::invalid_argument("the reference cannot store this dtype");
  }
}

int64_t bytes_of(tilecast_dtype dtype, int64_t count) {
  return is_paired(dtype) ? (count + 1) / 2 : count * element_bytes(dtype);
}

bool is_integer(tilecast_dtype dtype) { return dtype <= TILECAST_DTYPE_INT64; }

bool is_wide(tilecast_dtype dtype) {
  return dtype == TILECAST_DTYPE_FP32 || dtype == TILECAST_DTYPE_FP16 ||
         dtype == TILECAST_DTYPE_BF16;
}

bool is_fp8(tilecast_dtype dtype) {
  return dtype == TILECAST_DTYPE_E4M3 || dtype == TILECAST_DTYPE_E5M2;
}

float largest(tilecast_dtype dtype) {
  if (dtype == TILECAST_DTYPE_FP32) return std::numeric_limits<float>::max();
  if (dtype == TILECAST_DTYPE_INT4) return 7;
  if (dtype == TILECAST_DTYPE_UINT4) return 15;
  return decode(dtype, format_of(dtype).largest_code);
}

float decode(tilecast_dtype dtype, uint32_t code) {
  if (dtype == TILECAST_DTYPE_FP32) return std::bit_cast<float>(code);
  if (dtype == TILECAST_DTYPE_INT4) return static_cast<float>(code ^ 8) - 8;
  if (dtype == TILECAST_DTYPE_UINT4) return static_cast<float>(code);
  if (dtype == TILECAST_DTYPE_E8M0) {
    return code == 0xFF ? not_a_number
                        : static_cast<float>(power_of_two(static_cast<int>(code) - 127));
  }
  const Format format = format_of(dtype);
  const float magnitude = decode_magnitude(format, code & (format.sign_bit - 1));
  return (code & format.sign_bit) != 0 ? -magnitude : magnitude;
}

uint32_t encode(tilecast_dtype dtype, float value) {
  if (dtype == TILECAST_DTYPE_FP32) return std::bit_cast<uint32_t>(value);
  if (dtype == TILECAST_DTYPE_INT4 || dtype == TILECAST_DTYPE_UINT4) {
    if (std::isnan(value)) return 0;
    return std::lrint(std::clamp(value, largest(dtype) - 15, largest(dtype))) & 15;
  }
  const Format format = format_of(dtype);
  if (std::isnan(value)) return format.sign_bit - 1;
  return encode_magnitude(format, std::fabs(value)) | (std::signbit(value) ? format.sign_bit : 0);
}

}  // namespace tilecast::reference
