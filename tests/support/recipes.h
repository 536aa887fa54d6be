// Suites whose tests run once for each recipe. A recipe that is added here joins them all.
#pragma once

#include <string>
#include <vector>

#include "tests/support/cases.h"

namespace tilecast::reference {

/// What GoogleTest shows of a test's parameter.
inline void PrintTo(const Scheme& scheme, std::ostream* stream) {
  *stream << test::name_of(scheme.recipe);
}

}  // namespace tilecast::reference

namespace tilecast::test {

// Each distinct width, dtype, layout and alignment costs a compile, while rows and data are free.
// So tests keep to this shape unless the shape is their subject. It cuts the last block short in
// both directions, and leaves padding in every scale layout.
inline constexpr int64_t usual_rows = 131;
inline constexpr int64_t usual_width = 576;

inline constexpr Scheme given_scaling{.scale = 0.37F};
inline constexpr Scheme current_scaling{.current_scaling = true};
inline constexpr Scheme per_group{.recipe = TILECAST_RECIPE_PER_GROUP};
inline constexpr Scheme per_row{.recipe = TILECAST_RECIPE_PER_ROW};
inline constexpr Scheme blocks_1x128{.recipe = TILECAST_RECIPE_BLOCK_1X128};
inline constexpr Scheme blocks_128x128{.recipe = TILECAST_RECIPE_BLOCK_128X128};

inline constexpr Scheme mxfp8{.recipe = TILECAST_RECIPE_MXFP8};
inline constexpr Scheme mxfp4{.recipe = TILECAST_RECIPE_MXFP4, .dtype = e2m1};
inline constexpr Scheme nvfp4{.recipe = TILECAST_RECIPE_NVFP4, .dtype = e2m1, .global_amax = 37.5F};

/// Those whose scales are FP32, and those whose scales are bytes.
inline constexpr std::array all_recipes{given_scaling, current_scaling, per_group,
                                        per_row,       blocks_1x128,    blocks_128x128};
inline constexpr std::array microscaled_recipes{mxfp8, mxfp4, nvfp4};

inline Case usual_case(const Scheme& scheme) {
  return {.scheme = scheme, .shape = {usual_rows, usual_width}};
}

/// Runs both operations on the case.
inline testing::AssertionResult converts_exactly(const Case& c) {
  if (auto result = quantizes_exactly(c); !result) return result;
  return dequantizes_exactly(c);
}

class RecipeTest : public testing::TestWithParam<Scheme> {
 public:
  static std::string name(const testing::TestParamInfo<Scheme>& info) {
    return std::string(info.param.current_scaling ? "current" : name_of(info.param.recipe));
  }

 protected:
  static bool per_tensor() { return GetParam().recipe == TILECAST_RECIPE_PER_TENSOR; }

  /// Those that make a difference to the recipe.
  static std::vector<tilecast_scale_layout> layouts() {
    if (per_tensor()) return {TILECAST_SCALES_ROW_MAJOR};
    return {scale_layouts.begin(), scale_layouts.end()};
  }

  /// Takes dtypes and layouts in turn, so that a list of shapes covers them at no extra cost.
  static Case varied_case(size_t index, const std::vector<int64_t>& shape) {
    const size_t turn = index + GetParam().recipe;
    Case c{.scheme = GetParam(), .shape = shape, .seed = index};
    c.wide_dtype = std::array{bf16, fp32, fp16}[turn % 3];
    c.scheme.dtype = turn % 5 == 4 ? e5m2 : e4m3;
    c.scheme.layout = layouts()[turn % layouts().size()];
    return c;
  }
};

}  // namespace tilecast::test

#define TILECAST_RECIPE_SUITE(Suite) \
  using Suite = RecipeTest;          \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(all_recipes), RecipeTest::name)
