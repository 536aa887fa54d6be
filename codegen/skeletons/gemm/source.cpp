#include "codegen/skeletons/gemm/source.h"

#include <fmt/format.h>

#include <cmath>

#include "codegen/primitives.h"
#include "codegen/skeletons/gemm/architecture.h"
#include "codegen/skeletons/repack.h"
#include "codegen/skeletons/top_k.h"
#include "codegen/spec/words.h"

namespace tilecast::codegen {
namespace {

/// The largest power of two that a row's largest scale can become, while its weights stay within
/// the range of the activations' format.
int headroom_of(const KernelSpec& spec) {
  const Gemm& gemm = spec.gemm;
  if (!gemm.repacked) return 0;
  constexpr float integer_span = 15;
  const float largest = gemm.expanded == Recipe::int4 ? integer_span : largest_value(gemm.weights);
  return std::ilogb(largest_value(spec.input) / largest) - (is_mx(gemm.expanded) ? 0 : 1);
}

/// What the main loops are written in terms of.
std::string constants(const KernelSpec& spec, const Geometry& g) {
  const Gemm& gemm = spec.gemm;
  const GemmSchedule& schedule = gemm.schedule;
  const std::initializer_list<std::pair<const char*, bool>> flags{
      {"rows_on_device", gemm.batches == Batches::device},
      {"along_k", gemm.batches == Batches::along_k},
      {"routed", gemm.routed},
      {"fed", gemm.is_fed()},
      {"combines", gemm.combines != Vector::none},
      {"prefetches",
       gemm.batches == Batches::one && schedule.tokens <= 32 && !gemm.has_transposed()},
      {"transposed_tokens", gemm.transposed_activations},
      {"transposed_weights", gemm.transposed_weights},
      {"block_scaled", gemm.block_scaled},
      {"gated", gemm.gated},
      {"decodes", gemm.expands()},
      {"repacked", gemm.repacked},
      {"wide_operands", spec.input == Format::bf16},
      {"power_scales", is_mx(gemm.expanded)},
      {"zero_points", gemm.has_zero_points()},
      {"promotes_scales", promotes_weight_scales(spec)},
      {"scales_tokens", g.scales_tokens},
      {"in_warps", g.in_warps},
      {"shrinks", g.shrinks},
      {"may_claim", g.shrinks && gemm.batches == Batches::device && schedule.cluster == 1},
      {"has_decoder", gemm.has_decoder()},
      {"odd_scales", gemm.odd_scales},
      {"paired_rows", g.paired_rows},
      {"has_table", g.has_table},
      {"relays", g.relays},
      {"exchanges", g.exchanges},
      {"swapped", g.swapped},
      {"promotes", g.promotes},
      {"overlaps", g.overlaps}};
  const std::initializer_list<std::pair<const char*, std::int64_t>> numbers{
      {"swizzle_bytes", swizzle_bytes},
      {"warpgroup_threads", warpgroup_threads},
      {"fp8_block", fp8_block},
      {"part_rows", part_rows},
      {"max_host_batches", gemm.batches == Batches::host ? max_host_batches : 1},
      {"row_step", gemm.interleaved ? 2 : 1},
      {"tile_tokens", schedule.tokens},
      {"tile_channels", schedule.channels},
      {"tile_columns", g.columns},
      {"box_tokens", g.box_tokens},
      {"output_block", g.output_block},
      {"panels", g.panels},
      {"weight_bytes", g.weight_bytes},
      {"weight_block", g.weight_block},
      {"scale_bytes", bytes_of(gemm.weight_scales())},
      {"record_bytes", gemm.repacked ? record_bytes(gemm) : 0},
      {"slots_offset", g.slots_offset},
      {"slot_bytes", g.slot_bytes},
      {"claims_offset", g.claims_offset},
      {"splits", schedule.splits},
      {"k_shares", g.k_shares},
      {"shares_offset", g.shares_offset},
      {"slices", schedule.slices},
      {"stages", schedule.stages},
      {"cluster", schedule.cluster},
      {"warpgroups", g.warpgroups},
      {"m_parts", g.m_parts},
      {"mma_n", g.mma_n},
      {"copiers", g.copiers},
      {"feeders", g.feeders},
      {"routing_offset", g.routing_offset},
      {"loader_registers", g.loader_registers},
      {"scale_span", g.scale_span},
      {"team_threads", g.team_threads},
      {"step_rows", g.step.rows},
      {"step_columns", g.step.columns},
      {"step_boxes", g.step_boxes},
      {"staging_buffers", g.staging_buffers},
      {"ring_offset", g.ring_offset},
      {"staging_offset", g.staging_offset},
      {"scales_offset", g.scales_offset},
      {"slice_scale_bytes", g.slice_scale_bytes},
      {"weight_scales_offset", g.weight_scales_offset},
      {"resident_blocks", g.resident_blocks},
      {"table_offset", g.table_offset},
      {"control_offset", g.control_offset}};
  std::string text;
  for (const auto& [name, on] : flags) text += fmt::format("constexpr bool {} = {};\n", name, on);
  for (const auto& [name, number] : numbers) {
    text += fmt::format("constexpr uint32_t {} = {};\n", name, number);
  }
  return text + fmt::format("constexpr int headroom = {}, weight_shift = {};\n", headroom_of(spec),
                            weight_shift(gemm));
}

/// What the templates of a fed GEMM need beside those.
std::string feeding_constants(const KernelSpec& spec) {
  const Gemm& gemm = spec.gemm;
  const auto name = [](Vector vector) { return vector == Vector::none ? "fp32" : show(vector); };
  if (!gemm.is_fed()) return {};
  std::string text = fmt::format("constexpr bool quantizes = {};\ntypedef {}_numbers Source;\n",
                                 gemm.quantizes != Vector::none, name(gemm.quantizes));
  if (gemm.batches != Batches::few) return text;
  return text + router_constants(spec.moe) +
         fmt::format("typedef {}_numbers Result;\ntypedef {}_numbers Combined;\n",
                     show(spec.output), name(gemm.combines));
}

/// Of the M side and the N side.
std::string mma_types(const KernelSpec& spec, const Geometry& g) {
  const Format weights = spec.gemm.expands() ? spec.input : spec.gemm.weights;
  return show(g.swapped ? weights : spec.input) + "_" + show(g.swapped ? spec.input : weights);
}

const char* work_template(Batches batches) {
  if (batches == Batches::one) return "work/dense";
  if (batches == Batches::few) return "work/few_tokens";
  if (batches == Batches::along_k) return "work/grouped_along_k";
  return batches == Batches::host ? "work/grouped_on_host" : "work/grouped_on_device";
}

}  // namespace

GeneratedKernel gemm_kernel(const KernelSpec& spec, std::string_view loop_program,
                            const Epilogue& epilogue) {
  const Architecture& architecture = architecture_of(spec);
  const Geometry geometry = architecture.geometry(spec);
  const GemmSchedule& schedule = spec.gemm.schedule;
  if (epilogue.shared_bytes > geometry.ring_offset) {
    throw GenerationError("the epilogue of '" + to_text(spec) + "' overruns its shared memory");
  }
  LaunchDescription launch;
  launch.entry =
      fmt::format("tilecast_gemm_{}_{}_{}_{}x{}", show(spec.input), info(spec.gemm.weights).name,
                  show(spec.output), schedule.tokens, schedule.channels);
  launch.threads = geometry.threads;
  // A layer's two GEMMs share each SM. Two blocks of the first there would leave others idle.
  const bool is_first = spec.gemm.batches == Batches::few && spec.gemm.combines == Vector::none;
  launch.shared_bytes = std::max(geometry.shared_bytes, is_first ? half_sm_bytes + 128 : 0);
  launch.tile_rows = schedule.tokens;
  launch.tile_columns = geometry.columns;
  launch.cluster = schedule.cluster * schedule.splits;
  launch.parameters = {0};
  // The call needs the loop's helpers, and the loop needs the call.
  constexpr std::string_view slot = "EPILOGUE_CALL\n";
  const char* weights = spec.gemm.repacked    ? "repacked"
                        : spec.gemm.expands() ? "standard"
                                              : "native";
  std::string loop(gemm_template(work_template(spec.gemm.batches), weights));
  loop += gemm_template(architecture.loop_template, weights, spec.gemm.is_fed());
  loop.replace(loop.find(slot), slot.size(), epilogue_call(epilogue));
  constexpr std::string_view layout = R"({}{}
{}
{}
{}
{}
extern "C" __global__ __launch_bounds__({}, {}){} void {}(const __grid_constant__ GemmArguments p) {{
  run_block(p);
}}
)";
  return {fmt::format(
              layout, constants(spec, geometry) + feeding_constants(spec),
              architecture.instructions(spec.gemm, geometry, mma_types(spec, geometry)),
              gemm_arguments_source(spec.gemm), loop_program, epilogue.source, loop, launch.threads,
              geometry.resident_blocks,
              launch.cluster == 1 ? "" : fmt::format(" __cluster_dims__({}, 1, 1)", launch.cluster),
              launch.entry),
          launch, true};
}

}  // namespace tilecast::codegen
