// The Hadamard transform: alone, as the amax pass, and before the columnwise quantization.
#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

Case transformed(const Scheme& scheme) {
  Case c{.scheme = scheme, .shape = {144, usual_width}};
  c.scheme.columnwise = Columnwise::transposed;
  c.scheme.hadamard = true;
  c.scheme.hadamard_signs = 0xD7E8;
  return c;
}

void expect_exact_with_any_rows_and_signs(Case c) {
  Random random(c.scheme.recipe);
  for (const Values values : edge_values) {
    c.values = values;
    c.shape = {16 * random.between(1, 20), c.width()};
    c.scheme.hadamard_signs = static_cast<uint16_t>(random.bits());
    ++c.seed;
    EXPECT_TRUE(quantizes_exactly(c));
  }
}

TEST(Hadamard, Alone) {
  for (const auto& [dtype, width] : {std::pair{bf16, 576}, {fp16, 45}, {fp32, 200}}) {
    Case c = transformed({.dtype = dtype, .rowwise = false});
    c.wide_dtype = dtype;
    c.shape = {16, width};
    if (dtype == fp32) c.scheme.columnwise = Columnwise::untransposed;
    expect_exact_with_any_rows_and_signs(c);
  }
}

TEST(Hadamard, EachSignBitNegatesItsInput) {
  Case c = transformed({.dtype = bf16, .rowwise = false});
  c.shape = {16, usual_width};
  c.values = Values::ordinary;
  for (int bit = 0; bit < 16; ++bit) {
    c.scheme.hadamard_signs = 1 << bit;
    const QuantizeJob job(c);
    check(job.run());
    Matrix negated = job.values;
    for (int64_t column = 0; column < usual_width; ++column) negated.code(bit, column) ^= 0x8000;
    const Scheme unsigned_scheme = with(c.scheme, &Scheme::hadamard_signs, 0);
    EXPECT_TRUE(job.columnwise_data.holds(reference::quantize(negated, unsigned_scheme).data))
        << bit;
  }
}

// A quarter of the smallest negative number rounds to -0, which a fused multiply-add would keep.
TEST(Hadamard, AnUnderflowGivesNoNegativeZero) {
  Case c = transformed({.dtype = fp32, .rowwise = false});
  c.wide_dtype = fp32;
  c.shape = {16, 200};
  c.scheme.columnwise = Columnwise::untransposed;
  const Matrix zeros = Matrix::zeros(fp32, c.rows(), c.width());
  Matrix values = zeros;
  for (int64_t column = 0; column < c.width(); ++column) values.set(0, column, -0x1p-149F);
  for (const uint16_t signs : {0x0000, 0xFFFE, 0xFFFF}) {
    c.scheme.hadamard_signs = signs;
    const QuantizeJob job(c, values);
    check(job.run());
    EXPECT_EQ(job.columnwise_data.read().codes, zeros.codes) << signs;
  }
}

TEST(Hadamard, TheAmaxPassOverwritesWhicheverSlotsAreSet) {
  for (const bool has_plain_amax : {true, false}) {
    Case c = transformed(nvfp4);
    c.amax = c.columnwise_amax = 3e38F;
    c.wide_dtype = has_plain_amax ? bf16 : fp32;
    for (const Values values : edge_values) {
      c.values = values;
      const QuantizeJob job(c);
      Tensor amaxes = make_tensor();
      if (has_plain_amax) amaxes.set_slot(TILECAST_SLOT_AMAX, job.amax.buffer());
      amaxes.set_slot(TILECAST_SLOT_COLUMNWISE_AMAX, job.columnwise_amax.buffer());
      compute_amax(job.input, amaxes, job.config);
      EXPECT_TRUE(job.amax.holds(Matrix::scalar(has_plain_amax ? job.expected.amax : 3e38F))) << c;
      EXPECT_TRUE(job.columnwise_amax.holds(Matrix::scalar(job.expected.columnwise_amax))) << c;
    }
  }
}

TEST(Hadamard, TheAmaxPassThenQuantizeEqualsCurrentScaling) {
  Case c = transformed(with(nvfp4, &Scheme::current_scaling, true));
  c.scheme.layout = TILECAST_SCALES_SWIZZLED_128X4;
  for (const std::vector<int64_t>& shape : {c.shape, large_shape(7168, 16)}) {
    c.shape = shape;
    QuantizeJob job(c);
    compute_amax(job.input, job.output, job.config);
    EXPECT_TRUE(job.data.untouched() && job.columnwise_data.untouched());
    job.config.set_int(TILECAST_CONFIG_CURRENT_SCALING, 0);
    EXPECT_TRUE(runs_exactly(job));
  }
}

TEST(Hadamard, TheAmaxPassNeedsNoColumnwiseData) {
  Case c = transformed(nvfp4);
  c.scheme.columnwise = Columnwise::no;
  c.columnwise_amax = 0;
  const QuantizeJob job(c);
  compute_amax(job.input, job.output, job.config);
  EXPECT_TRUE(job.columnwise_amax.holds(Matrix::scalar(job.expected.columnwise_amax)));
}

constexpr std::array fused_recipes{given_scaling,
                                   with(per_group, &Scheme::group_size, 8),
                                   with(per_group, &Scheme::group_size, 96),
                                   per_row,
                                   blocks_1x128,
                                   blocks_128x128,
                                   mxfp8,
                                   mxfp4,
                                   nvfp4,
                                   with(nvfp4, &Scheme::nvfp4_2d, true),
                                   with(nvfp4, &Scheme::current_scaling, true)};
TILECAST_SUITE_OF(FusedHadamard, fused_recipes);

TEST_P(FusedHadamard, RowsArePlainAndColumnsTransformed) {
  Case c = transformed(varied_case(0, {}).scheme);
  c.columnwise_amax = GetParam().is_nvfp4() ? 61.0F : 0;
  expect_exact_with_any_rows_and_signs(c);
}

}  // namespace
}  // namespace tilecast::test
