// Each recipe with each pair of dtypes, and the golden file.
#include <numeric>
#include <set>

#include "tests/support/golden.h"
#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

TILECAST_RECIPE_SUITE(Formats);

std::vector<Case> combinations(const Scheme& scheme) {
  std::vector<Case> cases;
  for (const tilecast_dtype wide_dtype : wide_dtypes) {
    for (const tilecast_dtype dtype : {e4m3, e5m2, e2m1, e2m3, int4, uint4}) {
      if (reference::is_fp8(scheme.dtype) ? !reference::is_fp8(dtype) : dtype != scheme.dtype)
        continue;
      Case& c = cases.emplace_back(usual_case(with(scheme, &Scheme::dtype, dtype)));
      c.wide_dtype = c.scheme.integer_scales = wide_dtype;
      c.seed = cases.size();
    }
  }
  return cases;
}

TEST_P(Formats, Quantize) {
  for (Case c : combinations(GetParam())) {
    for (const Values values : {Values::mixed, Values::hostile}) {
      c.values = values;
      EXPECT_TRUE(quantizes_exactly(c));
    }
  }
}

TEST_P(Formats, Dequantize) {
  for (const Case& c : combinations(GetParam())) {
    EXPECT_TRUE(dequantizes_exactly(c));
    EXPECT_TRUE(runs_exactly(DequantizeJob(c, reference::quantize(c.make_input(), c.scheme))));
  }
}

TEST_P(Formats, QuantizeEvery16BitValue) {
  for (Case c : combinations(GetParam())) {
    if (c.wide_dtype == fp32) continue;
    Matrix input = c.make_input();
    ASSERT_GE(input.codes.size(), 1U << 16);
    std::iota(input.codes.begin(), input.codes.begin() + (1 << 16), 0);
    if (c.scheme.scale) c.scheme.scale = 1;
    EXPECT_TRUE(runs_exactly(QuantizeJob(c, input)));
  }
}

// Formats.Quantize shows that the library equals the reference; this ties both to the file.
using LibraryGolden = GoldenTest;

TEST_F(LibraryGolden, ReproducesEveryOutput) {
  const Matrix& input = golden_.at("input");
  std::set<std::string> checked{"input"};
  for (const auto& [name, scheme] : golden_cases()) {
    Case c{.scheme = scheme, .shape = {input.rows, input.width}};
    c.keeps_scale = scheme.current_scaling;
    if (scheme.is_per_tensor()) c.amax = 0;
    const QuantizeJob job(c, input);
    check(job.run());
    for (const auto& [slot, memory] :
         {std::pair{".data", scheme.rowwise ? &job.data : &job.columnwise_data},
          {".col_data", &job.columnwise_data},
          {".scale_inv", &job.scale_inv},
          {".col_scale_inv", &job.columnwise_scale_inv},
          {".scale", &job.scale},
          {".amax", &job.amax}}) {
      const std::string key = name + slot;
      if (!golden_.contains(key)) continue;
      EXPECT_TRUE(memory->holds(golden_.at(key))) << key;
      checked.insert(key);
    }
  }
  EXPECT_EQ(checked.size(), golden_.size());
}

}  // namespace
}  // namespace tilecast::test
