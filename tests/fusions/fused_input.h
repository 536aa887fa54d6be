// The input side of a fused call: its operands on the device, and what it writes besides the
// output.
#pragma once

#include <map>

#include "tests/fusions/reference.h"
#include "tests/support/cases.h"

namespace tilecast::test {

/// Both signs, up to `reach`, with a quarter of them much smaller.
Matrix draw_matrix(tilecast_dtype dtype, int64_t rows, int64_t width, Random& random,
                   double reach = 6);

/// For a [rows, width] result.
Operands draw_operands(const Fusion& fusion, tilecast_dtype dtype, int64_t rows, int64_t width,
                       uint64_t seed);

/// Redraws the input and residual so that a norm's sums are exact in any order, and every kernel
/// finds the same statistics. Holds up to a width of 16,384.
void make_sums_exact(const Fusion& fusion, Operands& operands, uint64_t seed);

/// The library's FP32 result of the activation alone. It lays the elements out in rows of one
/// width, so that all shapes share a kernel.
Matrix library_activation(const Fusion& fusion, const Operands& operands);

class FusedInput {
 public:
  /// The matrices' placements differ, but only by multiples of `placement`.
  FusedInput(const Fusion& fusion, Operands operands, Placement placement = {});

  int64_t rows() const { return operands_.input.rows; }
  /// Of the result.
  int64_t width() const { return operands_.input.width / fusion_.input_width(1); }

  void configure(Config& config) const;

  const DeviceMatrix& matrix(tilecast_config_option option) const {
    return parts_.at(option).matrix;
  }
  Tensor& tensor(tilecast_config_option option) { return parts_.at(option).tensor; }

  /// Quantizes into a dense high-precision matrix.
  Matrix run(tilecast_dtype dtype = fp32) const;

  /// The exact FP32 result, given the statistics that a call has stored, and the library's
  /// activation.
  Matrix result() const;

  /// The sum, statistics and bias gradient go with `result`, and nothing else has changed.
  testing::AssertionResult wrote_side_outputs(const Matrix& result) const;
  testing::AssertionResult untouched() const;

  Tensor input = make_tensor();

 private:
  struct Part {
    DeviceMatrix matrix;
    Tensor tensor = make_tensor();
  };

  void add_matrix(tilecast_config_option option, DeviceMatrix matrix);
  void add_vector(tilecast_config_option option, DeviceMatrix matrix);
  const DeviceMatrix* sum_destination() const;

  Fusion fusion_;
  Operands operands_;
  DeviceMatrix input_;
  std::map<tilecast_config_option, Part> parts_;
};

}  // namespace tilecast::test
