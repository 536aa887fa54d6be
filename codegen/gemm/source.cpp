#include "codegen/gemm/source.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "codegen/gemm/arguments.h"
#include "codegen/gemm/geometry.h"
#include "codegen/primitives.h"

namespace tilecast::codegen {
namespace {

/// What the main loops are written in terms of.
std::string constants(const KernelSpec& spec, const Geometry& g) {
  const Gemm& gemm = spec.gemm;
  const GemmSchedule& schedule = gemm.schedule;
  const std::initializer_list<std::pair<const char*, bool>> flags{
      {"host_batches", gemm.batches == Batches::host},
      {"device_batches", gemm.batches == Batches::device},
      {"routed", gemm.routed},
      {"block_scaled", gemm.block_scaled},
      {"swiglu", gemm.swiglu},
      {"batch_scalars", gemm.scalars},
      {"expands", gemm.expands()},
      {"odd_scales", gemm.odd_scales},
      {"paired_rows", g.paired_rows},
      {"has_table", g.has_table},
      {"relays", g.relays},
      {"exchanges", g.exchanges},
      {"swapped", g.swapped},
      {"promotes", g.promotes},
      {"overlaps", g.overlaps}};
  const std::initializer_list<std::pair<const char*, std::int64_t>> numbers{
      {"max_host_batches", gemm.batches == Batches::host ? max_host_batches : 1},
      {"row_step", gemm.interleaved ? 2 : 1},
      {"bias_bytes", gemm.bias == Vector::fp32 ? 4 : 2},
      {"tile_tokens", schedule.tokens},
      {"tile_channels", schedule.channels},
      {"tile_columns", g.columns},
      {"box_tokens", g.box_tokens},
      {"output_block", g.output_block},
      {"panels", g.panels},
      {"weight_bytes", g.weight_bytes},
      {"weight_block", g.weight_block},
      {"k_shares", g.k_shares},
      {"shares_offset", g.shares_offset},
      {"slices", schedule.slices},
      {"stages", schedule.stages},
      {"cluster", schedule.cluster},
      {"groups", g.groups},
      {"m_parts", g.m_parts},
      {"mma_n", g.mma_n},
      {"copiers", g.copiers},
      {"loader_registers", g.loader_registers},
      {"scale_span", g.scale_span},
      {"team_threads", g.team_threads},
      {"step_rows", g.step.rows},
      {"step_columns", g.step.columns},
      {"staging_buffers", g.staging_buffers},
      {"ring_offset", g.ring_offset},
      {"staging_offset", g.staging_offset},
      {"scales_offset", g.scales_offset},
      {"slice_scale_bytes", g.slice_scale_bytes},
      {"weight_scales_offset", g.weight_scales_offset},
      {"resident_blocks", g.resident_blocks},
      // NVFP4 weights reach 2688 before the global scale, which the epilogue applies. Expanded over
      // 2^11, they keep the accumulator from overflowing where the result does not.
      {"weight_shift", gemm.expanded == Recipe::nvfp4 && gemm.scalars ? 11 : 0},
      {"table_offset", g.table_offset},
      {"control_offset", g.control_offset}};
  std::string text;
  for (const auto& [name, on] : flags) text += fmt::format("constexpr bool {} = {};\n", name, on);
  for (const auto& [name, number] : numbers) {
    text += fmt::format("constexpr uint32_t {} = {};\n", name, number);
  }
  return text;
}

/// Names the primitives that depend on the operands' types.
std::string instructions(const KernelSpec& spec, const Geometry& g) {
  const Gemm& gemm = spec.gemm;
  const Format weights = gemm.expands() ? spec.input : gemm.weights;
  const std::string types =
      name_of(g.swapped ? weights : spec.input) + "_" + name_of(g.swapped ? spec.input : weights);
  std::string text;
  const auto define = [&](const char* name, const std::string& primitive) {
    text += fmt::format("#define {} {}\n", name, primitive);
  };
  if (gemm.schedule.loop == MainLoop::portable) {
    define("MULTIPLY", "mma_" + types);
  } else if (gemm.expands()) {
    define("MULTIPLY", fmt::format("wgmma_{}_held_{}", g.mma_n, types));
  } else {
    define("MULTIPLY", fmt::format("wgmma_{}_{}", g.mma_n, types));
    define("MULTIPLY_TWICE",
           g.overlaps ? fmt::format("wgmma_{}_{}", 2 * g.mma_n, types) : "MULTIPLY");
  }
  if (gemm.expands()) {
    define("SCALE_PAIR", gemm.expanded == Recipe::nvfp4 ? "e4m3_pair" : "e8m0_pair");
    define("WEIGHT_PAIR", gemm.weights == Format::e5m2 ? "e5m2_pair" : "e4m3_pair");
  }
  return text;
}

/// The preprocessor has put them all on one line.
std::string argument_types() {
  std::string text;
  int depth = 0;
  for (const char c : gemm_arguments_source) {
    if (c == ' ' && text.ends_with('\n')) continue;
    depth += c == '{' ? 1 : c == '}' ? -1 : 0;
    if (text.ends_with('\n')) text.append(2 * static_cast<std::size_t>(depth), ' ');
    text += c;
    if (c == ';' || c == '{') text += '\n';
  }
  return text;
}

}  // namespace

GeneratedKernel gemm_kernel(const KernelSpec& spec, const Epilogue& epilogue) {
  const Geometry geometry(spec);
  const GemmSchedule& schedule = spec.gemm.schedule;
  if (epilogue.shared_bytes > geometry.ring_offset) {
    throw GenerationError("the epilogue of '" + to_text(spec) + "' overruns its shared memory");
  }
  LaunchDescription launch;
  launch.entry =
      fmt::format("tilecast_gemm_{}_{}_{}_{}x{}", name_of(spec.input), name_of(spec.gemm.weights),
                  name_of(spec.output), schedule.tokens, schedule.channels);
  launch.threads = geometry.threads;
  launch.shared_bytes = geometry.shared_bytes;
  launch.tile_rows = schedule.tokens;
  launch.tile_columns = geometry.columns;
  launch.cluster = schedule.cluster;
  launch.parameters = {0};
  constexpr std::string_view layout = R"({}
{}
{}
template <class Inputs>
static __device__ __forceinline__ void run_epilogue(const Inputs& in) {{
  epilogue(in.{});
}}
{}
extern "C" __global__ __launch_bounds__({}, {}){} void {}(const __grid_constant__ GemmArguments p) {{
  run_block(p);
}}
)";
  return {fmt::format(layout, constants(spec, geometry) + instructions(spec, geometry),
                      argument_types(), epilogue.source, fmt::join(epilogue.parameters, ", in."),
                      (schedule.loop == MainLoop::hopper ? hopper_main_loop
                                                         : portable_main_loop)(spec.gemm.expands()),
                      launch.threads, geometry.resident_blocks,
                      launch.cluster == 1 ? "" : " __cluster_dims__(2, 1, 1)", launch.entry),
          launch, true};
}

}  // namespace tilecast::codegen
