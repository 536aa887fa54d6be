#include "runtime/manifest/layer_model.h"

#include "runtime/ops/checks.h"
#include "runtime/ops/operations.h"

namespace tilecast::runtime {
namespace {

constexpr tilecast_slot data = TILECAST_SLOT_DATA;

tilecast_dtype plain_dtype(std::int64_t format) {
  return dtype_of(static_cast<codegen::Format>(format));
}

std::int64_t format_number(NamedSlot slot) {
  return static_cast<std::int64_t>(is_plain(slot->dtype) ? format_of(slot->dtype)
                                                         : codegen::Format::bf16);
}

void describe_weights(Tensor& tensor, const LayerShape& shape, std::int64_t n, std::int64_t k) {
  const auto set_data = [&](tilecast_dtype dtype) {
    set_slot(tensor, data, {nullptr, dtype, 3, {shape.experts, n, k}, 0});
  };
  if (shape.weights < LayerShape::first_recipe) {
    return set_data(shape.weights == LayerShape::bf16 ? TILECAST_DTYPE_BF16 : TILECAST_DTYPE_FP16);
  }
  tensor.recipe = static_cast<tilecast_recipe>(shape.weights - LayerShape::first_recipe);
  const bool blocks = tensor.recipe == TILECAST_RECIPE_BLOCK_128X128;
  // Only the layout of byte scales bears on a kernel.
  if (tensor.recipe >= TILECAST_RECIPE_MXFP8) {
    tensor.scale_layout = static_cast<tilecast_scale_layout>(shape.scales);
  }
  set_data(tensor.recipe >= TILECAST_RECIPE_MXFP4 ? TILECAST_DTYPE_E2M1 : TILECAST_DTYPE_E4M3);
  tilecast_buffer scales = plan_slot({tensor, "weights"}, TILECAST_SLOT_SCALE_INV);
  // Each expert starts a new block.
  if (blocks) {
    scales = {nullptr,
              scales.dtype,
              3,
              {shape.experts, ceil_div(n, scale_block_size), scales.shape[1]},
              0};
  }
  set_slot(tensor, TILECAST_SLOT_SCALE_INV, scales);
  if (tensor.recipe == TILECAST_RECIPE_NVFP4) {
    set_slot(tensor, TILECAST_SLOT_AMAX, plan_slot({tensor, "weights"}, TILECAST_SLOT_AMAX));
  }
}

tilecast_tensor as_matrix(tilecast_tensor handle, tilecast_dtype dtype, tile::Extents shape) {
  set_slot(find_tensor(handle, "option"), data,
           {nullptr, dtype, 2, {shape.rows, shape.columns}, 0});
  return handle;
}

}  // namespace

LayerModel::Options::Options() { create_tensors(TILECAST_RECIPE_PER_TENSOR, handles); }

LayerModel::Options::~Options() { destroy_tensors(handles); }

LayerModel::LayerModel(const LayerShape& shape) : shape_(shape) {
  describe_weights(fc1_weights_, shape, 2 * shape.intermediate, shape.hidden);
  describe_weights(fc2_weights_, shape, shape.hidden, shape.intermediate);
  const auto [first_bias, second_bias, channel_scales, number] = options_.handles;
  const auto bias = [&](tilecast_tensor handle, std::int64_t vector, std::int64_t n) {
    return vector == 0 ? nullptr : as_matrix(handle, plain_dtype(vector - 1), {shape.experts, n});
  };
  config_.bias = bias(first_bias, shape.bias, 2 * shape.intermediate);
  config_.fc2_bias = bias(second_bias, shape.fc2_bias, shape.hidden);
  if (shape.channel_scales != 0) {
    config_.channel_scales =
        as_matrix(channel_scales, TILECAST_DTYPE_FP32, {shape.experts, 2 * shape.intermediate});
  }
  as_matrix(number, TILECAST_DTYPE_FP32, {1, 1});
  if (shape.scalars != 0) config_.swiglu_alpha = number;
  if (shape.calibrated != 0 || shape.format == TILECAST_MOE_FORMAT_FP8_PER_TENSOR) {
    config_.fc1_calibration = config_.fc2_calibration = number;
  }
  if (shape.halves != 0) config_.gate_layout = TILECAST_GATE_HALVES_UP_FIRST;
  config_.all_experts = shape.all_experts;
  config_.moe_format = shape.format;
  config_.moe_tile_size = shape.tile_size;
  config_.power_of_two_scales = shape.power_of_two != 0;
  config_.mx_floor_scales = shape.mx_floor != 0;
  config_.nvfp4_reciprocal_order = shape.nvfp4_reciprocal != 0;
  config_.nvfp4_prescaled = shape.calibrated == 0;
}

LayerRequest LayerModel::request(std::int64_t tokens) {
  const auto matrix = [&](Tensor& tensor, const char* name, tilecast_dtype dtype,
                          std::int64_t width) {
    set_slot(tensor, data, {nullptr, dtype, 2, {tokens, width}, 0});
    return NamedTensor(tensor, name);
  };
  const tilecast_dtype ids = shape_.int64_ids != 0 ? TILECAST_DTYPE_INT64 : TILECAST_DTYPE_INT32;
  const tilecast_dtype weights = plain_dtype(shape_.routing_weights);
  return {matrix(input_, "input", plain_dtype(shape_.input), shape_.hidden),
          matrix(expert_ids_, "expert_ids", ids, shape_.top_k)[data],
          matrix(routing_weights_, "routing_weights", weights, shape_.top_k)[data],
          {fc1_weights_, "fc1_weights"},
          {fc2_weights_, "fc2_weights"},
          matrix(output_, "output", plain_dtype(shape_.output), shape_.hidden)[data],
          config_};
}

LayerShape shape_of(const LayerRequest& request) {
  const Config& config = request.config;
  const NamedTensor weights = request.fc2_weights;
  const Shape& extents = weights[data]->shape;
  const tilecast_dtype dtype = weights[data]->dtype;
  const std::int64_t plain = dtype == TILECAST_DTYPE_FP16 ? LayerShape::fp16 : LayerShape::bf16;
  const auto vector = [](tilecast_tensor bias) {
    return bias == nullptr ? 0 : 1 + format_number(data_of(bias, "config.bias"));
  };
  const auto flag = [](bool set) -> std::int64_t { return set ? 1 : 0; };
  return {.hidden = extents[1],
          .intermediate = extents[2],
          .experts = extents[0],
          .all_experts = config.all_experts,
          .top_k = request.expert_ids->width,
          .weights = is_plain(dtype) ? plain : LayerShape::first_recipe + weights->recipe,
          .scales = has_byte_scales(weights) ? weights->scale_layout : TILECAST_SCALES_ROW_MAJOR,
          .format = config.moe_format,
          .halves = flag(config.gate_layout == TILECAST_GATE_HALVES_UP_FIRST ||
                         config.gate_layout == TILECAST_GATE_HALVES_GATE_FIRST),
          .input = format_number(request.input[data]),
          .output = format_number(request.output),
          .routing_weights = format_number(request.routing_weights),
          .int64_ids = flag(request.expert_ids->dtype == TILECAST_DTYPE_INT64),
          .bias = vector(config.bias),
          .fc2_bias = vector(config.fc2_bias),
          .channel_scales = flag(config.channel_scales != nullptr),
          .scalars = flag(config.swiglu_alpha != nullptr || config.swiglu_beta != nullptr ||
                          config.swiglu_limit != nullptr),
          .calibrated = flag(config.fc1_calibration != nullptr),
          .power_of_two = flag(config.power_of_two_scales),
          .mx_floor = flag(config.mx_floor_scales),
          .nvfp4_reciprocal = flag(config.nvfp4_reciprocal_order),
          .tile_size = config.moe_tile_size};
}

}  // namespace tilecast::runtime
