// All that decides the result of a quantization.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "tilecast/tensor.h"

namespace tilecast::reference {

/// Whether there is columnwise data, and how it is stored.
enum class Columnwise { no, transposed, untransposed };

struct RandomState {
  uint64_t seed = 0;
  uint64_t offset = 0;
};

/// Has the library's defaults.
struct Scheme {
  tilecast_recipe recipe = TILECAST_RECIPE_PER_TENSOR;
  tilecast_dtype dtype = TILECAST_DTYPE_E4M3;
  tilecast_scale_layout layout = TILECAST_SCALES_ROW_MAJOR;
  int64_t group_size = 128;
  bool power_of_two = false;
  bool current_scaling = false;
  /// The scale that per-tensor scaling is given.
  std::optional<float> scale = std::nullopt;
  float amax_epsilon = 0;
  float group_epsilon = 1e-10F;
  float fp8_min = -std::numeric_limits<float>::infinity();
  float fp8_max = std::numeric_limits<float>::infinity();
  bool rowwise = true;
  Columnwise columnwise = Columnwise::no;
  bool mx_floor = false;
  bool nvfp4_2d = false;
  bool nvfp4_reciprocal = false;
  /// What NVFP4 finds in the two amax slots.
  std::optional<float> global_amax = std::nullopt;
  std::optional<float> columnwise_global_amax = std::nullopt;
  bool stochastic = false;
  std::optional<RandomState> random_state = std::nullopt;
  bool hadamard = false;
  uint16_t hadamard_signs = 0;
  bool hides_nan = false;
  tilecast_dtype integer_scales = TILECAST_DTYPE_BF16;

  constexpr bool has_columnwise() const { return columnwise != Columnwise::no; }
  constexpr bool is_per_tensor() const { return recipe == TILECAST_RECIPE_PER_TENSOR; }
  constexpr bool is_nvfp4() const { return recipe == TILECAST_RECIPE_NVFP4; }
  constexpr bool is_int4() const { return recipe == TILECAST_RECIPE_INT4; }
  constexpr bool has_zero_points() const { return dtype == TILECAST_DTYPE_UINT4; }
  constexpr bool is_mx() const {
    return recipe == TILECAST_RECIPE_MXFP8 || recipe == TILECAST_RECIPE_MXFP4 ||
           recipe == TILECAST_RECIPE_MXFP6;
  }
  constexpr bool scale_carries_nan() const {
    return (dtype == TILECAST_DTYPE_E2M1 || dtype == TILECAST_DTYPE_E2M3) && !hides_nan;
  }
  /// Whether the call first overwrites the amax. Other recipes ignore the option.
  constexpr bool scales_currently() const {
    return current_scaling && (is_per_tensor() || is_nvfp4());
  }
};

}  // namespace tilecast::reference
