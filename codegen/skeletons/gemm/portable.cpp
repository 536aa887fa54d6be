// Any card: mma.sync, fed by asynchronous copies, with a block for each tile.
#include <algorithm>
#include <cmath>

#include "codegen/skeletons/gemm/architecture.h"

namespace tilecast::codegen {
namespace {

/// What the driver takes of an SM's shared memory for each block.
constexpr int reserved_bytes = 1024;
constexpr int sm_registers = 65536;

/// The A100's limit also serves sm_10x. Hopper and the emulator stand in for the smaller cards.
int portable_shared_bytes(const Target& target) {
  return (target.sm == 80 || target.sm / 10 == 10 ? 163 : 99) * 1024;
}

bool folds_16_bits(const KernelSpec& spec) { return spec.gemm.repacked && is_plain(spec.input); }

Geometry portable_geometry(const KernelSpec& spec) {
  Geometry g(spec, false);
  g.slots = 1;
  g.map_shared_memory(spec.gemm);
  // What ptxas takes: the accumulator, the addresses of the tokens' copies, and the rest.
  const int registers =
      g.accumulators + 16 * spec.gemm.schedule.tokens / g.threads + (g.m_parts == 1 ? 72 : 94);
  const int by_registers = folds_16_bits(spec) ? std::min(sm_registers / (g.threads * registers), 4)
                           : g.is_light(spec.gemm) ? 2
                                                   : 1;
  const int by_memory =
      (portable_shared_bytes(spec.target) + reserved_bytes) / (g.shared_bytes + reserved_bytes);
  g.resident_blocks = std::max(std::min(by_registers, by_memory), 1);
  return g;
}

/// In an SM's cycles. The numbers are counts of instructions and an A100's published rates, and are
/// fitted to no timing.
double folding_cost(const KernelSpec& spec, const Geometry& g, const GemmProblem& problem) {
  constexpr double load_latency = 1500;
  constexpr double start_and_end = 3 * load_latency;
  constexpr double l2_bytes_a_cycle = 40;
  constexpr double memory_bytes_a_cycle = 12;
  const GemmSchedule& schedule = spec.gemm.schedule;
  const auto real = [](std::int64_t number) { return static_cast<double>(number); };
  const double tokens = schedule.tokens;
  const double warps = 4.0 * g.warpgroups;

  // For a slice. Each part takes `tokens` MMAs, and a warp half as many loads of their fragments.
  const double instructions = g.m_parts * (125 + tokens) + tokens / 2 + 60;
  const double multiplying = 2 * warps * g.m_parts * tokens;
  const double reading = 2 * warps * tokens + g.slice_size / 64.0;
  const double loading = g.slice_size / l2_bytes_a_cycle;
  const double busy = instructions * warps / 4 + std::max(multiplying, reading) + loading / 2;
  // What a block takes if no other fills its waits.
  const double alone =
      std::max({busy + 300, 2 * instructions, load_latency / (schedule.stages - 1)});

  const double token_tiles = std::ceil(likely_rows(spec, problem) / tokens);
  const double blocks = std::ceil(token_tiles * std::ceil(real(problem.n) / schedule.channels) /
                                  real(problem.sm_count));
  const double rounds = std::ceil(blocks / g.resident_blocks);
  const double slices = std::ceil(real(problem.k) / fp8_block);
  const double fetching = std::min(real(problem.batches), token_tiles) * real(problem.n) * slices *
                          g.weight_bytes / (memory_bytes_a_cycle * real(problem.sm_count));
  const double working = blocks * slices * busy;
  const double waiting = rounds * (slices * alone + start_and_end);
  // The largest limit decides, and the others break ties.
  return std::max({working, waiting, fetching}) + 0.1 * (working + waiting);
}

double portable_cost(const KernelSpec& spec, const Geometry& g, const GemmProblem& problem) {
  if (folds_16_bits(spec)) return folding_cost(spec, g, problem);
  // The largest accumulator spills beside promoting, decoding, or an N side of 256.
  const bool crowded =
      g.accumulators == max_accumulators && (g.promotes || spec.gemm.expands() || !g.swapped);
  return ring_cost(spec, g, problem, crowded ? 2 : 1);
}

}  // namespace

constinit const Architecture portable_architecture{
    .loop = MainLoop::portable,
    .loop_template = "loops/portable",
    .shared_limit = portable_shared_bytes,
    .least_stages = 2,
    .most_stages = 6,
    .target_defect = [](const Target&) -> const char* { return nullptr; },
    .schedule_defect = [](const GemmSchedule& schedule) -> const char* {
      if (schedule.slices * schedule.cluster * schedule.splits == 1) return nullptr;
      return "the portable loop has one slice in a stage, and no clusters";
    },
    .geometry = portable_geometry,
    .cost = portable_cost,
    .launch = [](const KernelSpec&, const Geometry&, const GemmArguments&, std::int64_t tiles,
                 int) { return GemmLaunch{tiles, {}}; },
    .instructions =
        [](const Gemm&, const Geometry&, const std::string& types) {
          return "#define MULTIPLY_IN_WARP mma_" + types + "\n";
        }};

}  // namespace tilecast::codegen
