#include "codegen/skeletons/gemm/arguments.h"

#include <fmt/format.h>

#include <algorithm>

#include "codegen/skeletons/gemm/geometry.h"
#include "codegen/spec/rounding.h"

namespace tilecast::codegen {
namespace {

TensorMapShape matrix_map(const Strided& matrix, uint64_t row_bytes, uint64_t rows, int box_rows) {
  return {.address = matrix.address,
          .rank = 2,
          .box = {slice_bytes, static_cast<uint32_t>(box_rows), 1, 1},
          .extents = {row_bytes, rows, 1, 1},
          .pitches = {1, matrix.pitch, 0, 0}};
}

/// [batch, up or gate, column of the output, k], so that a box holds one half wherever it lies.
TensorMapShape weight_map(const KernelSpec& spec, const GemmArguments& p, const Geometry& g) {
  const uint64_t pitch = p.operands[operands::weights].pitch;
  return {.address = p.operands[operands::weights].address,
          .rank = 4,
          .box = {static_cast<uint32_t>(g.weight_bytes), static_cast<uint32_t>(g.columns), 1, 1},
          .extents = {p.k_bytes / (g.panels * slice_bytes / g.weight_bytes), p.width, p.n / p.width,
                      uint64_t{p.first_batch} + p.batches},
          .pitches = {1, spec.gemm.interleaved ? 2 * pitch : pitch,
                      spec.gemm.interleaved ? pitch : p.width * pitch, p.n * pitch}};
}

}  // namespace

std::string gemm_operand_name(std::size_t operand) {
  using namespace operands;
  for (const Operand own :
       {activations, output, scale_inv, weights, activation_scales, weight_scales, route_map,
        tile_batches, tile_limits, live_tiles, padded_rows}) {
    if (own == operand) return own.name;
  }
  return fmt::format("operand{}", operand);
}

std::string gemm_arguments_source() {
  // The preprocessor has put the types on one line.
  std::string text;
  for (const char c : gemm_types_source) text += c == ';' ? ";\n" : std::string(1, c);
  text += "struct GemmArguments : GemmSizes {\n";
  for (std::size_t operand = 0; operand < max_operands; ++operand) {
    text += fmt::format("  Strided {};\n", gemm_operand_name(operand));
  }
  return text +
         "  TensorMap activation_map, weight_map, output_map;\n"
         "  uint32_t batch_ends[max_host_batches];\n};\n";
}

GemmLaunch plan_gemm_launch(const KernelSpec& spec, const GemmArguments& arguments, int sm_count) {
  const GemmSchedule& schedule = spec.gemm.schedule;
  const Geometry geometry(spec);
  const std::int64_t token_tiles =
      std::min(std::int64_t{arguments.tiles} * (arguments.tile_size / schedule.tokens),
               ceil_div(arguments.rows, schedule.tokens));
  GemmLaunch launch;
  launch.blocks = token_tiles * ceil_div(arguments.width, geometry.columns);
  if (schedule.loop == MainLoop::portable) return launch;

  // With one light block for each SM, two may meet on one while another has none. Where that costs
  // more than the next kernel's early start gains, the grid takes all the room. But batches of
  // larger tiles often have two, whose blocks would then drift apart and both fetch the weights.
  const bool is_long =
      spec.gemm.batches != Batches::one && schedule.tokens == 8 && launch.blocks / sm_count >= 6;
  if (spec.gemm.expands() || is_long) sm_count *= geometry.resident_blocks;
  const std::int64_t clusters = std::max(sm_count / schedule.cluster, 1);
  launch.blocks = std::min(ceil_div(launch.blocks, schedule.cluster), clusters) * schedule.cluster;
  if (!spec.gemm.routed) {
    launch.maps[0] = matrix_map(arguments.operands[operands::activations], arguments.k_bytes,
                                arguments.source_rows, geometry.box_tokens);
  }
  launch.maps[1] = weight_map(spec, arguments, geometry);
  if (geometry.staging_buffers != 0) {
    launch.maps[2] = matrix_map(arguments.operands[operands::output],
                                uint64_t{arguments.width} * bytes_of(spec.output), arguments.rows,
                                static_cast<int>(geometry.step.rows));
  }
  return launch;
}

}  // namespace tilecast::codegen
