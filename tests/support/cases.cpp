#include "tests/support/cases.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

namespace tilecast::test {
namespace {

const Scheme defaults;

}  // namespace

std::vector<tilecast_scale_layout> layouts_of(const Scheme& scheme) {
  if (scheme.is_per_tensor() || scheme.is_int4()) return {TILECAST_SCALES_ROW_MAJOR};
  std::vector layouts(scale_layouts.begin(), scale_layouts.end());
  if (scheme.is_nvfp4()) std::erase(layouts, TILECAST_SCALES_PACKED_UE8M0);
  if (scheme.is_nvfp4() || scheme.is_mx()) {
    layouts.insert(layouts.end(), {TILECAST_SCALES_SWIZZLED_128X4, TILECAST_SCALES_SWIZZLED_8X4});
  }
  return layouts;
}

Matrix Case::make_input() const {
  return test::make_input(wide_dtype, rows(), width(), settled().scheme, values, seed);
}

Case Case::settled() const {
  Case c = *this;
  if (!scheme.is_nvfp4()) return c;
  c.amax = c.scheme.global_amax = amax ? amax : scheme.global_amax;
  c.columnwise_amax = c.scheme.columnwise_global_amax =
      columnwise_amax ? columnwise_amax : scheme.columnwise_global_amax;
  return c;
}

std::ostream& operator<<(std::ostream& stream, const Case& c) {
  const Scheme& s = c.scheme;
  stream << fmt::format("{} {} [{}] {}", name_of(s.recipe), name_of(c.wide_dtype),
                        fmt::join(c.shape, ", "), name_of(s.dtype));
  const auto show = [&](bool wanted, const char* name, const auto& value) {
    if (wanted) stream << fmt::format(" {}={}", name, value);
  };
  const auto show_placement = [&](const char* name, Placement placement) {
    show(placement.offset != 0 || placement.gap != 0, name,
         fmt::format("offset:{},gap:{}", placement.offset, placement.gap));
  };
  show(s.recipe == TILECAST_RECIPE_PER_GROUP || s.is_int4(), "group", s.group_size);
  show(s.is_int4(), "scale_dtype", name_of(s.integer_scales));
  show(s.layout != defaults.layout, "scales", name_of(s.layout));
  show(s.power_of_two, "pow2", "yes");
  show(s.current_scaling, "scale", c.keeps_scale ? "current-kept" : "current");
  show(s.scale.has_value(), "scale", s.scale.value_or(0));
  show(s.amax_epsilon != defaults.amax_epsilon, "amax_epsilon", s.amax_epsilon);
  show(s.group_epsilon != defaults.group_epsilon, "group_epsilon", s.group_epsilon);
  show(s.fp8_min != defaults.fp8_min, "fp8_min", s.fp8_min);
  show(s.fp8_max != defaults.fp8_max, "fp8_max", s.fp8_max);
  show(!s.rowwise, "rowwise", "no");
  show(s.has_columnwise(), "columnwise",
       s.columnwise == Columnwise::transposed ? "transposed" : "untransposed");
  show(s.mx_floor, "floor", "yes");
  show(s.nvfp4_2d, "2d", "yes");
  show(s.nvfp4_reciprocal, "reciprocal", "yes");
  show(s.hides_nan, "hides_nan", "yes");
  const auto [seed, offset] = s.random_state.value_or(reference::RandomState{});
  show(s.stochastic, "stochastic", fmt::format("{:#x},{:#x}", seed, offset));
  show(s.hadamard, "hadamard", fmt::format("{:#x}", s.hadamard_signs));
  show(c.columnwise_amax.has_value(), "columnwise_amax", c.columnwise_amax.value_or(0));
  show(c.amax.has_value(), "amax", c.amax.value_or(0));
  show(c.noop.has_value(), "noop", c.noop.value_or(0));
  show_placement("wide", c.wide_placement);
  show_placement("data", c.data_placement);
  show_placement("columnwise_data", c.columnwise_placement);
  show_placement("scale_inv", c.scale_placement);
  return stream << " values=" << static_cast<int>(c.values) << " seed=" << c.seed;
}

Tensor make_tensor(const Scheme& scheme) {
  Tensor tensor = make_tensor(scheme.recipe);
  if (scheme.group_size != defaults.group_size) {
    tensor.set_attribute(TILECAST_TENSOR_GROUP_SIZE, scheme.group_size);
  }
  if (scheme.layout != defaults.layout) {
    tensor.set_attribute(TILECAST_TENSOR_SCALE_LAYOUT, scheme.layout);
  }
  if (scheme.columnwise == Columnwise::untransposed) {
    tensor.set_attribute(TILECAST_TENSOR_COLUMNWISE_TRANSPOSED, 0);
  }
  return tensor;
}

Config make_config(const Scheme& scheme) {
  const bool lacks_amax =
      !scheme.global_amax || (scheme.hadamard && !scheme.columnwise_global_amax);
  Config config;
  for (const auto& [option, value] : std::initializer_list<std::pair<tilecast_config_option, int>>{
           {TILECAST_CONFIG_POWER_OF_TWO_SCALES, scheme.power_of_two},
           {TILECAST_CONFIG_CURRENT_SCALING, scheme.current_scaling},
           {TILECAST_CONFIG_MX_FLOOR_SCALES, scheme.mx_floor},
           {TILECAST_CONFIG_NVFP4_2D, scheme.nvfp4_2d},
           {TILECAST_CONFIG_NVFP4_RECIPROCAL_ORDER, scheme.nvfp4_reciprocal},
           {TILECAST_CONFIG_NVFP4_PRESCALED, scheme.is_nvfp4() && lacks_amax},
           {TILECAST_CONFIG_HIDE_NAN, scheme.hides_nan},
           {TILECAST_CONFIG_STOCHASTIC_ROUNDING, scheme.stochastic},
           {TILECAST_CONFIG_HADAMARD, scheme.hadamard},
           {TILECAST_CONFIG_HADAMARD_SIGNS, scheme.hadamard_signs}}) {
    if (value != 0) config.set_int(option, value);
  }
  for (const auto& [option, field] :
       {std::pair{TILECAST_CONFIG_AMAX_EPSILON, &Scheme::amax_epsilon},
        std::pair{TILECAST_CONFIG_GROUP_EPSILON, &Scheme::group_epsilon},
        std::pair{TILECAST_CONFIG_FP8_MIN, &Scheme::fp8_min},
        std::pair{TILECAST_CONFIG_FP8_MAX, &Scheme::fp8_max}}) {
    if (scheme.*field != defaults.*field) config.set_float(option, scheme.*field);
  }
  return config;
}

}  // namespace tilecast::test
