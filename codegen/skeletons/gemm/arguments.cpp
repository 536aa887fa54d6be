#include "codegen/skeletons/gemm/arguments.h"

#include <fmt/format.h>

#include <algorithm>

#include "codegen/skeletons/gemm/architecture.h"
#include "codegen/spec/rounding.h"

namespace tilecast::codegen {

std::string gemm_operand_name(std::size_t operand) {
  using namespace operands;
  for (const Operand own :
       {activations, output, scale_inv, weights, activation_scales, weight_scales, route_map,
        tile_batches, tile_limits, live_tiles, padded_rows, token_scales}) {
    if (own == operand) return own.name;
  }
  return fmt::format("operand{}", operand);
}

std::string gemm_arguments_source(const Gemm& gemm) {
  // The preprocessor has put the types on one line.
  std::string text = std::string(router_source) + "\n";
  for (const char c : gemm_types_source) text += c == ';' ? ";\n" : std::string(1, c);
  text += "struct GemmArguments : GemmSizes {\n";
  for (std::size_t operand = 0; operand < max_operands; ++operand) {
    std::string names = gemm_operand_name(operand);
    for (const Operand other :
         {operands::choices, operands::routing_weights, operands::arrivals, operands::combined}) {
      if (other == operand && gemm.batches == Batches::few)
        names += fmt::format(", {}", other.name);
    }
    text += fmt::format("  union {{ Strided {}; }};\n", names);
  }
  return text +
         "  TensorMap activation_map, weight_map, output_map;\n"
         "  uint32_t batch_ends[max_host_batches];\n};\n";
}

std::int64_t count_tiles(const KernelSpec& spec, const GemmSizes& sizes) {
  const GemmSchedule& schedule = spec.gemm.schedule;
  const std::int64_t across = ceil_div(sizes.n, schedule.channels);
  const std::int64_t down = ceil_div(sizes.rows, schedule.tokens);
  if (spec.gemm.batches == Batches::along_k) {
    return ceil_div(down * across, schedule.cluster) * schedule.cluster * sizes.batches;
  }
  return std::min(ceil_div(std::int64_t{sizes.tiles} * sizes.tile_size, schedule.tokens), down) *
         across;
}

GemmLaunch plan_gemm_launch(const KernelSpec& spec, const GemmArguments& arguments, int sm_count) {
  const Architecture& architecture = architecture_of(spec);
  const Geometry geometry = architecture.geometry(spec);
  return architecture.launch(spec, geometry, arguments, count_tiles(spec, arguments), sm_count);
}

}  // namespace tilecast::codegen
