#include "runtime/moe/few_tokens.h"

#include "runtime/moe/top_k.h"

namespace tilecast::runtime {
namespace {

using codegen::Format;
using codegen::Operation;
using codegen::Recipe;
using codegen::Vector;

constexpr std::int64_t tile_rows = codegen::max_few_tokens;

/// Each expert that a token chose has one.
std::int64_t most_few_tiles(const RoutingShape& shape) {
  return std::min(std::min(shape.tokens, tile_rows) * shape.top_k, shape.experts);
}

/// Those that it lacks are null.
struct LayerSteps {
  explicit LayerSteps(const Plan& plan) : combine(&plan.steps.back()) {
    for (const Step& step : plan.steps) {
      const codegen::KernelSpec& spec = step.spec;
      if (spec.operation == Operation::route) {
        (spec.moe.source == codegen::RouteSource::logits ? top_k : route) = &step;
      } else if (spec.operation == Operation::quantize) {
        (fc1 == nullptr ? fc1_quantizer : fc2_quantizer) = &step;
      } else if (step.is_gemm()) {
        (fc1 == nullptr ? fc1 : fc2) = &step;
      } else if (&step != combine) {
        converts = true;
      }
    }
  }

  [[nodiscard]] bool can_fuse() const {
    return !converts &&
           (top_k != nullptr ? top_k : route)->spec.moe.experts <= codegen::max_few_experts &&
           can_feed(*fc1, fc1_quantizer) && can_feed(*fc2, fc2_quantizer) &&
           (fc1_quantizer != nullptr || is_plain(fc1->spec.input)) && fc1->scalars.empty() &&
           combine->spec.align >= 4;
  }

  const Step* top_k = nullptr;
  const Step* route = nullptr;
  const Step* fc1_quantizer = nullptr;
  const Step* fc1 = nullptr;
  const Step* fc2_quantizer = nullptr;
  const Step* fc2 = nullptr;
  const Step* combine;
  bool converts = false;  ///< It dequantizes activations, or repacks weights.
};

void route_in_kernel(Step& gemm, const LayerSteps& steps, const FewTokensMemory& memory) {
  const RoutingShape shape{steps.combine->domain.whole.rows, steps.combine->spec.moe.top_k,
                           gemm.sizes.batches};
  gemm.spec.gemm.batches = codegen::Batches::few;
  gemm.spec.gemm.routed = false;
  codegen::GemmSizes& sizes = gemm.sizes;
  sizes.tokens = static_cast<std::uint32_t>(shape.tokens);
  sizes.slots = static_cast<std::uint32_t>(shape.top_k);
  sizes.first_expert = steps.route->arguments.integer(operands::first_expert);
  sizes.tile_size = tile_rows;
  sizes.tiles = static_cast<std::uint32_t>(most_few_tiles(shape));
  sizes.rows = sizes.tiles * sizes.tile_size;
  sizes.has_claims = 0;

  Arguments& arguments = gemm.arguments;
  arguments.set(operands::arrivals, Place{memory.arrivals});
  if (steps.top_k != nullptr) {
    gemm.spec.moe = steps.top_k->spec.moe;
    sizes.router = router_of(*steps.top_k);
    arguments.set(operands::choices, steps.top_k->arguments.place(operands::logits));
    arguments.set(operands::routing_weights, steps.top_k->arguments.place(operands::score_bias));
    return;
  }
  codegen::Moe& moe = gemm.spec.moe;
  moe = {.experts = steps.route->spec.moe.experts,
         .int64 = steps.route->spec.moe.int64,
         .weights = steps.combine->spec.moe.weights};
  const std::uint64_t id_bytes = moe.int64 ? sizeof(std::int64_t) : sizeof(std::int32_t);
  arguments.set(operands::choices, Place{steps.route->arguments.place(operands::source).address,
                                         sizes.slots * id_bytes});
  arguments.set(operands::routing_weights, steps.combine->arguments.place(operands::scale));
}

/// FC1 would need all 128 columns of a group in one tile, which leaves too few tiles.
void quantize_in_second(Step& fc1, Step& fc2, const LayerSteps& steps, Place between) {
  const Step& quantizer = steps.fc2_quantizer != nullptr ? *steps.fc2_quantizer : *steps.fc1;
  fc2.spec.gemm.quantizes = Vector::fp32;
  fc2.spec.gemm.quantizes_to_powers = quantizer.spec.power_of_two;
  fc2.sizes.activation_epsilon = quantizer.arguments.real(operands::epsilon);
  fc2.arguments.set(operands::activations, between);
  fc1.spec.output = Format::fp32;
  fc1.spec.recipe = Recipe::tensor;
  fc1.arguments.set(operands::output, between);
}

}  // namespace

FewTokensMemory::FewTokensMemory(WorkspaceTensors& workspace, const RoutingShape& shape,
                                 std::int64_t hidden, std::int64_t width, Recipe activations) {
  arrivals = workspace.reserve(ceil_div(hidden, 64) * sizeof(std::uint32_t));
  if (activations != Recipe::group) return;
  const std::size_t pitch = width * sizeof(float);
  intermediate = {workspace.reserve(most_few_tiles(shape) * tile_rows * pitch), pitch};
}

void fuse_layer(Plan& plan, const FewTokensMemory& memory, std::int64_t given_tile_size) {
  const LayerSteps steps(plan);
  if ((given_tile_size != 0 && given_tile_size != tile_rows) || !steps.can_fuse()) return;
  Step& fc1 = plan.fused.emplace_back(*steps.fc1);
  Step& fc2 = plan.fused.emplace_back(*steps.fc2);
  if (steps.fc1_quantizer != nullptr) feed_from(fc1, *steps.fc1_quantizer);
  if (fc2.spec.gemm.block_scaled) quantize_in_second(fc1, fc2, steps, memory.intermediate);
  for (Step& gemm : plan.fused) route_in_kernel(gemm, steps, memory);
  fc2.spec.gemm.combines = static_cast<Vector>(steps.combine->spec.output);
  fc2.arguments.set(operands::combined, steps.combine->arguments.place(operands::output));
}

}  // namespace tilecast::runtime
