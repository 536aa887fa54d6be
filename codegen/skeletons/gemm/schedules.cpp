#include "codegen/skeletons/gemm/schedules.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "codegen/skeletons/gemm/cost.h"
#include "codegen/skeletons/gemm/geometry.h"

namespace tilecast::codegen {
namespace {

constexpr int max_stages = 31;

bool is_power_of_two_within(unsigned value, unsigned least, unsigned most) {
  return std::has_single_bit(value) && value >= least && value <= most;
}

const char* range_defect(const GemmSchedule& schedule) {
  if (schedule.loop == MainLoop::any || schedule.orientation == Orientation::any) {
    return "it needs its loop and the operand on the M side";
  }
  if (!is_power_of_two_within(schedule.tokens, 8, 256)) return "tokens must be 8, 16, ... or 256";
  if (!is_power_of_two_within(schedule.channels, 16, 256)) {
    return "channels must be 16, 32, ... or 256";
  }
  if (!is_power_of_two_within(schedule.slices, 1, 8)) return "slices must be 1, 2, 4 or 8";
  if (schedule.stages < 2 || schedule.stages > max_stages) return "stages must be 2 to 31";
  if (!is_power_of_two_within(schedule.cluster, 1, 2)) return "a cluster has 1 or 2 blocks";
  if (schedule.loop == MainLoop::portable && schedule.slices * schedule.cluster != 1) {
    return "the portable loop has one slice in a stage, and no clusters";
  }
  return nullptr;
}

bool has_wgmma(const Target& target) { return target.is_emulator() || target == Target{90, 'a'}; }

/// Adds the deepest ring that leaves room to stage the output, and the deepest that leaves room for
/// a second block.
void add_rings(KernelSpec spec, std::int64_t tile_size, std::vector<GemmSchedule>& schedules) {
  GemmSchedule& schedule = spec.gemm.schedule;
  const bool hopper = schedule.loop == MainLoop::hopper;
  const int least = hopper ? 3 : 2;
  schedule.stages = least;
  if (gemm_schedule_defect(spec, tile_size) != nullptr) return;
  const int wanted_buffers = std::min(Geometry(spec).staging_buffers, 2);
  int resident = 0;
  for (schedule.stages = hopper ? 16 : 6; schedule.stages >= least; --schedule.stages) {
    if (gemm_schedule_defect(spec, tile_size) != nullptr) continue;
    const Geometry geometry(spec);
    if (geometry.staging_buffers < wanted_buffers || geometry.resident_blocks <= resident) continue;
    schedules.push_back(schedule);
    resident = geometry.resident_blocks;
  }
}

/// A product takes one of these few unless another is far better, so that its row counts cause few
/// compiles.
bool is_staple(const KernelSpec& spec) {
  const GemmSchedule& s = spec.gemm.schedule;
  const Geometry g(spec);
  const bool light = g.resident_blocks == 2;
  // Tokens, channels, slices and cluster.
  using Shape = std::array<int, 4>;
  const auto among = [&](std::initializer_list<Shape> shapes) {
    return std::ranges::count(shapes, Shape{s.tokens, s.channels, s.slices, s.cluster}) != 0;
  };
  if (spec.gemm.batches != Batches::one) {
    if (s.tokens >= 64) return g.swapped == spec.gemm.expands() && among({{s.tokens, 256, 1, 2}});
    if (g.has_table) return among({{s.tokens, 128, light ? 2 : 4, 1}, {s.tokens, 256, 2, 1}});
    const bool wide = spec.gemm.gated || (s.tokens == 16 && g.promotes);
    const int slices = wide || s.tokens == 16 ? 1 : 2;
    return g.swapped && (light || s.tokens == 32) &&
           among({{s.tokens, wide ? 256 : 128, slices, 1}});
  }
  if (spec.gemm.expands()) {
    return among({{16, 64, 2, 1}, {64, 64, 1, 1}, {128, 128, 1, 1}, {128, 256, 1, 1}});
  }
  if (g.swapped) return light && among({{16, 64, 2, 1}});
  return !light &&
         among(
             {{64, 32, 4, 1}, {64, 64, 2, 2}, {128, 64, 2, 1}, {128, 128, 1, 1}, {128, 256, 1, 2}});
}

}  // namespace

/// Only the M side can come from registers, and only its rows can then be paired for FP4.
Orientation needed_orientation(const KernelSpec& spec) {
  if (spec.gemm.expands()) return Orientation::channels;
  return is_paired(spec.output) ? Orientation::tokens : Orientation::any;
}

const char* gemm_schedule_defect(const KernelSpec& spec, std::int64_t tile_size) {
  const GemmSchedule& schedule = spec.gemm.schedule;
  if (const char* defect = range_defect(schedule)) return defect;
  if (schedule.loop == MainLoop::hopper && !has_wgmma(spec.target)) {
    return "the Hopper loop needs compute capability 9.0 (sm_90a)";
  }
  if (spec.gemm.batches != Batches::one && tile_size % schedule.tokens != 0) {
    return "its tokens do not divide the tile size";
  }
  if (const Orientation needed = needed_orientation(spec);
      needed != Orientation::any && needed != schedule.orientation) {
    return "MX and NVFP4 weights take the M side, and with other weights an FP4 output's tokens do";
  }
  const Geometry geometry(spec);
  if (geometry.swapped && geometry.columns < part_rows) {
    return "with channels on the M side, a tile needs 64 columns of the output";
  }
  if (geometry.columns < geometry.output_block) {
    return "a tile must hold whole blocks of the output's scales";
  }
  if (geometry.sums > max_sums) return "its sums do not fit in registers";
  if (spec.gemm.routed && schedule.tokens > 128) return "a tile gathers at most 128 tokens";
  if (geometry.shared_bytes > geometry.shared_limit)
    return "its stages do not fit in shared memory";
  return nullptr;
}

std::vector<GemmSchedule> candidate_gemm_schedules(const KernelSpec& spec, std::int64_t tile_size) {
  GemmSchedule wanted = spec.gemm.schedule;
  if (needed_orientation(spec) != Orientation::any) wanted.orientation = needed_orientation(spec);
  KernelSpec candidate = spec;
  GemmSchedule& schedule = candidate.gemm.schedule;
  if (wanted.loop == MainLoop::any) {
    schedule.loop = has_wgmma(spec.target) ? MainLoop::hopper : MainLoop::portable;
  }
  std::vector<GemmSchedule> schedules;
  for (const Orientation orientation : {Orientation::tokens, Orientation::channels}) {
    if (wanted.orientation != Orientation::any && wanted.orientation != orientation) continue;
    schedule.orientation = orientation;
    for (schedule.tokens = 8; schedule.tokens <= 256; schedule.tokens *= 2) {
      for (schedule.channels = 32; schedule.channels <= 256; schedule.channels *= 2) {
        for (schedule.slices = 1; schedule.slices <= 4; schedule.slices *= 2) {
          const std::uint8_t largest_cluster = schedule.tokens < 64 ? 1 : 2;
          for (schedule.cluster = 1; schedule.cluster <= largest_cluster; ++schedule.cluster) {
            add_rings(candidate, tile_size, schedules);
          }
        }
      }
    }
  }
  return schedules;
}

std::vector<GemmSchedule> rank_gemm_schedules(const KernelSpec& spec, const GemmProblem& problem,
                                              std::vector<GemmSchedule> schedules) {
  KernelSpec candidate = spec;
  std::vector<std::pair<double, GemmSchedule>> costs;
  for (const GemmSchedule& each : schedules) {
    candidate.gemm.schedule = each;
    const bool unusual = !is_staple(candidate);
    costs.emplace_back(estimated_microseconds(candidate, problem) * (unusual ? 1.3 : 1), each);
  }
  std::ranges::stable_sort(costs, {}, [](const auto& cost) { return cost.first; });
  std::ranges::transform(costs, schedules.begin(), [](const auto& cost) { return cost.second; });
  return schedules;
}

std::vector<GemmSchedule> ranked_gemm_schedules(const KernelSpec& spec,
                                                const GemmProblem& problem) {
  return rank_gemm_schedules(spec, problem, candidate_gemm_schedules(spec, problem.tile_size));
}

// In decimal, from the left: loop, orientation, the logarithms of tokens, channels and slices,
// cluster, and two digits of stages.
std::int64_t number_of(const GemmSchedule& schedule) {
  std::int64_t number = 0;
  for (const int digit : {static_cast<int>(schedule.loop), static_cast<int>(schedule.orientation),
                          std::countr_zero(schedule.tokens), std::countr_zero(schedule.channels),
                          std::countr_zero(schedule.slices), int{schedule.cluster}}) {
    number = number * 10 + digit;
  }
  return number * 100 + schedule.stages;
}

std::optional<GemmSchedule> gemm_schedule_numbered(std::int64_t number) {
  std::int64_t rest = number;
  const auto take = [&](int radix) {
    return static_cast<std::uint8_t>(std::exchange(rest, rest / radix) % radix);
  };
  if (number < 0) return std::nullopt;
  GemmSchedule schedule;
  schedule.stages = take(100);
  schedule.cluster = take(10);
  schedule.slices = 1U << take(10);
  schedule.channels = 1U << take(10);
  schedule.tokens = 1U << take(10);
  schedule.orientation = static_cast<Orientation>(take(10) % 3);
  schedule.loop = static_cast<MainLoop>(take(10) % 3);
  if (range_defect(schedule) != nullptr || number_of(schedule) != number) return std::nullopt;
  return schedule;
}

}  // namespace tilecast::codegen
