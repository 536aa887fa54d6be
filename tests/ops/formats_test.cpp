// Each recipe with each dtype and scale layout.
#include <numeric>

#include "tests/support/golden.h"
#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

class Formats : public RecipeTest {
 protected:
  static std::vector<Case> combinations() {
    std::vector<Case> cases;
    for (const tilecast_dtype wide_dtype : wide_dtypes) {
      for (const tilecast_dtype dtype : fp8_dtypes) {
        for (const tilecast_scale_layout layout : layouts()) {
          Case& c = cases.emplace_back(usual_case(GetParam()));
          c.wide_dtype = wide_dtype;
          c.scheme.dtype = dtype;
          c.scheme.layout = layout;
          c.seed = cases.size();
        }
      }
    }
    return cases;
  }
};
INSTANTIATE_TEST_SUITE_P(, Formats, testing::ValuesIn(all_recipes), RecipeTest::name);

TEST_P(Formats, Quantize) {
  for (Case c : combinations()) {
    for (const Values values : {Values::mixed, Values::hostile}) {
      c.values = values;
      EXPECT_TRUE(quantizes_exactly(c));
    }
  }
}

TEST_P(Formats, Dequantize) {
  for (const Case& c : combinations()) {
    EXPECT_TRUE(dequantizes_exactly(c));
    EXPECT_TRUE(runs_exactly(DequantizeJob(c, reference::quantize(c.make_input(), c.scheme))));
  }
}

TEST_P(Formats, QuantizeEvery16BitValue) {
  for (Case c : combinations()) {
    if (c.wide_dtype == fp32 || c.scheme.layout != TILECAST_SCALES_ROW_MAJOR) continue;
    Matrix input = c.make_input();
    ASSERT_GE(input.codes.size(), 1U << 16);
    std::iota(input.codes.begin(), input.codes.begin() + (1 << 16), 0);
    if (c.scheme.scale) c.scheme.scale = 1;
    EXPECT_TRUE(runs_exactly(QuantizeJob(c, input)));
  }
}

// Formats.Quantize shows that the library equals the reference; this ties both to the file.
using LibraryGolden = GoldenTest;

TEST_F(LibraryGolden, ReproducesTheRowwiseOutputs) {
  const Matrix& input = golden_.at("input");
  for (const auto& [name, scheme] : golden_cases()) {
    SCOPED_TRACE(name);
    Case c{.scheme = scheme, .shape = {input.rows, input.width}};
    c.keeps_scale = scheme.current_scaling;
    if (scheme.recipe == TILECAST_RECIPE_PER_TENSOR) c.amax = 0;
    const QuantizeJob job(c, input);
    check(job.run());
    EXPECT_TRUE(job.data.holds(golden_.at(name + ".data"), &input));
    EXPECT_TRUE(job.scale_inv.holds(golden_.at(name + ".scale_inv")));
    if (scheme.recipe != TILECAST_RECIPE_PER_TENSOR) continue;
    EXPECT_TRUE(job.amax.holds(golden_.at(name + ".amax")));
    EXPECT_TRUE(job.scale.holds(golden_.at(name + ".scale")));
  }
}

}  // namespace
}  // namespace tilecast::test
