// Compute capability 9.0: wgmma, fed by TMA, in persistent blocks whose warps load or multiply.
#include <fmt/format.h>

#include <algorithm>

#include "codegen/skeletons/gemm/architecture.h"
#include "codegen/skeletons/repack.h"
#include "codegen/spec/rounding.h"

namespace tilecast::codegen {
namespace {

constexpr int hopper_shared_bytes = 227 * 1024;
constexpr int mbarrier_bytes = 8;

void choose_wgmma(Geometry& g, const Gemm& gemm) {
  const int n = g.swapped ? gemm.schedule.tokens : gemm.schedule.channels;
  // It takes all the registers that the loaders can spare, which a gather cannot, and gains only
  // where promoting is dear.
  g.overlaps = gemm.block_scaled && !gemm.channel_blocks && !gemm.routed && !g.swapped &&
               g.warpgroups == 2 && n == 256 && gemm.schedule.slices == 1;
  // What is promoted needs registers beside the accumulator, and so do a swapped tile's many
  // scales.
  const bool crowded =
      g.overlaps || (g.swapped && gemm.block_scaled && g.accumulators == max_accumulators);
  g.mma_n = g.promotes && !gemm.repacked ? std::min(n, crowded ? 64 : 128) : n;
  // The epilogue would wait for the loads of each step's, of which a thread has many.
  g.scales_tokens = gemm.repacked && gemm.token_scales == Vector::fp32 && !gemm.block_scaled;
  g.in_warps = gemm.repacked && g.panels == 2 && n <= 16;
  g.shrinks = gemm.repacked && gemm.batches != Batches::one && n >= 64;
}

/// Many copies are spread over up to four warps, the first of which also loads the boxes.
void add_loaders(Geometry& g, const Gemm& gemm) {
  if (gemm.is_fed()) {
    // With more feeders than stages, one could take an earlier phase of a barrier for its own.
    g.feeders = std::min<int>(gemm.quantizes == Vector::none ? 3 : 4, gemm.schedule.stages);
    g.copiers = tile::warp_size;
    g.threads += (1 + g.feeders) * tile::warp_size;
    return;
  }
  const bool copies_scales = gemm.expands() && !gemm.repacked;
  const int least = copies_scales ? 2 * tile::warp_size : tile::warp_size;
  g.copiers = std::clamp(gemm.routed ? gemm.schedule.tokens * 4 : 0, least, warpgroup_threads);
  const int box_loaders = !gemm.routed && gemm.block_scaled ? tile::warp_size : 0;
  if (g.warpgroups == 2 &&
      g.accumulators >= (g.promotes || gemm.expands() ? 64 : max_accumulators)) {
    const bool crowded = gemm.repacked;
    const bool needs_all = g.overlaps || (gemm.channel_blocks && !gemm.routed);
    g.loader_registers = needs_all ? 24 : (gemm.routed && !crowded) || copies_scales ? 56 : 40;
  }
  // Only a whole warpgroup can give up registers.
  g.threads += g.loader_registers != 0 ? warpgroup_threads : box_loaders + g.copiers;
}

/// As many as there is room for, if TMA can store the steps and they are worth it.
int staging_buffers_of(const Geometry& g, const KernelSpec& spec, int room) {
  const GemmSchedule& schedule = spec.gemm.schedule;
  const int bytes = bytes_of(spec.output);
  if (schedule.tokens < 64 || spec.align * bytes < 16 ||
      g.step.columns * bytes != std::int64_t{g.step_boxes} * swizzle_bytes ||
      is_paired(spec.output)) {
    return 0;
  }
  const int teams = g.warpgroups * warpgroup_threads / g.team_threads;
  const int bytes_each = teams * static_cast<int>(g.step.rows) * swizzle_bytes;
  const int all = schedule.tokens * g.columns * bytes / bytes_each;
  int buffers = all;
  while (buffers != 0 && (buffers * bytes_each > room || all % buffers != 0)) --buffers;
  return buffers < g.step_boxes ? 0 : buffers;
}

/// A fifth loading warp would cost every warp registers, so the relay comes with two of copiers.
void add_relay(Geometry& g, const Gemm& gemm) {
  constexpr int copiers = 2 * tile::warp_size;
  const int bytes = g.shared_bytes + gemm.schedule.stages * mbarrier_bytes;
  g.relays = gemm.routed && gemm.expands() && !g.in_warps && gemm.schedule.tokens <= 32 &&
             g.loader_registers == 0 &&
             bytes <= (g.resident_blocks == 2 ? half_sm_bytes : hopper_shared_bytes);
  if (!g.relays) return;
  g.threads += copiers + tile::warp_size - g.copiers;
  g.copiers = copiers;
  g.shared_bytes = bytes;
}

Geometry hopper_geometry(const KernelSpec& spec) {
  const Gemm& gemm = spec.gemm;
  const bool may_look_up = gemm.has_decoder() ? gemm.decoder_table : is_paired(gemm.weights);
  Geometry g(spec, may_look_up && !gemm.repacked && gemm.schedule.tokens <= 32);
  choose_wgmma(g, gemm);
  add_loaders(g, gemm);
  // Two barriers, and a tile's Work.
  g.stage_control_bytes = 2 * mbarrier_bytes + 16;
  g.map_shared_memory(gemm);
  const bool light = g.is_light(gemm);
  g.resident_blocks = light ? 2 : 1;
  // A lone block with few warpgroups gets more warps by dividing k, if registers allow.
  const bool few = !gemm.repacked
                       ? g.has_table && !light && g.warpgroups <= 2 && g.accumulators <= 16
                   : g.warpgroups == 1 ? g.accumulators <= 64
                                       : gemm.schedule.tokens <= 32 && !light;
  if (few && gemm.schedule.slices > 1) {
    g.k_shares = 2;
    g.threads += g.warpgroups * warpgroup_threads;
  }
  g.map_shared_memory(gemm);
  if (g.shared_bytes > half_sm_bytes) g.resident_blocks = 1;
  g.staging_buffers = staging_buffers_of(
      g, spec, (g.resident_blocks == 2 ? half_sm_bytes : hopper_shared_bytes) - g.shared_bytes);
  g.map_shared_memory(gemm);
  add_relay(g, gemm);
  return g;
}

TensorMapShape matrix_map(const Strided& matrix, uint64_t row_bytes, uint64_t rows, int box_rows) {
  return {.address = matrix.address,
          .rank = 2,
          .box = {swizzle_bytes, static_cast<uint32_t>(box_rows), 1, 1},
          .extents = {row_bytes, rows, 1, 1},
          .pitches = {1, matrix.pitch, 0, 0}};
}

uint64_t weight_matrices(const KernelSpec& spec, const GemmArguments& p) {
  return spec.gemm.has_row_batches() ? uint64_t{p.first_batch} + p.batches : 1;
}

/// [expert, up or gate, column of the output, k], so that a box holds one half wherever it lies.
TensorMapShape weight_map(const KernelSpec& spec, const GemmArguments& p, const Geometry& g) {
  const uint64_t pitch = p.operands[operands::weights].pitch;
  return {.address = p.operands[operands::weights].address,
          .rank = 4,
          .box = {static_cast<uint32_t>(g.weight_bytes), static_cast<uint32_t>(g.columns), 1, 1},
          .extents = {p.k_bytes / (g.panels * swizzle_bytes / g.weight_bytes), p.width,
                      p.n / p.width, weight_matrices(spec, p)},
          .pitches = {1, spec.gemm.interleaved ? 2 * pitch : pitch,
                      spec.gemm.interleaved ? pitch : p.width * pitch, p.n * pitch}};
}

/// [expert, k, the operand's other side]. A box has a slice of k, and 64 of the other.
TensorMapShape transposed_map(const Strided& matrix, uint64_t extent, uint64_t k_bytes,
                              uint64_t matrices) {
  const uint64_t k = k_bytes / 2;
  return {.address = matrix.address,
          .rank = 4,
          .box = {swizzle_bytes, swizzle_bytes / 2, 1, 1},
          .extents = {2 * extent, k, 1, matrices},
          .pitches = {1, matrix.pitch, matrix.pitch, k * matrix.pitch}};
}

/// [expert, chunk, eight rows, their bytes]. A box has a slice of a run of rows.
TensorMapShape repacked_map(const KernelSpec& spec, const GemmArguments& p, const Geometry& g) {
  constexpr uint32_t line_rows = swizzle_bytes / chunk_bytes;
  const uint32_t run_rows = spec.gemm.interleaved ? 2 * g.columns : g.columns;
  const uint64_t chunks = p.k_bytes / (g.panels * swizzle_bytes / g.weight_bytes) / chunk_bytes;
  const uint64_t chunk_pitch = uint64_t{p.n} * chunk_bytes;
  return {.address = p.operands[operands::weights].address,
          .rank = 4,
          .box = {swizzle_bytes, run_rows / line_rows,
                  static_cast<uint32_t>(g.weight_bytes / chunk_bytes), 1},
          .extents = {swizzle_bytes, p.n / line_rows, chunks, uint64_t{p.first_batch} + p.batches},
          .pitches = {1, swizzle_bytes, chunk_pitch, chunks * chunk_pitch}};
}

GemmLaunch hopper_launch(const KernelSpec& spec, const Geometry& geometry,
                         const GemmArguments& arguments, std::int64_t tiles, int sm_count) {
  const GemmSchedule& schedule = spec.gemm.schedule;
  // With one light block for each SM, two may meet on one while another has none. Where that costs
  // more than the next kernel's early start gains, the grid takes all the room. But experts with
  // larger tiles often have two, whose blocks would then drift apart and both fetch the weights.
  const bool is_long =
      spec.gemm.batches != Batches::one && schedule.tokens == 8 && tiles / sm_count >= 6;
  if (spec.gemm.expands() || is_long) sm_count *= geometry.resident_blocks;
  const std::int64_t clusters = std::max(sm_count / schedule.cluster, 1);
  GemmLaunch launch;
  launch.blocks = schedule.splits != 1
                      ? tiles * schedule.splits
                      : std::min(ceil_div(tiles, schedule.cluster), clusters) * schedule.cluster;
  const Strided& activations = arguments.operands[operands::activations];
  if (spec.gemm.transposed_activations) {
    launch.maps[0] = transposed_map(activations, arguments.source_rows, arguments.k_bytes, 1);
  } else if (!spec.gemm.routed && !spec.gemm.is_fed()) {
    launch.maps[0] =
        matrix_map(activations, arguments.k_bytes, arguments.source_rows, geometry.box_tokens);
  }
  launch.maps[1] =
      spec.gemm.transposed_weights
          ? transposed_map(arguments.operands[operands::weights], arguments.n, arguments.k_bytes,
                           weight_matrices(spec, arguments))
          : (spec.gemm.repacked ? repacked_map : weight_map)(spec, arguments, geometry);
  if (geometry.staging_buffers != 0) {
    const uint64_t matrices = spec.gemm.batches == Batches::along_k ? arguments.batches : 1;
    launch.maps[2] = matrix_map(arguments.operands[operands::output],
                                uint64_t{arguments.width} * bytes_of(spec.output),
                                matrices * arguments.rows, static_cast<int>(geometry.step.rows));
  }
  return launch;
}

std::string hopper_instructions(const Gemm& gemm, const Geometry& g, const std::string& types) {
  if (gemm.repacked) {
    const auto narrower = [&](int divisor) { return g.shrinks ? g.mma_n / divisor : g.mma_n; };
    return fmt::format(
        "#define MULTIPLY wgmma_{1}_held_{0}\n#define MULTIPLY_HALF wgmma_{2}_held_{0}\n"
        "#define MULTIPLY_QUARTER wgmma_{3}_held_{0}\n#define MULTIPLY_IN_WARP mma_{0}\n",
        types, g.mma_n, narrower(2), narrower(4));
  }
  std::string form = gemm.expands() ? "held_" : "";
  if (gemm.transposed_activations) form += "mt_";
  if (gemm.transposed_weights) form += "nt_";
  return fmt::format("#define MULTIPLY wgmma_{0}_{2}{3}\n#define MULTIPLY_TWICE wgmma_{1}_{2}{3}\n",
                     g.mma_n, g.overlaps ? 2 * g.mma_n : g.mma_n, form, types);
}

}  // namespace

constinit const Architecture hopper_architecture{
    .loop = MainLoop::hopper,
    .loop_template = "loops/hopper",
    .shared_limit = [](const Target&) { return hopper_shared_bytes; },
    .least_stages = 3,
    .most_stages = 16,
    .target_defect = [](const Target& target) -> const char* {
      if (target.is_emulator() || target == Target{90, 'a'}) return nullptr;
      return "the Hopper loop needs compute capability 9.0 (sm_90a)";
    },
    .schedule_defect = [](const GemmSchedule& schedule) -> const char* {
      return schedule.cluster == 1 || schedule.splits == 1
                 ? nullptr
                 : "a cluster shares its loads or divides k, but not both";
    },
    .geometry = hopper_geometry,
    .cost = [](const KernelSpec& spec, const Geometry& g,
               const GemmProblem& problem) { return ring_cost(spec, g, problem, 1); },
    .launch = hopper_launch,
    .instructions = hopper_instructions};

}  // namespace tilecast::codegen
