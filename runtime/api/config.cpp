#include "runtime/tensor/config.h"

#include <array>
#include <type_traits>
#include <variant>

#include "codegen/programs/activations.h"
#include "codegen/skeletons/route.h"
#include "codegen/skeletons/top_k.h"
#include "runtime/support/error.h"
#include "runtime/tensor/tensor.h"

using namespace tilecast::runtime;
namespace codegen = tilecast::codegen;

namespace {

// One struct for each type of option: where it is stored, and what it accepts.

struct FlagOption {
  using Value = std::int64_t;
  static constexpr const char* type = "int";
  bool Config::* field;

  void set(Config& config, const char* name, Value value) const {
    if (value != 0 && value != 1) refuse("{} is {}, but must be 0 or 1", name, value);
    config.*field = value == 1;
  }
};

struct IntOption {
  using Value = std::int64_t;
  static constexpr const char* type = "int";
  Value Config::* field;
  Value max;
  Value min = 0;
  Value unit = 1;

  void set(Config& config, const char* name, Value value) const {
    if (value < min || value > max) refuse("{} is {}, but must be {} to {}", name, value, min, max);
    if (value % unit != 0) refuse("{} is {}, but must be a multiple of {}", name, value, unit);
    config.*field = value;
  }
};

struct FloatOption {
  using Value = float;
  static constexpr const char* type = "float";
  float Config::* field;
  float min;
  float max;
  const char* range;

  void set(Config& config, const char* name, Value value) const {
    const bool in_range = value >= min && value <= max;  // False for NaN.
    if (!in_range) refuse("{} is {}, but must be {}", name, value, range);
    config.*field = value;
  }
};

struct TensorOption {
  using Value = tilecast_tensor;
  static constexpr const char* type = "tensor";
  tilecast_tensor Config::* field;

  void set(Config& config, const char* name, Value value) const {
    if (value != nullptr) find_tensor(value, name);
    config.*field = value;
  }
};

struct Option {
  const char* name;
  std::variant<FlagOption, IntOption, FloatOption, TensorOption> storage;
};

constexpr float largest = std::numeric_limits<float>::max();
constexpr float infinity = std::numeric_limits<float>::infinity();

/// In the order of tilecast_config_option.
constexpr auto options = std::to_array<Option>({
    {"power_of_two_scales", FlagOption{&Config::power_of_two_scales}},
    {"amax_epsilon", FloatOption{&Config::amax_epsilon, 0, infinity, "at least 0"}},
    {"noop", TensorOption{&Config::noop}},
    {"current_scaling", FlagOption{&Config::current_scaling}},
    {"group_epsilon", FloatOption{&Config::group_epsilon, 0, largest, "finite and at least 0"}},
    {"fp8_min", FloatOption{&Config::fp8_min, -infinity, 0, "at most 0"}},
    {"fp8_max", FloatOption{&Config::fp8_max, 0x1p-16F, infinity, "at least 2^-16"}},
    {"mx_floor_scales", FlagOption{&Config::mx_floor_scales}},
    {"nvfp4_2d", FlagOption{&Config::nvfp4_2d}},
    {"nvfp4_reciprocal_order", FlagOption{&Config::nvfp4_reciprocal_order}},
    {"stochastic_rounding", FlagOption{&Config::stochastic_rounding}},
    {"random_state", TensorOption{&Config::random_state}},
    {"residual", TensorOption{&Config::residual}},
    {"residual_output", TensorOption{&Config::residual_output}},
    {"norm", IntOption{&Config::norm, TILECAST_NORM_LAYER}},
    {"norm_epsilon", FloatOption{&Config::norm_epsilon, 0, infinity, "at least 0"}},
    {"gamma", TensorOption{&Config::gamma}},
    {"beta", TensorOption{&Config::beta}},
    {"zero_centered_gamma", FlagOption{&Config::zero_centered_gamma}},
    {"mean", TensorOption{&Config::mean}},
    {"rsigma", TensorOption{&Config::rsigma}},
    {"activation", IntOption{&Config::activation, codegen::activation_table.size() - 1}},
    {"gated", FlagOption{&Config::gated}},
    {"alpha", FloatOption{&Config::alpha, -infinity, infinity, "a number"}},
    {"limit", FloatOption{&Config::limit, -infinity, infinity, "a number"}},
    {"gradient", TensorOption{&Config::gradient}},
    {"bias_gradient", TensorOption{&Config::bias_gradient}},
    {"hadamard", FlagOption{&Config::hadamard}},
    {"hadamard_signs", IntOption{&Config::hadamard_signs, 65535}},
    {"workspace", TensorOption{&Config::workspace}},
    {"most_recent_amax", FlagOption{&Config::most_recent_amax}},
    {"margin", FloatOption{&Config::margin, -infinity, infinity, "a number"}},
    {"token_scales", TensorOption{&Config::token_scales}},
    {"channel_scales", TensorOption{&Config::channel_scales}},
    {"bias", TensorOption{&Config::bias}},
    {"swiglu", FlagOption{&Config::swiglu}},
    {"gate_layout", IntOption{&Config::gate_layout, TILECAST_GATE_HALVES_GATE_FIRST}},
    {"swiglu_limit", TensorOption{&Config::swiglu_limit}},
    {"gate_scale", TensorOption{&Config::gate_scale}},
    {"swiglu_alpha", TensorOption{&Config::swiglu_alpha}},
    {"swiglu_beta", TensorOption{&Config::swiglu_beta}},
    {"result_scale", TensorOption{&Config::result_scale}},
    {"tile_size", IntOption{.field = &Config::tile_size, .max = 256, .min = 8, .unit = 8}},
    {"route_map", TensorOption{&Config::route_map}},
    {"tile_batches", TensorOption{&Config::tile_batches}},
    {"tile_limits", TensorOption{&Config::tile_limits}},
    {"live_tiles", TensorOption{&Config::live_tiles}},
    {"padded_rows", TensorOption{&Config::padded_rows}},
    {"scales_follow_padded_rows", FlagOption{&Config::scales_follow_padded_rows}},
    {"main_loop", IntOption{&Config::main_loop, TILECAST_MAIN_LOOP_PORTABLE}},
    {"orientation", IntOption{&Config::orientation, TILECAST_ORIENTATION_CHANNELS_ON_M}},
    {"gemm_schedule", IntOption{.field = &Config::gemm_schedule, .max = INT32_MAX, .min = -1}},
    {"hadamard_matrix", TensorOption{&Config::hadamard_matrix}},
    {"hide_nan", FlagOption{&Config::hide_nan}},
    {"nvfp4_prescaled", FlagOption{&Config::nvfp4_prescaled}},
    {"accumulate", FlagOption{&Config::accumulate}},
    {"fast_accumulation", FlagOption{&Config::fast_accumulation}},
    {"gather_rows", TensorOption{&Config::gather_rows}},
    {"grouped_along_k", FlagOption{&Config::grouped_along_k}},
    {"gamma_gradient", TensorOption{&Config::gamma_gradient}},
    {"beta_gradient", TensorOption{&Config::beta_gradient}},
    {"transposed_activations", FlagOption{&Config::transposed_activations}},
    {"transposed_weights", FlagOption{&Config::transposed_weights}},
});
static_assert(options.size() == TILECAST_CONFIG_TRANSPOSED_WEIGHTS + 1);

/// Likewise, from TILECAST_CONFIG_FIRST_EXPERT on.
constexpr auto later_options = std::to_array<Option>({
    {"first_expert", IntOption{&Config::first_expert, INT32_MAX}},
    {"all_experts", IntOption{&Config::all_experts, INT32_MAX}},
    {"moe_tile_size", IntOption{.field = &Config::moe_tile_size, .max = 256, .unit = 8}},
    {"moe_format", IntOption{&Config::moe_format, TILECAST_MOE_FORMAT_NVFP4}},
    {"fc1_calibration", TensorOption{&Config::fc1_calibration}},
    {"fc2_calibration", TensorOption{&Config::fc2_calibration}},
    {"fc2_bias", TensorOption{&Config::fc2_bias}},
    {"fc2_schedule", IntOption{.field = &Config::fc2_schedule, .max = INT64_MAX, .min = -1}},
    {"valid_n", IntOption{&Config::valid_n, INT32_MAX}},
    {"valid_k", IntOption{&Config::valid_k, INT32_MAX}},
    {"activation_format", IntOption{&Config::activation_format, TILECAST_MOE_FORMAT_NVFP4}},
    {"scoring", IntOption{&Config::scoring, TILECAST_SCORING_SIGMOID}},
    {"renormalize", FlagOption{&Config::renormalize}},
    {"routing_scale", FloatOption{&Config::routing_scale, -largest, largest, "finite"}},
    {"score_bias", TensorOption{&Config::score_bias}},
    {"expert_groups", IntOption{&Config::expert_groups, codegen::max_expert_groups, 1}},
    {"top_groups", IntOption{&Config::top_groups, codegen::max_expert_groups}},
    {"shared_experts", IntOption{&Config::shared_experts, codegen::max_top_k - 1}},
    {"gated_shared_experts", FlagOption{&Config::gated_shared_experts}},
});
static_assert(TILECAST_CONFIG_FIRST_EXPERT + later_options.size() ==
              TILECAST_CONFIG_GATED_SHARED_EXPERTS + 1);

const Option& find_option(int option) {
  constexpr int first_later = TILECAST_CONFIG_FIRST_EXPERT;
  if (has_row(options, option)) return options[option];
  if (option < first_later || !has_row(later_options, option - first_later)) {
    refuse("option is {}, but must be 0 to {} or {} to {}", option, options.size() - 1, first_later,
           first_later + later_options.size() - 1);
  }
  return later_options[option - first_later];
}

/// Calls `use(storage, name)` if the option holds a `Value`.
template <class Value, class Use>
void use_option(tilecast_config_option option, Use use) {
  const Option& row = find_option(option);
  std::visit(
      [&]<class Storage>(const Storage& storage) {
        if constexpr (std::is_same_v<typename Storage::Value, Value>) {
          use(storage, row.name);
        } else {
          refuse("{0} has type {1}: use tilecast_config_set_{1} and tilecast_config_get_{1}",
                 row.name, Storage::type);
        }
      },
      row.storage);
}

template <class Value>
tilecast_status set(const char* call, tilecast_config config, tilecast_config_option option,
                    Value value) {
  return guard(call, [&] {
    Config& changed = configs.find(config, "config");
    use_option<Value>(
        option, [&](const auto& storage, const char* name) { storage.set(changed, name, value); });
  });
}

template <class Value>
tilecast_status get(const char* call, tilecast_config config, tilecast_config_option option,
                    Value* value) {
  return guard(call, [&] {
    Config shown = find_config(config);
    shown.alpha = shown.activation_alpha();
    shown.limit = shown.activation_limit();
    use_option<Value>(option, [&](const auto& storage, const char*) {
      required(value, "value") = shown.*storage.field;
    });
  });
}

}  // namespace

tilecast_status tilecast_config_create(tilecast_config* config) {
  return guard(__func__, [&] { configs.create({&required(config, "config"), 1}); });
}

tilecast_status tilecast_config_destroy(tilecast_config config) {
  return guard(__func__, [&] { configs.destroy({&config, 1}, "config"); });
}

tilecast_status tilecast_config_set_int(tilecast_config config, tilecast_config_option option,
                                        int64_t value) {
  return set(__func__, config, option, value);
}

tilecast_status tilecast_config_get_int(tilecast_config config, tilecast_config_option option,
                                        int64_t* value) {
  return get(__func__, config, option, value);
}

tilecast_status tilecast_config_set_float(tilecast_config config, tilecast_config_option option,
                                          float value) {
  return set(__func__, config, option, value);
}

tilecast_status tilecast_config_get_float(tilecast_config config, tilecast_config_option option,
                                          float* value) {
  return get(__func__, config, option, value);
}

tilecast_status tilecast_config_set_tensor(tilecast_config config, tilecast_config_option option,
                                           tilecast_tensor value) {
  return set(__func__, config, option, value);
}

tilecast_status tilecast_config_get_tensor(tilecast_config config, tilecast_config_option option,
                                           tilecast_tensor* value) {
  return get(__func__, config, option, value);
}
