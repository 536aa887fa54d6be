// The device memory and the handles that quantizing one matrix takes.
#pragma once

#include <vector>

#include "tilecast/tilecast.hpp"
#include "tools/cli/device.h"
#include "tools/cli/formats.h"
#include "tools/cli/host_matrix.h"

namespace tilecast::cli {

/// Nothing here but quantize() takes a stream: the rest works on the default one, and waits.
class Operands {
 public:
  /// The outputs start as 0xFF, so that a byte left unwritten does not pass for a result.
  Operands(Device device, const Format& format, const MatrixShape& shape);

  void load(const HostMatrix& matrix);
  void load(const Operands& other);

  [[nodiscard]] float compute_amax();
  /// Makes quantize() scale for a larger tensor, of which the values are a part.
  void use_tensor_amax(float amax);

  void quantize(tilecast_stream stream = nullptr) const {
    tilecast::quantize(input_, output_, config_, stream);
  }

  /// Dequantizes the outputs, and adds their distance from `original` to `error`.
  void measure_error(const HostMatrix& original, RoundTripError& error) const;
  /// Throws unless each output is as near to `original`, a random matrix, as rounding allows.
  /// Returns the relative error.
  double verify(const HostMatrix& original) const;

  [[nodiscard]] const Memory& codes() const { return codes_; }
  [[nodiscard]] const Memory& scales() const { return scales_; }
  /// Empty unless the format has them.
  [[nodiscard]] const Memory& zero_points() const { return zero_points_; }

 private:
  Memory attach(tilecast_slot slot, tilecast_dtype dtype = TILECAST_DTYPE_FP32);
  void wait() const;

  Device device_;
  Format format_;
  MatrixShape shape_;
  Memory values_, codes_, scales_, zero_points_, amax_, scale_;
  Tensor input_, output_;
  Config config_;
};

}  // namespace tilecast::cli
