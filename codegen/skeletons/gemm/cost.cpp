// The constants are fitted to sweeps of 60 GEMMs on an H100. They make the order right, and are
// not what the card does in any one respect.
#include <algorithm>
#include <array>
#include <cmath>

#include "codegen/skeletons/gemm/architecture.h"

namespace tilecast::codegen {
namespace {

constexpr double cycles_a_microsecond = 1900;
constexpr double sm_bytes_a_cycle = 140;
constexpr double load_latency_cycles = 1100;
constexpr double l2_bytes_a_microsecond = 12e6;
constexpr double memory_bytes_a_microsecond = 3.3e6;

double ceil_ratio(double a, double b) { return std::ceil(a / b); }

/// Near the largest of three limits, but never blind to the others.
double soft_max(double a, double b, double c) {
  return std::pow(std::pow(a, 4) + std::pow(b, 4) + std::pow(c, 4), 0.25);
}

/// For 64 rows of repacked weights.
double folding_cycles(const GemmSchedule& schedule, const Geometry& g) {
  const int warps = g.warpgroups * g.k_shares;  // On a scheduler.
  const double multiplying = 2.0 * schedule.tokens * g.panels;
  const double decoding = (g.panels == 2 ? 240 : 190) + (g.promotes ? schedule.tokens / 2.0 : 0);
  if (warps == 1) return 1.6 * decoding + 0.62 * multiplying;
  return std::max(1.12 * multiplying, decoding * (warps == 2 ? 1.2 : 1.15) + 0.57 * multiplying);
}

double multiplying_cycles(const GemmSchedule& schedule, const Geometry& g) {
  // An instruction takes its arithmetic or its reads of shared memory, whichever is longer.
  const int n = g.promotes && !(g.swapped && g.accumulators == max_accumulators) ? 128
                : g.promotes                                                     ? 64
                                                                                 : 256;
  const double width = std::min(2 * g.accumulators / g.m_parts, n);
  const double issuing = g.panels * 2 * g.accumulators / width *
                         std::max(2 * width, (g.panels == 2 ? 16 : 64) + width);
  const double decoding =
      g.panels == 1
          ? 0
          : (g.has_table ? 4.6 - 0.3 * std::max(g.warpgroups * g.m_parts / 2, g.m_parts) : 3) *
                schedule.channels;
  // A warpgroup waits for each batch of instructions, and then promotes it.
  const double batch_slices =
      std::clamp(64.0 / g.accumulators, 1.0, static_cast<double>(schedule.slices));
  const double promoting =
      g.promotes ? 89 / batch_slices + 1.1 * g.accumulators * (g.swapped ? 2 : 1) : 0;
  const double chain = issuing + promoting + 55.0 / schedule.slices;
  return std::max(1.2 * g.warpgroups * issuing, chain) + decoding * (g.warpgroups == 1 ? 1.5 : 1);
}

double slice_cycles(const Gemm& gemm, const Geometry& g) {
  const GemmSchedule& schedule = gemm.schedule;
  const double feeding = gemm.quantizes != Vector::none && gemm.batches == Batches::one ? 330 : 0;
  return std::max(feeding,
                  soft_max(gemm.repacked ? g.warpgroups * g.m_parts * folding_cycles(schedule, g)
                                         : multiplying_cycles(schedule, g),
                           g.slice_size / sm_bytes_a_cycle,
                           load_latency_cycles / ((schedule.stages - 1) * schedule.slices)));
}

/// A GEMM takes one of these few unless another is far better, so that its row counts cause few
/// compiles.
bool is_staple(const KernelSpec& spec, const Geometry& g, const GemmProblem& problem) {
  const GemmSchedule& s = spec.gemm.schedule;
  const bool light = g.resident_blocks == 2;
  // Tokens, channels, slices and cluster.
  using Shape = std::array<int, 4>;
  const auto among = [&](std::initializer_list<Shape> shapes) {
    return std::ranges::count(shapes, Shape{s.tokens, s.channels, s.slices, s.cluster}) != 0;
  };
  if (spec.gemm.batches == Batches::few) {
    const bool is_second = spec.gemm.combines != Vector::none;
    if (!spec.gemm.repacked) return light && among({{8, is_second ? 64 : 128, 2, 1}});
    if (!is_second) return !light && among({{8, 128, 4, 1}});
    return light && among({problem.k > 2048 ? Shape{8, 64, 4, 1} : Shape{8, 128, 2, 1}});
  }
  if (spec.gemm.is_fed()) {
    if (s.splits > 2) return light && among({{8, 64, 2, 1}});
    return !light && among({{8, 64, 4, 1}});
  }
  if (spec.gemm.repacked) {
    const bool dense = spec.gemm.batches == Batches::one;
    if (s.tokens <= 32) {
      if (dense && among({{s.tokens, 64, 4, 1}})) return light || s.tokens == 32;
      if (dense && s.tokens <= 16) return false;
      return !light &&
             among({{s.tokens, 128, 4, 1}, {s.tokens, 256, s.tokens == 32 && !dense ? 1 : 2, 1}});
    }
    // Codes of a byte are worth sharing in a cluster.
    return among({{s.tokens, 256, 1, is_paired(spec.gemm.weights) ? 1 : 2}}) ||
           (dense && among({{64, 64, 2, 1},
                            {80, 64, 2, 1},
                            {80, 128, 1, 1},
                            {96, 128, 1, 1},
                            {128, 64, 1, 1},
                            {128, 128, 1, 1},
                            {160, 128, 1, 1},
                            {192, 128, 1, 1}}));
  }
  if (spec.gemm.batches != Batches::one) {
    if (s.tokens >= 64) return g.swapped == spec.gemm.expands() && among({{s.tokens, 256, 1, 2}});
    if (g.has_table) return among({{s.tokens, 128, light ? 2 : 4, 1}, {s.tokens, 256, 2, 1}});
    const bool wide = spec.gemm.gated || (s.tokens == 16 && g.promotes);
    const int slices = wide || s.tokens == 16 ? 1 : 2;
    return g.swapped && (light || s.tokens == 32) &&
           among({{s.tokens, wide ? 256 : 128, slices, 1}});
  }
  if (spec.gemm.expands()) {
    if (g.has_table && among({{16, 128, 4, 1}})) return !light;
    return among({{16, 64, 2, 1}, {64, 64, 1, 1}, {128, 128, 1, 1}, {128, 256, 1, 1}});
  }
  // Half the SMs fetch at nearly the full rate, and leave room for the next kernel's blocks.
  if (g.swapped && s.splits != 1 && problem.n >= 4096) return false;
  if (g.swapped)
    return light && (among({{16, 64, 2, 1}}) || (s.splits != 1 && among({{32, 64, 2, 1}})));
  return !light &&
         among({{64, 32, 4, 1},
                {64, 64, 2, 2},
                {128, 64, 2, 1},
                {128, 128, 1, s.splits == 1 && problem.tiles * problem.tile_size > 128 ? 2 : 1},
                {128, 256, 1, s.splits == 1 ? 2 : 1}});
}

}  // namespace

double likely_rows(const KernelSpec& spec, const GemmProblem& problem) {
  // A table's length allows each expert a tile of padding, and about half of them need it.
  const std::int64_t tiles =
      spec.gemm.batches == Batches::device
          ? std::max(std::min(problem.tiles, problem.batches), problem.tiles - problem.batches / 2)
          : problem.tiles;
  return std::max(static_cast<double>(tiles * problem.tile_size), 1.0);
}

double ring_cost(const KernelSpec& spec, const Geometry& g, const GemmProblem& problem,
                 double slowdown) {
  const GemmSchedule& schedule = spec.gemm.schedule;
  const auto real = [](std::int64_t number) { return static_cast<double>(number); };
  const double rows = likely_rows(spec, problem);
  const double k_bytes = real(problem.k * bytes_of(spec.input));
  const double token_tiles = ceil_ratio(rows, schedule.tokens);
  const double items =
      token_tiles * ceil_ratio(real(problem.n), schedule.channels) * schedule.splits;
  const double slices =
      ceil_ratio(k_bytes, schedule.splits * schedule.slices * g.panels * swizzle_bytes) *
      schedule.slices;
  const bool paired = schedule.cluster == 2;
  const bool light = g.resident_blocks == 2;

  const double tile = slices * slice_cycles(spec.gemm, g) + 130 +
                      g.accumulators * (g.swapped && !spec.gemm.repacked ? 90 : 21);
  // Two light blocks may land on one SM, which matters if they have much to multiply.
  const double crowding = light && schedule.tokens >= 64 ? 1.064 : 1;
  // Light blocks that decode run in pairs, which hide each other's waits.
  const double together = spec.gemm.expands() && !spec.gemm.repacked ? g.resident_blocks : 1;
  // A cluster lies within one group of 16 or 18 SMs, and some groups lack a few.
  const double sms = real(problem.sm_count) * (schedule.splits <= 2   ? 1
                                               : schedule.splits <= 4 ? 0.91
                                                                      : 0.82);
  const double rounds = ceil_ratio(items, together * sms) * (together == 2 ? 1.8 : 1);
  const double computing = rounds * tile * crowding * slowdown / cycles_a_microsecond;
  const double loading =
      items * slices * g.slice_size * (paired ? 0.83 : 1) / l2_bytes_a_microsecond;
  const double batches = std::min(real(problem.batches), token_tiles);
  // Outside a cluster, blocks with the same weights drift apart, and each fetches them from memory.
  const bool drifts =
      problem.batches > 1 && !paired && !spec.gemm.repacked && token_tiles > 1.5 * batches;
  const double fetching =
      (batches * real(problem.n) * k_bytes * g.weight_bytes / (g.panels * swizzle_bytes) +
       rows * (k_bytes + real(2 * problem.n))) *
      (drifts ? 1.45 : 1) / memory_bytes_a_microsecond;
  // Only a light block leaves room for the next kernel's to start early.
  const bool streams = problem.batches > 1 && schedule.tokens < 64;
  // Blocks that split a tile are not persistent, so each round starts with an empty ring.
  const double joining =
      rounds * ((spec.gemm.is_fed() ? 1.2 : 0.1) +
                (0.016 + 0.004 * schedule.splits) * g.accumulators * g.warpgroups) +
      (rounds - 1) * 6;
  // The last tiles run with the card half empty.
  const double ending =
      spec.gemm.repacked && problem.batches > 1 ? 0.1 * tile / cycles_a_microsecond : 0;
  const double microseconds =
      ending + soft_max(computing, loading, fetching) * (streams && !light ? 1.01 : 1) + 2.4 +
      (light ? 0 : 0.19) + (paired ? 0.7 : 0) + (schedule.splits == 1 ? 0 : joining);
  return microseconds * (is_staple(spec, g, problem) ? 1 : 1.3);
}

}  // namespace tilecast::codegen
