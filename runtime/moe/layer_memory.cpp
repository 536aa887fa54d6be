#include "runtime/moe/layer_memory.h"

#include "runtime/gemm/programs.h"
#include "runtime/gemm/repack.h"
#include "runtime/moe/routing.h"
#include "runtime/ops/axes.h"
#include "runtime/ops/checks.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

/// Returns the experts.
std::int64_t check_shapes(const LayerRequest& request, bool gated) {
  const std::int64_t halves = gated ? 2 : 1;
  const NamedSlot input = request.input[TILECAST_SLOT_DATA];
  const NamedSlot fc1 = request.fc1_weights[TILECAST_SLOT_DATA];
  const NamedSlot fc2 = request.fc2_weights[TILECAST_SLOT_DATA];
  for (const NamedSlot slot : {input, fc1, fc2}) check_present(slot);
  plain_format(request.output);
  plain_format(request.routing_weights);
  check_top_k(request.expert_ids);
  check_like_slots(request.routing_weights, request.expert_ids);
  if (fc1->shape.size() != 3 || fc1->elements() == 0 || fc1->shape[1] % (16 * halves) != 0 ||
      fc1->width % 16 != 0) {
    refuse(
        "{} has shape {}, but must be [experts, {}intermediate, hidden], where both sizes are "
        "positive multiples of 16",
        fc1.name(), fc1.shape_text(), gated ? "2 * " : "");
  }
  const std::int64_t experts = fc1->shape[0];
  const std::int64_t hidden = fc1->width;
  if (request.choices != nullptr) request.choices->top_k.check_experts(experts, request.config);
  if (fc2->shape != Shape{experts, hidden, fc1->shape[1] / halves}) {
    refuse("{} has shape {}, but must be [{}, {}, {}] to go with {}, which has shape {}",
           fc2.name(), fc2.shape_text(), experts, hidden, fc1->shape[1] / halves, fc1.name(),
           fc1.shape_text());
  }
  for (const NamedSlot slot : {input, request.output}) {
    if (slot->rows == request.expert_ids->rows && slot->width == hidden) continue;
    refuse("{} has shape {}, but needs the {} tokens of {} and the hidden size {} of {}",
           slot.name(), slot.shape_text(), request.expert_ids->rows, request.expert_ids.name(),
           hidden, fc1.name());
  }
  const NamedSlot tokens =
      request.choices != nullptr ? request.choices->top_k.logits : request.expert_ids;
  check_same_row_axes(input, tokens);
  check_same_row_axes(request.output, tokens);
  if (request.config.fc2_bias != nullptr) {
    // The GEMM would refuse it under the name of its own option.
    const NamedSlot bias = data_of(request.config.fc2_bias, "config.fc2_bias");
    plain_format(bias);
    check_bias(bias, {experts, hidden});
  }
  return experts;
}

void check_input_dtype(const LayerRequest& request, const ActivationFormat& format) {
  const NamedSlot input = request.input[TILECAST_SLOT_DATA];
  const bool decodes = !is_plain(request.fc1_weights[TILECAST_SLOT_DATA]->dtype);
  if (!is_plain(input->dtype) || format.quantized() || input->dtype == dtype_of(format.codes) ||
      (decodes && input->dtype == TILECAST_DTYPE_FP16)) {
    return;
  }
  refuse("{} is {}, but must be {}, as {} takes it unquantized and the layer does not cast it",
         input.name(), dtype_name(input->dtype),
         decodes ? "BF16 or FP16" : info(format.codes).label, request.fc1_weights.name);
}

void check_programs(const GemmPrograms& programs) {
  if (programs.decoder) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "the config has a decoder, which is for tilecast_gemm and tilecast_batched_gemm; a layer "
         "takes weights in the built-in recipes");
  }
  for (const GemmPrograms::Tensor& tensor : programs.tensors) {
    const codegen::Parameter& view = *tensor.view;
    if (!view.written && (view.view.per.rows == 0 || view.count >= 0)) continue;
    refuse(
        "{} is written or has an entry for each row, but a layer orders its rows by itself, so "
        "its activation can only read what all rows of an expert share",
        view.name);
  }
}

/// Square weights would pass for their own transposes.
void check_no_gemm_options(const Config& config) {
  for (const auto& [is_set, option] :
       {std::pair{config.transposed_weights, "transposed_weights"},
        {config.transposed_activations, "transposed_activations"},
        {config.grouped_along_k, "grouped_along_k"},
        {config.valid_n != 0, "valid_n"},
        {config.valid_k != 0, "valid_k"},
        {config.activation_format != TILECAST_MOE_FORMAT_AUTO, "activation_format"},
        {config.gather_rows != nullptr, "gather_rows"}}) {
    if (is_set) refuse("config.{} is set, but is not for a layer", option);
  }
}

codegen::Gemm activation_of(Config config) {
  check_no_gemm_options(config);
  if (config.programs) {
    check_programs(*config.programs);
  } else if (config.activation == TILECAST_ACTIVATION_NONE) {
    config.swiglu = true;
  }
  codegen::Gemm gemm;
  describe_activation(gemm, config);
  return gemm;
}

}  // namespace

Choices::Choices(NamedSlot logits, std::int64_t count, const Config& config)
    : top_k(logits, count, config) {
  workspace.add(ids, {codegen::Format::int32}, logits->rows, top_k.slots());
  workspace.add(weights, {codegen::Format::fp32}, logits->rows, top_k.slots());
  top_k.bind_results({&ids[TILECAST_SLOT_DATA], "expert_ids"},
                     {&weights[TILECAST_SLOT_DATA], "routing_weights"});
}

LayerMemory::LayerMemory(const LayerRequest& request)
    : activation(activation_of(request.config)),
      routing(request.expert_ids, check_shapes(request, activation.gated),
              request.config.first_expert) {
  const Config& config = request.config;
  const NamedSlot fc2 = request.fc2_weights[TILECAST_SLOT_DATA];
  const std::int64_t experts = fc2->shape[0];
  const std::int64_t hidden = fc2->shape[1];
  const std::int64_t tokens = request.expert_ids->rows;
  const std::int64_t top_k = request.expert_ids->width;
  tile_size =
      layer_tile_size({tokens, top_k, experts}, request.all_experts(), config.moe_tile_size);
  const std::int64_t tiles = most_tiles({tokens, top_k, experts}, tile_size);
  const std::int64_t rows = tiles * tile_size;
  const ActivationFormat result{
      result_format(format_of(request.output->dtype), format_of(fc2->dtype))};
  const ActivationFormat first =
      is_plain(request.input[TILECAST_SLOT_DATA]->dtype)
          ? activation_format(request.fc1_weights, config, config.fc1_calibration,
                              "config.fc1_calibration")
          : result;
  const ActivationFormat second = activation_format(
      request.fc2_weights, config, config.fc2_calibration, "config.fc2_calibration");
  check_input_dtype(request, first);
  if (tokens == 0) return;

  const std::int64_t expanded_tokens =
      has_byte_scales(first.recipe) || has_byte_scales(request.input) ? tokens : 0;
  const auto repacked = [](NamedTensor weights, bool dequantizes, codegen::Format codes) {
    const codegen::Format operand = dequantizes ? codegen::Format::bf16 : codes;
    return repacks_first(weights, operand) ? repacked_bytes(weights, operand) : 0;
  };
  const codegen::Format input = format_of(request.input[TILECAST_SLOT_DATA]->dtype);
  const bool expands_intermediate = has_byte_scales(second.recipe);
  if (request.choices != nullptr) workspace_ = request.choices->workspace;
  routing_scratch = workspace_.reserve(routing.scratch_bytes());
  converted = workspace_.reserve(
      std::max(dequantized_bytes(expanded_tokens, hidden) +
                   repacked(request.fc1_weights, expanded_tokens != 0,
                            first.quantized() ? first.codes : input),
               dequantized_bytes(expands_intermediate ? rows : 0, fc2->width) +
                   repacked(request.fc2_weights, expands_intermediate, second.codes)));
  const ActivationFormat indices{codegen::Format::int32};
  workspace_.add(route_map, indices, 1, rows);
  for (Tensor* table : {&tile_batches, &tile_limits}) {
    // Room as for the smallest tiles, so that the workspace never shrinks as the tokens grow.
    const std::size_t end =
        workspace_.bytes + padded_part(bytes_of(TILECAST_DTYPE_INT32, rows / 8));
    workspace_.add(*table, indices, 1, tiles);
    workspace_.bytes = end;
  }
  workspace_.add(live_tiles, indices, 1, 2);  // With the count of claimed tiles.
  workspace_.add(padded_rows, indices, 1, 1);
  workspace_.add(inverse_map, indices, tokens, top_k);
  if (first.quantized()) workspace_.add(quantized_input, first, tokens, hidden);
  if (quantizes_apart(second.recipe, recipe_of(request.fc1_weights->recipe), tile_size)) {
    workspace_.add(unquantized_intermediate, result, rows, fc2->width);
  }
  workspace_.add(intermediate, second, rows, fc2->width);
  workspace_.add(expert_outputs, result, rows, hidden);
  few_tokens = {workspace_, {tokens, top_k, experts}, hidden, fc2->width, second.recipe};
}

std::size_t LayerMemory::workspace_size() const { return workspace_bytes(workspace_.bytes); }

}  // namespace tilecast::runtime
