// What a config handle stands for. tilecast/config.h explains the options.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>

#include "codegen/formats/formats.h"
#include "runtime/tensor/handle_table.h"
#include "tilecast/config.h"

namespace tilecast::runtime {

struct GemmPrograms;

struct Config {
  bool power_of_two_scales = false;
  bool current_scaling = false;
  float amax_epsilon = 0;
  float group_epsilon = codegen::default_group_epsilon;
  float fp8_min = -std::numeric_limits<float>::infinity();
  float fp8_max = std::numeric_limits<float>::infinity();
  tilecast_tensor noop = nullptr;

  bool mx_floor_scales = false;
  bool nvfp4_2d = false;
  bool nvfp4_reciprocal_order = false;
  bool stochastic_rounding = false;
  tilecast_tensor random_state = nullptr;
  bool hide_nan = false;
  bool nvfp4_prescaled = false;

  tilecast_tensor residual = nullptr;
  tilecast_tensor residual_output = nullptr;
  std::int64_t norm = TILECAST_NORM_NONE;
  float norm_epsilon = 1e-5F;
  bool zero_centered_gamma = false;
  tilecast_tensor gamma = nullptr;
  tilecast_tensor beta = nullptr;
  tilecast_tensor mean = nullptr;
  tilecast_tensor rsigma = nullptr;
  std::int64_t activation = TILECAST_ACTIVATION_NONE;
  bool gated = false;
  /// NaN until they are set.
  float alpha = std::numeric_limits<float>::quiet_NaN();
  float limit = std::numeric_limits<float>::quiet_NaN();
  tilecast_tensor gather_rows = nullptr;
  tilecast_tensor gradient = nullptr;
  tilecast_tensor bias_gradient = nullptr;
  tilecast_tensor gamma_gradient = nullptr;
  tilecast_tensor beta_gradient = nullptr;
  bool hadamard = false;
  std::int64_t hadamard_signs = 0;
  tilecast_tensor hadamard_matrix = nullptr;

  tilecast_tensor workspace = nullptr;
  bool most_recent_amax = false;
  float margin = 0;

  tilecast_tensor token_scales = nullptr;
  tilecast_tensor channel_scales = nullptr;
  tilecast_tensor bias = nullptr;
  bool swiglu = false;
  std::int64_t gate_layout = TILECAST_GATE_INTERLEAVED_UP_FIRST;
  tilecast_tensor swiglu_limit = nullptr;
  tilecast_tensor gate_scale = nullptr;
  tilecast_tensor swiglu_alpha = nullptr;
  tilecast_tensor swiglu_beta = nullptr;
  tilecast_tensor result_scale = nullptr;
  bool accumulate = false;
  bool fast_accumulation = false;
  bool grouped_along_k = false;
  bool transposed_activations = false;
  bool transposed_weights = false;
  std::int64_t valid_n = 0;
  std::int64_t valid_k = 0;
  /// Null if there is neither an epilogue nor a decoder.
  std::shared_ptr<const GemmPrograms> programs;

  std::int64_t tile_size = 8;
  tilecast_tensor route_map = nullptr;
  tilecast_tensor tile_batches = nullptr;
  tilecast_tensor tile_limits = nullptr;
  tilecast_tensor live_tiles = nullptr;
  tilecast_tensor padded_rows = nullptr;
  bool scales_follow_padded_rows = false;

  std::int64_t main_loop = TILECAST_MAIN_LOOP_AUTO;
  std::int64_t orientation = TILECAST_ORIENTATION_AUTO;
  std::int64_t gemm_schedule = -1;

  std::int64_t first_expert = 0;
  std::int64_t all_experts = 0;
  std::int64_t moe_tile_size = 0;
  std::int64_t moe_format = TILECAST_MOE_FORMAT_AUTO;
  tilecast_tensor fc1_calibration = nullptr;
  tilecast_tensor fc2_calibration = nullptr;
  tilecast_tensor fc2_bias = nullptr;
  std::int64_t fc2_schedule = -1;
  std::int64_t activation_format = TILECAST_MOE_FORMAT_AUTO;

  std::int64_t scoring = TILECAST_SCORING_SOFTMAX;
  bool renormalize = true;
  float routing_scale = 1;
  tilecast_tensor score_bias = nullptr;
  std::int64_t expert_groups = 1;
  std::int64_t top_groups = 0;
  std::int64_t shared_experts = 0;
  bool gated_shared_experts = false;

  /// With the activation's defaults.
  [[nodiscard]] float activation_alpha() const;
  [[nodiscard]] float activation_limit() const;
  [[nodiscard]] bool gate_is_interleaved() const {
    return gate_layout == TILECAST_GATE_INTERLEAVED_UP_FIRST ||
           gate_layout == TILECAST_GATE_INTERLEAVED_GATE_FIRST;
  }
};

extern constinit HandleTable<HandleKind::config, tilecast_config, Config> configs;

/// Gives the defaults for null. Takes no lock and allocates nothing. Throws if `handle` is stale.
const Config& find_config(tilecast_config handle);

}  // namespace tilecast::runtime
