// A dense row-major matrix on the host, which holds each element's exact bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tests/reference/formats.h"

namespace tilecast::reference {

struct Matrix {
  tilecast_dtype dtype = TILECAST_DTYPE_FP32;
  int64_t rows = 0;
  int64_t width = 0;
  std::vector<uint32_t> codes;

  static Matrix zeros(tilecast_dtype dtype, int64_t rows, int64_t width);
  /// One FP32 element.
  static Matrix scalar(float value);
  static Matrix from_bytes(tilecast_dtype dtype, int64_t rows, int64_t width,
                           std::span<const uint8_t> bytes);

  uint32_t& code(int64_t row, int64_t column) { return codes[row * width + column]; }
  uint32_t code(int64_t row, int64_t column) const { return codes[row * width + column]; }
  float value(int64_t row, int64_t column) const { return decode(dtype, code(row, column)); }
  /// Rounds `value` to the dtype.
  void set(int64_t row, int64_t column, float value) { code(row, column) = encode(dtype, value); }

  /// Each row starts a byte, which matters only to an odd width of E2M1.
  std::vector<uint8_t> bytes() const;
  Matrix rounded_to(tilecast_dtype other) const;
  Matrix transposed() const;
};

constexpr int64_t divide_up(int64_t a, int64_t b) { return a / b + (a % b == 0 ? 0 : 1); }
constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

}  // namespace tilecast::reference
