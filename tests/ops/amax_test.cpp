// The amax slot and the no-op flag.

#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

TILECAST_RECIPE_SUITE(Amax);

// Current scaling overwrites the slot, and NVFP4 only reads it; the harness expects that.
TEST_P(Amax, RisesAndNeverFalls) {
  Case c = usual_case(GetParam());
  for (const float before : {0.0F, 1e-40F, 1.5F, 3e38F, infinity}) {
    for (const Values values : {Values::mixed, Values::zeros, Values::subnormal, Values::all_nan,
                                Values::some_infinite}) {
      c.amax = before;
      c.values = values;
      EXPECT_TRUE(quantizes_exactly(c));
    }
  }
}

TEST_P(Amax, IsNotRaisedToTheFloorsOfTheScales) {
  Case c = usual_case(GetParam());
  c.amax = 0;
  c.values = Values::tiny;
  c.scheme.amax_epsilon = c.scheme.group_epsilon = 0.5F;
  EXPECT_TRUE(quantizes_exactly(c));
}

TEST_P(Amax, FindsThePeakWhereverItIs) {
  Case c = usual_case(GetParam());
  c.amax = 0;
  const Matrix background = c.make_input();
  const int64_t last = std::ssize(background.codes) - 1;
  std::vector<int64_t> positions{0, usual_width - 1, last + 1 - usual_width, last};
  Random random(3);
  while (positions.size() < 24) positions.push_back(random.between(0, last));
  for (const int64_t position : positions) {
    Matrix input = background;
    input.codes[position] = reference::encode(bf16, -1e30F);
    EXPECT_TRUE(runs_exactly(QuantizeJob(c, input))) << "with the peak at " << position;
  }
}

TILECAST_RECIPE_SUITE(Noop);

TEST_P(Noop, OnlyAFlagOfOneStopsTheWrites) {
  Case c = usual_case(GetParam());
  c.scheme.layout =
      GetParam().is_nvfp4() ? TILECAST_SCALES_SWIZZLED_128X4 : TILECAST_SCALES_PACKED_UE8M0;
  if (GetParam().is_int4()) c.scheme.layout = TILECAST_SCALES_ROW_MAJOR;
  c.amax = 0.25F;
  c.keeps_scale = c.scheme.current_scaling;
  for (const float flag : {1.0F, 0.0F, 2.0F, -1.0F}) {
    c.noop = flag;
    EXPECT_TRUE(quantizes_exactly(c));
  }
}

}  // namespace
}  // namespace tilecast::test
