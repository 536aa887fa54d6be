// A layer's steps: each is checked as the call of its own would be, and only then do any launch.
#include <array>
#include <span>

#include "runtime/gemm/choice.h"
#include "runtime/manifest/record.h"
#include "runtime/moe/combine.h"
#include "runtime/moe/plan.h"
#include "runtime/ops/checks.h"
#include "runtime/ops/jobs.h"
#include "runtime/ops/workspace.h"

namespace tilecast::runtime {
namespace {

using codegen::Operand;

bool is_needed(const Tensor& tensor) { return tensor[TILECAST_SLOT_DATA].present(); }

NamedSlot own_data(const Tensor& tensor, const char* role) {
  return {&tensor[TILECAST_SLOT_DATA], role};
}

/// A step sees only its own tensors, but the output and the workspace may overlap those of none.
void include_tensors(Call& call, const LayerRequest& request) {
  const Config& config = request.config;
  const auto read = [&](NamedSlot slot) { call.include(Matrix(slot), Access::read, 1); };
  call.bind(Operand::input, request.input[TILECAST_SLOT_DATA], Access::read);
  call.bind(Operand::output, request.output, Access::write);
  call.allow_identical(Operand::input, Operand::output);
  for (const NamedSlot slot :
       {request.expert_ids, request.routing_weights, request.fc1_weights[TILECAST_SLOT_DATA],
        request.fc2_weights[TILECAST_SLOT_DATA]}) {
    read(slot);
  }
  for (const NamedTensor tensor : {request.input, request.fc1_weights, request.fc2_weights}) {
    read(tensor[TILECAST_SLOT_SCALE_INV]);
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
}

/// The options that all steps share.
Config common_config(const Config& layer, std::int64_t tile_size) {
  Config config;
  config.power_of_two_scales = layer.power_of_two_scales;
  config.group_epsilon = layer.group_epsilon;
  config.mx_floor_scales = layer.mx_floor_scales;
  config.nvfp4_reciprocal_order = layer.nvfp4_reciprocal_order;
  config.nvfp4_prescaled = layer.nvfp4_prescaled;
  config.main_loop = layer.main_loop;
  config.orientation = layer.orientation;
  config.tile_size = tile_size;
  return config;
}

Config fc1_config(const Config& layer, Config config) {
  config.channel_scales = layer.channel_scales;
  config.bias = layer.bias;
  config.swiglu = true;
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

/// A layer's kernels, in order. It starts with those of routing.
class Steps {
 public:
  Steps(LayerPlan& plan, Device& device, tilecast_stream stream)
      : plan_(plan), device_(device), stream_(stream) {
    for (const codegen::KernelSpec& spec : plan.routing.specs) add(spec, plan.routing.call);
  }

  void add(Job& job) {
    add(job.spec, job.call);
    steps_.push_back({.job = &job});
  }

  void add(Product& product, const char* schedule_option) {
    product.place_dequantized(plan_.dequantized);
    if (product.dequantization) add(*product.dequantization);
    choose_schedule(product, device_.info(), schedule_option);
    add(product.spec, product.call);
    steps_.push_back({.product = &product});
  }

  /// Finds all the kernels, and only then launches them.
  void launch(const LayerRequest& request) {
    const ListedCall listed(request, {specs_.data(), specs_.size()});
    std::array<const Kernel*, max_kernels> found{};
    const auto kernels = std::span(found).first(specs_.size());
    find_kernels(device_, {specs_.data(), specs_.size()}, kernels);
    std::size_t next = plan_.routing.specs.size();
    plan_.routing.launch(kernels.first(next), plan_.routing_scratch, stream_);
    for (const auto& [job, product] : steps_) {
      const Kernel& kernel = *kernels[next++];
      if (job != nullptr) {
        launch_over(kernel, job->domain, job->call.arguments, stream_);
      } else {
        runtime::launch(*product, device_, kernel, stream_);
      }
    }
  }

 private:
  /// Two for routing, three for each product, and combine.
  static constexpr std::size_t max_kernels = 9;

  struct Step {
    Job* job = nullptr;
    Product* product = nullptr;
  };

  void add(const codegen::KernelSpec& spec, const Call& call) {
    (void)call.device(stream_);  // Checks the alignments that this kernel needs.
    specs_.emplace_back(spec).target = device_.info().target;
  }

  LayerPlan& plan_;
  Device& device_;
  tilecast_stream stream_;
  boost::container::static_vector<codegen::KernelSpec, max_kernels> specs_;
  boost::container::static_vector<Step, max_kernels> steps_;
};

/// The same, for no device.
struct PlannedSteps {
  void add(const Job& job) { kernels.push_back({job.spec}); }

  void add(const Product& product, const char* /*schedule_option*/) {
    if (product.dequantization) add(*product.dequantization);
    kernels.push_back(plan_kernel(product));
  }

  std::vector<PlannedKernel> kernels;
};

/// Calls `make_steps` once routing is bound, adds the other steps to its result, and hands that to
/// `finish` while they are alive.
void walk_steps(const LayerRequest& request, LayerPlan& plan, const auto& make_steps,
                const auto& finish) {
  const Tables routed{
      own_data(plan.route_map, "route_map"), own_data(plan.tile_batches, "tile_batches"),
      own_data(plan.tile_limits, "tile_limits"), own_data(plan.live_tiles, "live_tiles"),
      own_data(plan.padded_rows, "padded_rows")};
  Tables unrouted = routed;
  unrouted.route_map = {};
  const NamedSlot inverse_map = own_data(plan.inverse_map, "inverse_map");
  plan.routing.bind_tables(routed, plan.tile_size);
  plan.routing.bind_inverse_map(inverse_map);

  auto steps = make_steps();

  const Config common = common_config(request.config, plan.tile_size);
  NamedTensor activations = request.input;
  Job quantize_input;
  if (is_needed(plan.quantized_input)) {
    activations = {plan.quantized_input, "quantized_input"};
    prepare_quantize(quantize_input, request.input, activations, common);
    quantize_input.spec.moe.independent = true;
    steps.add(quantize_input);
  }

  const NamedTensor intermediate(plan.intermediate, "intermediate");
  const bool fused = !is_needed(plan.unquantized_intermediate);
  const NamedTensor gated =
      fused ? intermediate : NamedTensor(plan.unquantized_intermediate, "unquantized_intermediate");
  const Config first = fc1_config(request.config, common);
  Product fc1({activations, request.fc1_weights, gated, nullptr, first, &routed}, true);
  steps.add(fc1, "gemm_schedule");
  Job quantize_intermediate;
  if (!fused) {
    prepare_quantize(quantize_intermediate, gated, intermediate, common);
    steps.add(quantize_intermediate);
  }

  const NamedTensor expert_outputs(plan.expert_outputs, "expert_outputs");
  const Config second = fc2_config(request.config, common);
  Product fc2({intermediate, request.fc2_weights, expert_outputs, nullptr, second, &unrouted},
              true);
  steps.add(fc2, "fc2_schedule");

  Job combine;
  prepare_combine(combine, expert_outputs[TILECAST_SLOT_DATA], inverse_map, request.routing_weights,
                  request.output);
  steps.add(combine);
  finish(steps);
}

}  // namespace

void run_layer(const LayerRequest& request, tilecast_stream stream) {
  LayerPlan plan(request);
  if (request.output->rows == 0) return;
  Call call;
  include_tensors(call, request);
  Workspace workspace(call, request.config, plan.workspace_size());
  Device& device = call.device(stream);
  plan.place(workspace.acquire(device, stream), device.info().id);
  walk_steps(
      request, plan, [&] { return Steps(plan, device, stream); },
      [&](Steps& steps) { steps.launch(request); });
}

std::vector<PlannedKernel> plan_kernels(const LayerRequest& request) {
  LayerPlan plan(request);
  std::vector<PlannedKernel> kernels;
  for (const codegen::KernelSpec& spec : plan.routing.specs) kernels.push_back({spec});
  walk_steps(
      request, plan, [&] { return PlannedSteps{std::move(kernels)}; },
      [&](PlannedSteps& steps) { kernels = std::move(steps.kernels); });
  return kernels;
}

}  // namespace tilecast::runtime
