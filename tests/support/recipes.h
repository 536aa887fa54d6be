// Suites whose tests run once for each recipe.
#pragma once

#include <string>
#include <type_traits>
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
inline constexpr Scheme mxfp6{.recipe = TILECAST_RECIPE_MXFP6, .dtype = e2m3};
inline constexpr Scheme nvfp4{.recipe = TILECAST_RECIPE_NVFP4, .dtype = e2m1, .global_amax = 37.5F};
inline constexpr Scheme symmetric_int4{.recipe = TILECAST_RECIPE_INT4, .dtype = int4};
inline constexpr Scheme asymmetric_int4{.recipe = TILECAST_RECIPE_INT4, .dtype = uint4};

inline constexpr std::array float_scaled_recipes{given_scaling, current_scaling, per_group,
                                                 per_row,       blocks_1x128,    blocks_128x128};
inline constexpr std::array microscaled_recipes{mxfp8, mxfp4, nvfp4, mxfp6};
inline constexpr std::array integer_recipes{symmetric_int4, asymmetric_int4};
/// Those that also have columnwise data.
inline constexpr std::array float_coded_recipes{
    given_scaling,  current_scaling, per_group, per_row, blocks_1x128,
    blocks_128x128, mxfp8,           mxfp4,     nvfp4,   mxfp6};
inline constexpr std::array all_recipes{
    given_scaling, current_scaling, per_group, per_row, blocks_1x128,   blocks_128x128,
    mxfp8,         mxfp4,           nvfp4,     mxfp6,   symmetric_int4, asymmetric_int4};
/// The last stands for whole rows.
inline constexpr std::array<int64_t, 4> integer_groups{32, 64, 128, INT64_MAX};

inline constexpr std::array edge_values{Values::ties,
                                        Values::extreme_ties,
                                        Values::zeros,
                                        Values::subnormal,
                                        Values::tiny,
                                        Values::largest,
                                        Values::under_power_of_two,
                                        Values::some_nan,
                                        Values::some_infinite,
                                        Values::all_nan};

/// Has enough elements for the library's schedule for large jobs.
inline std::vector<int64_t> large_shape(int64_t width, int64_t row_multiple = 1) {
  return {reference::round_up(5'000'000 / width + 1, row_multiple), width};
}

inline Case usual_case(const Scheme& scheme) {
  return {.scheme = scheme, .shape = {usual_rows, usual_width}};
}

/// `scheme`, with one field changed.
template <typename Field>
constexpr Scheme with(Scheme scheme, Field Scheme::* field, std::type_identity_t<Field> value) {
  scheme.*field = value;
  return scheme;
}

/// Runs both operations on the case. Of two directions it dequantizes the columnwise one.
inline testing::AssertionResult converts_exactly(Case c) {
  if (auto result = quantizes_exactly(c); !result) return result;
  c.scheme.rowwise = !c.scheme.has_columnwise();
  return dequantizes_exactly(c);
}

class RecipeTest : public testing::TestWithParam<Scheme> {
 public:
  static std::string name(const testing::TestParamInfo<Scheme>& info) {
    const Scheme& s = info.param;
    if (s.is_per_tensor() && s.current_scaling) return "current";
    std::string text(name_of(s.recipe));
    if (s.group_size != 128) text += std::to_string(s.group_size);
    if (s.dtype == e5m2) text += "_e5m2";
    if (s.has_zero_points()) text += "_zero_points";
    if (s.mx_floor) text += "_floor";
    if (s.nvfp4_2d) text += "_2d";
    if (s.nvfp4_reciprocal) text += "_reciprocal";
    if (s.is_nvfp4() && !s.global_amax) text += "_unscaled";
    return s.current_scaling ? text + "_current" : text;
  }

 protected:
  static bool per_tensor() { return GetParam().is_per_tensor(); }
  static std::vector<tilecast_scale_layout> layouts() { return layouts_of(GetParam()); }

  /// Takes dtypes and layouts in turn, so that a list of shapes covers them at no extra cost.
  static Case varied_case(size_t index, const std::vector<int64_t>& shape) {
    const size_t turn = index + GetParam().recipe;
    Case c{.scheme = GetParam(), .shape = shape, .seed = index};
    c.wide_dtype = std::array{bf16, fp32, fp16}[turn % 3];
    if (c.scheme.dtype == e4m3 && turn % 5 == 4) c.scheme.dtype = e5m2;
    c.scheme.layout = layouts()[turn % layouts().size()];
    return c;
  }
};

}  // namespace tilecast::test

#define TILECAST_SUITE_OF(Suite, schemes) \
  using Suite = RecipeTest;               \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(schemes), RecipeTest::name)

#define TILECAST_RECIPE_SUITE(Suite) TILECAST_SUITE_OF(Suite, all_recipes)
