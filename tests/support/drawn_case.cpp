#include "tests/support/drawn_case.h"

#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

void draw_directions(Scheme& scheme, Random& random) {
  scheme.columnwise =
      random.pick({Columnwise::no, Columnwise::transposed, Columnwise::untransposed});
  if (!scheme.has_columnwise()) return;
  scheme.rowwise = !random.one_in(4);
  const bool odd_groups = scheme.group_size % 16 != 0 && 128 % scheme.group_size != 0;
  const bool one_scale = scheme.is_per_tensor() && scheme.current_scaling;
  scheme.hadamard = random.one_in(3) && !odd_groups && !one_scale;
  if (scheme.hadamard) scheme.hadamard_signs = static_cast<uint16_t>(random.bits());
}

}  // namespace

Random random_for(uint64_t suite, int index) {
  return Random(suite << 56 | static_cast<uint64_t>(GTEST_FLAG_GET(random_seed)) << 16 | index);
}

Case draw_format(int index, Random& random) {
  const std::array recipes{Scheme{.dtype = random.pick(wide_dtypes)},
                           given_scaling,
                           current_scaling,
                           per_group,
                           per_row,
                           blocks_1x128,
                           blocks_128x128,
                           mxfp8,
                           mxfp4,
                           nvfp4,
                           symmetric_int4,
                           asymmetric_int4};
  Case c{.scheme = recipes[index % recipes.size()], .seed = random.bits()};
  Scheme& scheme = c.scheme;
  c.wide_dtype = random.pick(wide_dtypes);
  if (scheme.dtype == e4m3 && random.one_in(3)) scheme.dtype = e5m2;
  scheme.layout = random.pick(layouts_of(scheme));
  scheme.power_of_two = !scheme.is_int4() && random.one_in(4);
  scheme.mx_floor = scheme.is_mx() && random.one_in(3);
  if (scheme.recipe == TILECAST_RECIPE_PER_GROUP) {
    scheme.group_size = random.pick({8, 20, 64, 96, 128, 256});
  }
  if (scheme.is_nvfp4()) {
    scheme.current_scaling = random.one_in(2);
    scheme.nvfp4_2d = random.one_in(3);
    scheme.nvfp4_reciprocal = random.one_in(3);
  }
  scheme.stochastic = scheme.dtype == e2m1 && random.one_in(2);
  if (scheme.stochastic) scheme.random_state = reference::RandomState{random.bits(), random.bits()};
  if (scheme.is_int4()) {
    scheme.group_size = random.pick(integer_groups);
    scheme.integer_scales = random.pick(wide_dtypes);
  } else {
    draw_directions(scheme, random);
  }
  c.keeps_scale = scheme.is_per_tensor() && scheme.current_scaling && random.one_in(2);
  if (random.one_in(2)) c.amax = random.pick({0.5F, 11.0F});
  if (scheme.has_columnwise() && random.one_in(2)) c.columnwise_amax = 3;
  // Computing the amax needs it.
  if (scheme.hadamard && c.amax) c.columnwise_amax = 3;
  if (random.one_in(5)) c.noop = 0;
  return c.settled();
}

reference::Block shape_steps(const Scheme& scheme) {
  const bool paired = reference::is_paired(scheme.dtype);
  const bool pairs_rows = paired && scheme.columnwise == Columnwise::transposed;
  const bool pairs_columns = paired && (scheme.rowwise || !pairs_rows);
  const int64_t row_step = pairs_rows ? 2 : 1;
  return {scheme.hadamard ? 16 : row_step, pairs_columns ? 2 : 1};
}

Placement draw_placement(Random& random) {
  return random.pick<Placement>({{0, 0}, {0, 0}, {0, 0}, {16, 48}, {16, 48}, {4, 4}, {1, 3}});
}

Scheme dequantizing_scheme(const Case& c, const Result& result) {
  Scheme scheme = c.settled().scheme;
  if (scheme.scales_currently()) {
    scheme.global_amax = result.amax;
    scheme.columnwise_global_amax = result.columnwise_amax;
  }
  return scheme;
}

}  // namespace tilecast::test
