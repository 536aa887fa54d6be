// A layer's steps: each is checked as the call of its own would be, and only then do any launch.
#include "codegen/spec/views.h"
#include "runtime/gemm/programs.h"
#include "runtime/moe/layer_memory.h"
#include "runtime/moe/routing.h"
#include "runtime/ops/checks.h"
#include "runtime/ops/jobs.h"

namespace tilecast::runtime {
namespace {

bool is_needed(const Tensor& tensor) { return tensor[TILECAST_SLOT_DATA].present(); }

NamedSlot own_data(const Tensor& tensor, const char* role) {
  return {&tensor[TILECAST_SLOT_DATA], role};
}

/// A step sees only its own tensors, but the output and the workspace may overlap those of none.
void include_tensors(Call& call, const LayerRequest& request) {
  const Config& config = request.config;
  const auto read = [&](NamedSlot slot) { call.include(Matrix(slot), Access::read, 1); };
  call.bind(operands::input, request.input[TILECAST_SLOT_DATA], Access::read);
  call.bind(operands::output, request.output, Access::write);
  call.allow_identical(operands::input, operands::output);
  for (const NamedSlot slot :
       {request.expert_ids, request.routing_weights, request.fc1_weights[TILECAST_SLOT_DATA],
        request.fc2_weights[TILECAST_SLOT_DATA]}) {
    read(slot);
  }
  if (request.choices != nullptr) {
    const TopK& top_k = request.choices->top_k;
    top_k.call.check_addresses();
    read(top_k.logits);
    if (top_k.bias.slot != nullptr) read(top_k.bias);
  }
  for (const NamedTensor tensor : {request.input, request.fc1_weights, request.fc2_weights}) {
    read(tensor[TILECAST_SLOT_SCALE_INV]);
    read(tensor[TILECAST_SLOT_ZERO_POINT]);
    if (tensor->recipe == TILECAST_RECIPE_NVFP4) read(tensor[TILECAST_SLOT_AMAX]);
  }
  for (const auto& [tensor, name] : {std::pair{config.bias, "config.bias"},
                                     {config.channel_scales, "config.channel_scales"},
                                     {config.fc2_bias, "config.fc2_bias"},
                                     {config.swiglu_alpha, "config.swiglu_alpha"},
                                     {config.swiglu_beta, "config.swiglu_beta"},
                                     {config.swiglu_limit, "config.swiglu_limit"},
                                     {config.fc1_calibration, "config.fc1_calibration"},
                                     {config.fc2_calibration, "config.fc2_calibration"}}) {
    if (tensor != nullptr) read(data_of(tensor, name));
  }
  if (!config.programs) return;
  for (const GemmPrograms::Tensor& tensor : config.programs->tensors) read(tensor.data());
}

/// The options that all steps share.
Config common_config(const Config& layer, std::int64_t tile_size) {
  Config config;
  config.power_of_two_scales = layer.power_of_two_scales;
  config.group_epsilon = layer.group_epsilon;
  config.mx_floor_scales = layer.mx_floor_scales;
  config.nvfp4_reciprocal_order = layer.nvfp4_reciprocal_order;
  config.nvfp4_prescaled = layer.nvfp4_prescaled;
  config.fast_accumulation = layer.fast_accumulation;
  config.main_loop = layer.main_loop;
  config.orientation = layer.orientation;
  config.tile_size = tile_size;
  return config;
}

Config fc1_config(const Config& layer, const codegen::Gemm& activation, Config config) {
  config.channel_scales = layer.channel_scales;
  config.bias = layer.bias;
  config.activation = info(activation.activation).activation;
  config.gated = activation.gated;
  config.programs = layer.programs;
  config.alpha = layer.alpha;
  config.limit = layer.limit;
  config.gate_layout = layer.gate_layout;
  config.swiglu_limit = layer.swiglu_limit;
  config.swiglu_alpha = layer.swiglu_alpha;
  config.swiglu_beta = layer.swiglu_beta;
  config.gemm_schedule = layer.gemm_schedule;
  return config;
}

Config fc2_config(const Config& layer, Config config) {
  config.bias = layer.fc2_bias;
  config.gemm_schedule = layer.fc2_schedule;
  return config;
}

/// As much of a valid request as a manifest's line can say.
codegen::LayerSpec spec_of(const LayerRequest& request, const codegen::Gemm& activation) {
  const Config& config = request.config;
  const NamedSlot weights = request.fc2_weights[TILECAST_SLOT_DATA];
  const codegen::Recipe recipe = recipe_of(weights.tensor().recipe);
  const auto vector = [](tilecast_tensor bias) {
    return bias == nullptr ? codegen::Vector::none : vector_format(data_of(bias, "config.bias"));
  };
  const codegen::Format input = format_of(request.input[TILECAST_SLOT_DATA]->dtype);
  const NamedTensor fc2 = request.fc2_weights;
  const bool repacked = fc2->weight_order != codegen::WeightOrder::standard;
  const bool integers = recipe == codegen::Recipe::int4;
  return {.hidden = weights->shape[1],
          .intermediate = weights->width,
          .experts = weights->shape[0],
          .all_experts = request.all_experts(),
          .top_k = request.expert_ids->width,
          .tile_size = static_cast<std::int32_t>(config.moe_tile_size),
          .weights = {recipe,
                      is_plain(weights->dtype) ? format_of(weights->dtype) : default_codes(recipe)},
          // Only the layout of byte scales bears on a kernel.
          .scales = static_cast<codegen::ScaleLayout>(
              has_byte_scales(recipe) && !repacked ? fc2->scale_layout : TILECAST_SCALES_ROW_MAJOR),
          .format = format_for(fc2->weight_order,
                               static_cast<codegen::LayerFormat>(config.moe_format), fc2.name),
          .activation = activation.activation,
          .gated = activation.gated,
          .gate = config.gate_is_interleaved() ? codegen::GateRows::interleaved
                                               : codegen::GateRows::halves,
          .input = is_plain(input) ? input : codegen::Format::bf16,
          .output = format_of(request.output->dtype),
          .routing_weights = format_of(request.routing_weights->dtype),
          .int64_ids = request.expert_ids->dtype == TILECAST_DTYPE_INT64,
          .bias = vector(config.bias),
          .fc2_bias = vector(config.fc2_bias),
          .channel_scales = config.channel_scales != nullptr,
          .scalars = config.swiglu_alpha != nullptr || config.swiglu_beta != nullptr ||
                     config.swiglu_limit != nullptr,
          .calibrated = config.fc1_calibration != nullptr,
          .power_of_two = config.power_of_two_scales,
          .mx_floor = config.mx_floor_scales,
          .nvfp4_reciprocal = config.nvfp4_reciprocal_order,
          .repacked = repacked,
          .fast_accumulation = config.fast_accumulation,
          .weight_group = static_cast<std::uint8_t>(
              integers && codegen::is_integer_group(fc2->group_size) ? fc2->group_size : 128),
          .weight_scales =
              integers ? format_of(fc2[TILECAST_SLOT_SCALE_INV]->dtype) : codegen::Format::bf16,
          .zero_points = weights->dtype == TILECAST_DTYPE_UINT4,
          .logits = request.choices != nullptr ? vector_format(request.choices->top_k.logits)
                                               : codegen::Vector::none};
}

}  // namespace

void run_layer(const LayerRequest& request, tilecast_stream stream) {
  LayerMemory memory(request);
  if (request.output->rows == 0) return;
  Call call;
  include_tensors(call, request);
  Plan plan;
  plan.need_workspace(memory.workspace_size(), request.config, call);
  Device& device = call.device(stream);
  // Each kernel may need more alignment than that.
  const auto add_job = [&](const Job& job) {
    job.call.check_addresses();
    add_step(plan, job);
  };
  const auto add_gemm = [&](GemmCall& gemm, const char* schedule_option) {
    gemm.call.check_addresses();
    gemm.place_converted(memory.converted);
    add_steps(plan, gemm, device.info(), schedule_option);
  };

  const Tables routed{
      own_data(memory.route_map, "route_map"),     own_data(memory.tile_batches, "tile_batches"),
      own_data(memory.tile_limits, "tile_limits"), own_data(memory.live_tiles, "live_tiles"),
      own_data(memory.padded_rows, "padded_rows"), true};
  Tables unrouted = routed;
  unrouted.route_map = {};
  const NamedSlot inverse_map = own_data(memory.inverse_map, "inverse_map");
  memory.routing.bind_tables(routed, memory.tile_size);
  memory.routing.bind_inverse_map(inverse_map);

  memory.routing.call.check_addresses();
  if (request.choices != nullptr) request.choices->top_k.add_step(plan);
  memory.routing.add_steps(plan, memory.routing_scratch);

  const Config common = common_config(request.config, memory.tile_size);
  NamedTensor activations = request.input;
  Job quantize_input;
  if (is_needed(memory.quantized_input)) {
    activations = {memory.quantized_input, "quantized_input"};
    prepare_quantize(quantize_input, request.input, activations, common);
    quantize_input.spec.moe.independent = true;
    add_job(quantize_input);
  }

  const NamedTensor intermediate(memory.intermediate, "intermediate");
  const bool fused = !is_needed(memory.unquantized_intermediate);
  const NamedTensor gated =
      fused ? intermediate
            : NamedTensor(memory.unquantized_intermediate, "unquantized_intermediate");
  const Config first = fc1_config(request.config, memory.activation, common);
  GemmCall fc1({activations, request.fc1_weights, gated, nullptr, first, &routed}, true);
  add_gemm(fc1, "gemm_schedule");
  Job quantize_intermediate;
  if (!fused) {
    prepare_quantize(quantize_intermediate, gated, intermediate, common);
    add_job(quantize_intermediate);
  }

  const NamedTensor expert_outputs(memory.expert_outputs, "expert_outputs");
  const Config second = fc2_config(request.config, common);
  GemmCall fc2({intermediate, request.fc2_weights, expert_outputs, nullptr, second, &unrouted},
               true);
  add_gemm(fc2, "fc2_schedule");

  Job combine;
  prepare_combine(combine, expert_outputs[TILECAST_SLOT_DATA], inverse_map, request.routing_weights,
                  request.output);
  add_job(combine);
  fuse_layer(plan, memory.few_tokens, request.config.moe_tile_size);
  plan.layer = spec_of(request, memory.activation);
  run(plan, device, stream);
}

}  // namespace tilecast::runtime
