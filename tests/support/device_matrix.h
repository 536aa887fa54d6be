// A matrix in device memory, set up so that an access outside its elements shows.
#pragma once

#include <cstdint>
#include <vector>

#include "tests/support/compare.h"
#include "tests/support/device.h"

namespace tilecast::test {

/// Where a matrix lies in its memory, in elements; for E2M1 in pairs of them.
struct Placement {
  /// From a 256-byte boundary to the first element.
  int64_t offset = 0;
  /// Between the end of one row and the start of the next.
  int64_t gap = 0;
};

class DeviceMatrix {
 public:
  /// Huge values and NaNs fill the gaps, so that reading one changes a result. The memory ends with
  /// the last element, so that sanitizers see a read past it.
  static DeviceMatrix input(const Matrix& values, Placement placement = {});

  /// All 0xFF, with guard bytes on both sides.
  static DeviceMatrix output(tilecast_dtype dtype, int64_t rows, int64_t width,
                             Placement placement = {});

  /// The same, but the elements start as `values`.
  static DeviceMatrix output(const Matrix& values, Placement placement = {});

  /// Of rank 2. The data is null if there are no elements.
  Buffer buffer() const;

  /// The same under another shape with as many rows.
  Buffer buffer(const std::vector<int64_t>& shape) const;

  /// Waits for the default stream.
  Matrix read() const;

  /// The elements equal `expected` (see same_codes()), and every other byte is as it was.
  testing::AssertionResult holds(const Matrix& expected, const Matrix* source = nullptr) const;

  /// Every byte is as it was.
  testing::AssertionResult untouched() const;

 private:
  DeviceMatrix(tilecast_dtype dtype, int64_t rows, int64_t width, Placement placement,
               size_t guard_bytes);

  size_t row_start(int64_t row) const;
  size_t row_bytes() const;
  std::vector<uint8_t> download() const;
  void upload();
  void put_elements(const Matrix& values, std::vector<uint8_t>& image) const;
  Matrix take_elements(const std::vector<uint8_t>& image) const;
  testing::AssertionResult same_bytes(const std::vector<uint8_t>& actual,
                                      const std::vector<uint8_t>& expected) const;

  tilecast_dtype dtype_;
  int64_t rows_;
  int64_t width_;
  Placement placement_;
  size_t guard_bytes_;
  /// What the whole of memory_ held at the start.
  std::vector<uint8_t> initial_;
  Memory memory_;
};

}  // namespace tilecast::test
