#include "runtime/moe/plan.h"

#include "runtime/moe/combine.h"
#include "runtime/moe/sizes.h"
#include "runtime/ops/axes.h"
#include "runtime/ops/checks.h"
#include "runtime/ops/operations.h"
#include "runtime/ops/workspace.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

/// Returns the experts.
std::int64_t check_shapes(const LayerRequest& request) {
  const NamedSlot input = request.input[TILECAST_SLOT_DATA];
  const NamedSlot fc1 = request.fc1_weights[TILECAST_SLOT_DATA];
  const NamedSlot fc2 = request.fc2_weights[TILECAST_SLOT_DATA];
  for (const NamedSlot slot : {input, fc1, fc2}) check_present(slot);
  plain_format(request.output);
  plain_format(request.routing_weights);
  check_top_k(request.expert_ids);
  check_like_slots(request.routing_weights, request.expert_ids);
  if (fc1->shape.size() != 3 || fc1->elements() == 0 || fc1->shape[1] % 32 != 0 ||
      fc1->width % 16 != 0) {
    refuse(
        "{} has shape {}, but must be [experts, 2 * intermediate, hidden], where both sizes are "
        "positive multiples of 16",
        fc1.name(), fc1.shape_text());
  }
  const std::int64_t experts = fc1->shape[0];
  const std::int64_t hidden = fc1->width;
  if (fc2->shape != Shape{experts, hidden, fc1->shape[1] / 2}) {
    refuse("{} has shape {}, but must be [{}, {}, {}] to go with {}, which has shape {}",
           fc2.name(), fc2.shape_text(), experts, hidden, fc1->shape[1] / 2, fc1.name(),
           fc1.shape_text());
  }
  for (const NamedSlot slot : {input, request.output}) {
    if (slot->rows == request.expert_ids->rows && slot->width == hidden) continue;
    refuse("{} has shape {}, but needs the {} tokens of {} and the hidden size {} of {}",
           slot.name(), slot.shape_text(), request.expert_ids->rows, request.expert_ids.name(),
           hidden, fc1.name());
  }
  check_same_row_axes(input, request.expert_ids);
  check_same_row_axes(request.output, request.expert_ids);
  if (request.config.fc2_bias != nullptr) {
    // The product would refuse it under the name of its own option.
    const NamedSlot bias = data_of(request.config.fc2_bias, "config.fc2_bias");
    plain_format(bias);
    check_bias(bias, {experts, hidden});
  }
  return experts;
}

void check_input_dtype(const LayerRequest& request, const ActivationFormat& format) {
  const NamedSlot input = request.input[TILECAST_SLOT_DATA];
  if (!is_plain(input->dtype) || format.quantized() || input->dtype == format.dtype) return;
  refuse("{} is {}, but must be {}, as {} takes it unquantized and the layer does not cast it",
         input.name(), dtype_name(input->dtype), dtype_name(format.dtype),
         request.fc1_weights.name);
}

/// What the GEMMs write where they do not quantize. Their results can pass FP16's range though the
/// output does not, and next to a quantized operand's error BF16's rounding is small.
tilecast_dtype result_dtype(const LayerRequest& request) {
  const tilecast_dtype output = request.output->dtype;
  const bool fp16_weights = request.fc2_weights[TILECAST_SLOT_DATA]->dtype == TILECAST_DTYPE_FP16;
  return output == TILECAST_DTYPE_FP16 && !fp16_weights ? TILECAST_DTYPE_BF16 : output;
}

}  // namespace

LayerPlan::LayerPlan(const LayerRequest& request)
    : routing(request.expert_ids, check_shapes(request), request.config.first_expert) {
  const Config& config = request.config;
  const NamedSlot fc2 = request.fc2_weights[TILECAST_SLOT_DATA];
  const std::int64_t experts = fc2->shape[0];
  const std::int64_t hidden = fc2->shape[1];
  const std::int64_t tokens = request.expert_ids->rows;
  const std::int64_t top_k = request.expert_ids->width;
  tile_size = config.moe_tile_size != 0
                  ? config.moe_tile_size
                  : default_tile_size({tokens, top_k, std::max(config.all_experts, experts)});
  const std::int64_t tiles = most_tiles({tokens, top_k, experts}, tile_size);
  const std::int64_t rows = tiles * tile_size;
  const ActivationFormat result{result_dtype(request)};
  const ActivationFormat first =
      is_plain(request.input[TILECAST_SLOT_DATA]->dtype)
          ? activation_format(request.fc1_weights, config, config.fc1_calibration,
                              "config.fc1_calibration")
          : result;
  const ActivationFormat second = activation_format(
      request.fc2_weights, config, config.fc2_calibration, "config.fc2_calibration");
  check_input_dtype(request, first);
  if (tokens == 0) return;

  const auto expands = [](const ActivationFormat& format) {
    return format.recipe >= TILECAST_RECIPE_MXFP8;
  };
  const std::int64_t expanded_tokens =
      expands(first) || has_byte_scales(request.input) ? tokens : 0;
  bytes_ = padded_part(routing.scratch_bytes()) +
           std::max(dequantized_bytes(expanded_tokens, hidden),
                    dequantized_bytes(expands(second) ? rows : 0, fc2->width));
  const ActivationFormat indices{TILECAST_DTYPE_INT32};
  add(route_map, indices, 1, rows);
  for (Tensor* table : {&tile_batches, &tile_limits}) {
    // Room as for the smallest tiles, so that the workspace never shrinks as the tokens grow.
    const std::size_t end = bytes_ + padded_part(bytes_of(indices.dtype, rows / 8));
    add(*table, indices, 1, tiles);
    bytes_ = end;
  }
  add(live_tiles, indices, 1, 1);
  add(padded_rows, indices, 1, 1);
  add(inverse_map, indices, tokens, top_k);
  if (first.quantized()) add(quantized_input, first, tokens, hidden);
  if (second.recipe == TILECAST_RECIPE_PER_ROW) {
    add(unquantized_intermediate, result, rows, fc2->width);
  }
  add(intermediate, second, rows, fc2->width);
  add(expert_outputs, result, rows, hidden);
}

void LayerPlan::add(Tensor& tensor, tilecast_slot slot, const tilecast_buffer& shape) {
  set_slot(tensor, slot, shape);
  parts_.emplace_back(&tensor.slots[slot], bytes_);
  bytes_ += padded_part(bytes_of(shape.dtype, tensor[slot].elements()));
}

void LayerPlan::add(Tensor& tensor, const ActivationFormat& format, std::int64_t rows,
                    std::int64_t width) {
  tensor.recipe = format.recipe;
  tensor.scale_layout = format.layout;
  add(tensor, TILECAST_SLOT_DATA, {nullptr, format.dtype, 2, {rows, width}, 0});
  if (!format.quantized()) return;
  add(tensor, TILECAST_SLOT_SCALE_INV, plan_slot({tensor, "workspace"}, TILECAST_SLOT_SCALE_INV));
  if (format.calibration.slot == nullptr) return;
  set_slot(tensor,
           format.recipe == TILECAST_RECIPE_NVFP4 ? TILECAST_SLOT_AMAX : TILECAST_SLOT_SCALE,
           get_slot(format.calibration.tensor(), TILECAST_SLOT_DATA));
}

std::size_t LayerPlan::workspace_size() const { return workspace_bytes(bytes_); }

void LayerPlan::place(char* workspace, tilecast_device device) {
  for (Tensor* tensor :
       {&route_map, &tile_batches, &tile_limits, &live_tiles, &padded_rows, &inverse_map,
        &quantized_input, &unquantized_intermediate, &intermediate, &expert_outputs}) {
    tensor->device = device;
    // The driver is not asked: memory that is borrowed during a capture is not mapped yet.
    for (Slot& slot : tensor->slots) slot.located.store(device, std::memory_order_relaxed);
  }
  for (const auto& [slot, offset] : parts_) slot->data = workspace + offset;
  routing_scratch = workspace;
  dequantized = workspace + padded_part(routing.scratch_bytes());
}

}  // namespace tilecast::runtime
