// One quantization with fusions, which must equal the reference's quantization of the fused values.
#pragma once

#include "tests/fusions/fused_input.h"

namespace tilecast::test {

struct FusedJob : QuantizeOutput {
  /// The case's shape is the output's.
  FusedJob(const Case& c, const Fusion& f);

  tilecast_status run(tilecast_stream stream = nullptr) const;
  /// The unrounded FP32 values that the last call has quantized.
  Matrix fused_values() const;
  testing::AssertionResult matches_reference() const;
  testing::AssertionResult untouched() const;

  Fusion fusion;
  Operands operands;
  FusedInput fused;
};

}  // namespace tilecast::test
