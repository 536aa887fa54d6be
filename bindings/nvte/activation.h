// Activations as tile programs, where the native quantizer lacks the curve or the tensors are
// grouped.
#pragma once

#include "bindings/nvte/fusion.h"
#include "bindings/nvte/program.h"

namespace tilecast::nvte {

/// Adds the blanks for ${curve}, which makes an activation's value and gradients.
void add_curve(Blanks& blanks, const Fusion& fusion);

struct Activation {
  Fusion fusion;
  Matrix input;  ///< Both halves, if it is gated.
  Matrix gradient = {};
  Matrix scales = {};  ///< One for each row.
  Matrix noop = {};
  Members members = {};

  /// That of the result.
  [[nodiscard]] Extents size() const;

  /// `output` is per-tensor or MXFP8, whose blocks may be `square`.
  void quantize(const Description& output, bool square, cudaStream_t stream) const;
  /// Writes a row of column sums for each member that has rows, back to back.
  void sum(const Matrix& sums, cudaStream_t stream) const;
};

}  // namespace tilecast::nvte
