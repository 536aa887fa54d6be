// Unquantized values on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tilecast/tensor.h"

namespace tilecast::cli {

/// A dense matrix of one of the input types.
struct MatrixShape {
  tilecast_dtype dtype;
  int64_t rows;
  int64_t width;

  [[nodiscard]] size_t elements() const { return static_cast<size_t>(rows * width); }
  [[nodiscard]] size_t element_bytes() const { return tilecast_dtype_bits(dtype) / 8; }
  [[nodiscard]] size_t bytes() const { return elements() * element_bytes(); }
};

struct HostMatrix {
  explicit HostMatrix(const MatrixShape& extents) : shape(extents), bytes(extents.bytes()) {}

  MatrixShape shape;
  std::vector<std::byte> bytes;
};

/// Normally distributed, and the same in every run.
HostMatrix random_matrix(const MatrixShape& shape);

/// How far values are from what they were before a round trip through a format.
class RoundTripError {
 public:
  /// In worst(), the errors of smaller values are taken relative to `least_magnitude`.
  explicit RoundTripError(double least_magnitude) : least_magnitude_(least_magnitude) {}

  void add(const HostMatrix& original, std::span<const float> restored);

  /// The norm of the error over the norm of the values, counting the finite values.
  [[nodiscard]] double relative() const;
  /// The largest error over the magnitude of its value, for values of about unit size.
  [[nodiscard]] double worst() const;
  /// The original's NaNs and infinities.
  [[nodiscard]] int64_t non_finite() const { return non_finite_; }

 private:
  double least_magnitude_;
  double squared_error_ = 0;
  double squared_values_ = 0;
  double worst_ = 0;
  int64_t non_finite_ = 0;
};

}  // namespace tilecast::cli
