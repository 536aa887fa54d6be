#include "codegen/skeletons/gemm/schedules.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "codegen/skeletons/gemm/architecture.h"
#include "codegen/spec/rounding.h"

namespace tilecast::codegen {
namespace {

constexpr int max_stages = 31;
/// In the order of their digit in a schedule's number. Those that are no power of two are for dense
/// GEMMs with repacked weights, which they spread more evenly over the SMs.
constexpr std::array<std::uint16_t, 10> token_counts{80, 96, 160, 8, 16, 32, 64, 128, 256, 192};
/// The largest cluster that every card with clusters has.
constexpr int max_splits = 8;

bool is_power_of_two_within(unsigned value, unsigned least, unsigned most) {
  return std::has_single_bit(value) && value >= least && value <= most;
}

const char* range_defect(const GemmSchedule& schedule) {
  const auto* const architecture =
      std::ranges::find(architectures, schedule.loop, &Architecture::loop);
  if (architecture == architectures.end() || schedule.orientation == Orientation::any) {
    return "it needs its loop and the operand on the M side";
  }
  if (std::ranges::count(token_counts, schedule.tokens) == 0)
    return "tokens must be 8, 16, ... or 256, or 80, 96, 160 or 192";
  if (!is_power_of_two_within(schedule.channels, 16, 256)) {
    return "channels must be 16, 32, ... or 256";
  }
  if (!is_power_of_two_within(schedule.slices, 1, 8)) return "slices must be 1, 2, 4 or 8";
  if (schedule.stages < 2 || schedule.stages > max_stages) return "stages must be 2 to 31";
  if (!is_power_of_two_within(schedule.cluster, 1, 2)) return "a cluster has 1 or 2 blocks";
  if (!is_power_of_two_within(schedule.splits, 1, max_splits)) return "splits must be 1, 2, 4 or 8";
  return (*architecture)->schedule_defect(schedule);
}

/// Adds the deepest ring that leaves room to stage the output, and the deepest that leaves room for
/// a second block.
void add_rings(KernelSpec spec, std::int64_t tile_size, std::vector<GemmSchedule>& schedules) {
  GemmSchedule& schedule = spec.gemm.schedule;
  const Architecture& architecture = architecture_of(spec);
  const int least = architecture.least_stages;
  schedule.stages = least;
  if (gemm_schedule_defect(spec, tile_size) != nullptr) return;
  // With these, a second buffer would cost a stage.
  const bool tight = (spec.gemm.repacked && is_plain(spec.input)) || spec.gemm.channel_blocks;
  const int wanted_buffers = std::min(architecture.geometry(spec).staging_buffers, tight ? 1 : 2);
  int resident = 0;
  for (schedule.stages = architecture.most_stages; schedule.stages >= least; --schedule.stages) {
    if (gemm_schedule_defect(spec, tile_size) != nullptr) continue;
    const Geometry geometry = architecture.geometry(spec);
    if (geometry.staging_buffers < wanted_buffers || geometry.resident_blocks <= resident) continue;
    schedules.push_back(schedule);
    resident = geometry.resident_blocks;
  }
}

void add_splits(KernelSpec spec, std::vector<GemmSchedule>& schedules) {
  GemmSchedule& schedule = spec.gemm.schedule;
  for (std::size_t i = 0, whole = schedules.size(); i < whole; ++i) {
    schedule = schedules[i];
    // No defect depends on how many there are.
    schedule.splits = 2;
    if (gemm_schedule_defect(spec, 1) != nullptr) continue;
    for (; schedule.splits <= max_splits; schedule.splits *= 2) schedules.push_back(schedule);
  }
}

/// Half as many splits would fill the card with two blocks on each SM, or some have no slice of k.
bool splits_in_vain(const KernelSpec& spec, const GemmProblem& problem,
                    const GemmSchedule& schedule) {
  if (schedule.splits == 1) return false;
  const std::int64_t tiles = ceil_div(problem.tiles * problem.tile_size, schedule.tokens) *
                             ceil_div(problem.n, schedule.channels);
  return tiles * schedule.splits / 2 >= 2 * problem.sm_count ||
         schedule.splits > ceil_div(problem.k * bytes_of(spec.input), swizzle_bytes);
}

}  // namespace

const Architecture& architecture_of(const KernelSpec& spec) {
  const MainLoop loop = spec.gemm.schedule.loop;
  return **std::ranges::find_if(architectures, [&](const Architecture* each) {
    return loop == MainLoop::any ? each->target_defect(spec.target) == nullptr : each->loop == loop;
  });
}

GemmProblem usual_problem(const Gemm& gemm) {
  GemmProblem problem;
  if (gemm.batches != Batches::one) problem.tile_size = 256;
  problem.tiles /= problem.tile_size;
  return problem;
}

/// Only the M side can come from registers, and only its rows can then be paired for FP4. Along k,
/// a store must not reach into the next batch's output, so it has few rows.
Orientation needed_orientation(const KernelSpec& spec) {
  if (spec.gemm.expands() || spec.gemm.is_fed()) return Orientation::channels;
  const bool tokens =
      is_paired(spec.output) || spec.gemm.batches == Batches::along_k || spec.gemm.has_transposed();
  return tokens ? Orientation::tokens : Orientation::any;
}

const char* gemm_schedule_defect(const KernelSpec& spec, std::int64_t tile_size) {
  const GemmSchedule& schedule = spec.gemm.schedule;
  if (const char* defect = range_defect(schedule)) return defect;
  const Architecture& architecture = architecture_of(spec);
  if (const char* defect = architecture.target_defect(spec.target)) return defect;
  if (spec.gemm.has_row_batches() && tile_size % schedule.tokens != 0) {
    return "its tokens do not divide the tile size";
  }
  if (const Orientation needed = needed_orientation(spec);
      needed != Orientation::any && needed != schedule.orientation) {
    return "decoded weights take the M side, and with other weights tokens do if the output is "
           "FP4, the batches lie along k or an operand is transposed";
  }
  if ((spec.gemm.transposed_activations && schedule.tokens < part_rows) ||
      (spec.gemm.transposed_weights && schedule.channels < part_rows)) {
    return "a tile needs at least 64 columns of a transposed operand";
  }
  if (spec.gemm.is_fed() &&
      (schedule.loop != MainLoop::hopper || schedule.tokens > max_few_tokens ||
       schedule.cluster != 1 || schedule.stages < 3)) {
    return "a GEMM that quantizes or routes needs the Hopper loop, 8 tokens, no cluster, and at "
           "least 3 stages";
  }
  if (spec.gemm.batches == Batches::along_k && schedule.slices != 1) {
    return "batches along k need stages of one slice";
  }
  if (!std::has_single_bit(schedule.tokens) &&
      !(spec.gemm.repacked && is_plain(spec.input) && spec.gemm.batches == Batches::one &&
        schedule.loop == MainLoop::hopper)) {
    return "its tokens must be a power of two, but in a dense Hopper GEMM of repacked weights and "
           "16-bit activations";
  }
  const Geometry geometry = architecture.geometry(spec);
  if (geometry.swapped && geometry.columns < part_rows) {
    return "with channels on the M side, a tile needs 64 columns of the output";
  }
  if (geometry.columns < geometry.output_block) {
    return "a tile must hold whole blocks of the output's scales";
  }
  if (geometry.step.columns < spec.gemm.epilogue_block) {
    return "a tile must hold whole blocks of the columns that the epilogue combines";
  }
  if (geometry.accumulators > max_accumulators || (geometry.promotes && geometry.mma_n > 128)) {
    return "its accumulator does not fit in registers";
  }
  if (schedule.splits != 1) {
    if (spec.gemm.batches != Batches::one) return "only a dense GEMM splits along k";
    const int sums = geometry.warpgroups * warpgroup_threads * geometry.accumulators * 4;
    if (sums > geometry.staging_offset - geometry.ring_offset)
      return "its stages have no room for the sums that splits exchange";
  }
  if (spec.gemm.routed && schedule.tokens > 128) return "a tile gathers at most 128 tokens";
  if (geometry.shared_bytes > architecture.shared_limit(spec.target)) {
    return "its stages do not fit in shared memory";
  }
  return nullptr;
}

std::vector<GemmSchedule> candidate_gemm_schedules(const KernelSpec& spec, std::int64_t tile_size) {
  GemmSchedule wanted = spec.gemm.schedule;
  if (needed_orientation(spec) != Orientation::any) wanted.orientation = needed_orientation(spec);
  KernelSpec candidate = spec;
  GemmSchedule& schedule = candidate.gemm.schedule;
  schedule.loop = architecture_of(spec).loop;
  std::vector<GemmSchedule> schedules;
  for (const Orientation orientation : {Orientation::tokens, Orientation::channels}) {
    if (wanted.orientation != Orientation::any && wanted.orientation != orientation) continue;
    schedule.orientation = orientation;
    for (const std::uint16_t tokens : token_counts) {
      schedule.tokens = tokens;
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
  if (spec.gemm.batches == Batches::one) add_splits(spec, schedules);
  return schedules;
}

std::vector<GemmSchedule> rank_gemm_schedules(const KernelSpec& spec, const GemmProblem& problem,
                                              std::vector<GemmSchedule> schedules) {
  std::erase_if(schedules,
                [&](const GemmSchedule& each) { return splits_in_vain(spec, problem, each); });
  KernelSpec candidate = spec;
  std::vector<std::pair<double, GemmSchedule>> costs;
  for (const GemmSchedule& each : schedules) {
    candidate.gemm.schedule = each;
    const Architecture& architecture = architecture_of(candidate);
    costs.emplace_back(architecture.cost(candidate, architecture.geometry(candidate), problem),
                       each);
  }
  std::ranges::stable_sort(costs, {}, [](const auto& cost) { return cost.first; });
  std::ranges::transform(costs, schedules.begin(), [](const auto& cost) { return cost.second; });
  return schedules;
}

std::vector<GemmSchedule> ranked_gemm_schedules(const KernelSpec& spec,
                                                const GemmProblem& problem) {
  return rank_gemm_schedules(spec, problem, candidate_gemm_schedules(spec, problem.tile_size));
}

// In decimal, from the left: the logarithm of splits, loop, orientation, the place of its tokens,
// the logarithms of channels and slices, cluster, and two digits of stages.
std::int64_t number_of(const GemmSchedule& schedule) {
  std::int64_t number = std::countr_zero(schedule.splits);
  for (const int digit :
       {static_cast<int>(schedule.loop), static_cast<int>(schedule.orientation),
        static_cast<int>(std::ranges::find(token_counts, schedule.tokens) - token_counts.begin()),
        std::countr_zero(schedule.channels), std::countr_zero(schedule.slices),
        int{schedule.cluster}}) {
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
  schedule.tokens = token_counts.at(take(10));
  schedule.orientation = static_cast<Orientation>(take(10) % 3);
  schedule.loop = static_cast<MainLoop>(take(10));
  schedule.splits = 1U << take(4);
  if (range_defect(schedule) != nullptr || number_of(schedule) != number) return std::nullopt;
  return schedule;
}

}  // namespace tilecast::codegen
