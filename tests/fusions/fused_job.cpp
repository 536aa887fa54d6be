#include "tests/fusions/fused_job.h"

namespace tilecast::test {
namespace {

Operands operands_of(const Case& c, const Fusion& fusion) {
  Operands operands = draw_operands(fusion, c.wide_dtype, c.rows(), c.width(), c.seed);
  // Kernels sum in their own orders, and only the one that stores its statistics can be followed.
  if (fusion.norm != TILECAST_NORM_NONE && (!fusion.statistics || c.scheme.scales_currently())) {
    make_sums_exact(fusion, operands, c.seed);
  }
  return operands;
}

}  // namespace

FusedJob::FusedJob(const Case& c, const Fusion& f)
    : QuantizeOutput(c),
      fusion(f),
      operands(operands_of(c, f)),
      fused(f, operands, c.wide_placement) {
  fused.configure(config);
}

tilecast_status FusedJob::run(tilecast_stream stream) const {
  return tilecast_quantize(fused.input.handle(), output.handle(), config.handle(), stream);
}

Matrix FusedJob::fused_values() const {
  if (fusion.norm == TILECAST_NORM_NONE || fusion.statistics) return fused.result();
  return FusedInput(fusion, operands).run();
}

testing::AssertionResult FusedJob::matches_reference() const {
  const Matrix values = fused_values();
  if (auto result = fused.wrote_side_outputs(values); !result) {
    return result << "\n  in " << description << fusion;
  }
  return holds(expected_for(values), &values) << "\n  with" << fusion;
}

testing::AssertionResult FusedJob::untouched() const {
  if (auto result = fused.untouched(); !result) return result << "\n  in " << description << fusion;
  return QuantizeOutput::untouched() << "\n  with" << fusion;
}

}  // namespace tilecast::test
