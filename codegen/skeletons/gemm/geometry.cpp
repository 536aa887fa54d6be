#include "codegen/skeletons/gemm/geometry.h"

#include <algorithm>

#include "codegen/spec/views.h"

namespace tilecast::codegen {
namespace {

constexpr int hopper_shared_bytes = 227 * 1024;
/// sm_89 and sm_120 set the limit.
constexpr int portable_shared_bytes = 99 * 1024;
/// Of an SM's 228 KB, each block also takes one for the driver.
constexpr int half_sm_bytes = 113 * 1024;
constexpr int fp8_block = 128;
constexpr int control_bytes = 32;
constexpr int mbarrier_bytes = 8;

int round_up(int value, int unit) { return (value + unit - 1) / unit * unit; }

void divide_products(Geometry& g, const KernelSpec& spec) {
  const GemmSchedule& schedule = spec.gemm.schedule;
  const int parts = std::max((g.swapped ? schedule.channels : schedule.tokens) / part_rows, 1);
  const int n = g.swapped ? schedule.tokens : schedule.channels;
  // A thread must hold a column's up and gate sums both.
  g.groups = parts >= (g.swapped && spec.gemm.gated ? 4 : 2) ? 2 : 1;
  // Lookups are bound by their latency, which four warps on each scheduler hide.
  if (g.has_table && !spec.gemm.gated && g.output_block <= 16) g.groups = parts;
  g.m_parts = parts / g.groups;
  g.sums = g.m_parts * n / 2;
  const bool hopper = schedule.loop == MainLoop::hopper;
  // It takes all the registers that the loaders can spare, which a gather cannot, and gains only
  // where promoting is dear.
  g.overlaps = hopper && spec.gemm.block_scaled && !spec.gemm.routed && !g.swapped &&
               g.groups == 2 && n == 256 && schedule.slices == 1;
  // What is promoted needs registers beside the sums, and so do a swapped tile's many scales.
  const bool crowded = g.overlaps || (g.swapped && spec.gemm.block_scaled && g.sums == max_sums);
  g.mma_n = !hopper ? 8 : g.promotes ? std::min(n, crowded ? 64 : 128) : n;
  g.copiers = g.threads = g.groups * group_threads;
  if (!hopper) return;

  // Many copies are spread over up to four warps, the first of which also loads the boxes.
  const Gemm& gemm = spec.gemm;
  const int least = gemm.expands() ? 2 * tile::warp_size : tile::warp_size;
  g.copiers = std::clamp(gemm.routed ? schedule.tokens * 4 : 0, least, group_threads);
  const int box_loaders = !gemm.routed && gemm.block_scaled ? tile::warp_size : 0;
  if (g.groups == 2 && g.sums >= (g.promotes || gemm.expands() ? 64 : max_sums)) {
    g.loader_registers = g.overlaps ? 24 : gemm.routed || gemm.expands() ? 56 : 40;
  }
  // Only a whole group can give up registers.
  g.threads += g.loader_registers != 0 ? group_threads : box_loaders + g.copiers;
}

int scale_span_of(const Geometry& g, const Gemm& gemm) {
  if (!gemm.gated) return std::min(g.columns, fp8_block);
  return std::min({g.columns, fp8_block, gemm.interleaved ? fp8_block / 2 : int{gemm.width_unit}});
}

void divide_epilogue(Geometry& g, const KernelSpec& spec) {
  g.exchanges = g.swapped && g.output_block > 16;
  if (g.swapped) {
    g.team_threads = g.exchanges ? g.groups * group_threads : group_threads;
    g.step = {std::min<int>(spec.gemm.schedule.tokens, 64), g.team_threads / 2};
  } else {
    g.team_threads = tile::warp_size;
    g.step = {16, std::min(g.columns, slice_bytes / bytes_of(spec.output))};
  }
}

/// As many as there is room for, if the copy engine can store the steps and they are worth it.
int staging_buffers_of(const Geometry& g, const KernelSpec& spec, int room) {
  const GemmSchedule& schedule = spec.gemm.schedule;
  const int bytes = bytes_of(spec.output);
  if (schedule.loop != MainLoop::hopper || schedule.tokens < 64 || spec.align * bytes < 16 ||
      g.step.columns * bytes != slice_bytes || is_paired(spec.output)) {
    return 0;
  }
  const int teams = g.groups * group_threads / g.team_threads;
  const int bytes_each = teams * static_cast<int>(g.step.rows) * slice_bytes;
  int buffers = schedule.tokens * g.columns * bytes / bytes_each;
  while (buffers != 0 && buffers * bytes_each > room) buffers /= 2;
  return buffers;
}

void map_shared_memory(Geometry& g, const KernelSpec& spec) {
  const GemmSchedule& schedule = spec.gemm.schedule;
  const bool hopper = schedule.loop == MainLoop::hopper;
  const int slices = schedule.stages * schedule.slices;
  // A wgmma reads 64 rows of tokens, even where the tile has fewer.
  const int token_rows = g.swapped ? schedule.tokens : std::max<int>(schedule.tokens, part_rows);
  const int warps = g.team_threads / tile::warp_size;
  g.ring_offset = g.exchanges ? round_up(static_cast<int>(g.step.rows) * warps * 4, 1024) : 0;
  g.staging_offset = g.ring_offset + (slices - 1) * g.slice_size +
                     std::max(g.slice_size, token_rows * slice_bytes);
  g.weight_scales_offset = token_rows * 4;
  g.slice_scale_bytes =
      spec.gemm.block_scaled
          ? round_up(g.weight_scales_offset + schedule.channels / g.scale_span * 4, 16)
          : 0;
  if (spec.gemm.expands()) {
    g.slice_scale_bytes =
        schedule.channels * (128 / g.weight_block + (spec.gemm.odd_scales ? 4 : 0));
  }
  const int scale_bytes = slices * g.slice_scale_bytes;
  const int table_bytes = g.has_table ? 256 * tile::warp_size * 4 : 0;
  const int rest = scale_bytes + table_bytes + (hopper ? schedule.stages * control_bytes : 0);
  g.shared_limit = hopper ? hopper_shared_bytes : portable_shared_bytes;
  // Two blocks share the registers too, of which expanding and a third group take many.
  const int light_sums = spec.gemm.expands() || g.threads >= 3 * group_threads ? 16 : 32;
  const bool light =
      g.groups <= 2 && g.sums <= light_sums && g.staging_offset + rest <= half_sm_bytes;
  g.resident_blocks = light ? 2 : 1;
  g.staging_buffers = staging_buffers_of(
      g, spec, (light ? half_sm_bytes : g.shared_limit) - g.staging_offset - rest);
  g.scales_offset = g.staging_offset + g.groups * group_threads / g.team_threads *
                                           g.staging_buffers * static_cast<int>(g.step.rows) *
                                           slice_bytes;
  g.table_offset = g.scales_offset + scale_bytes;
  // A lone block with few groups gets more warps by dividing k, if registers allow.
  if (g.has_table && !light && schedule.slices > 1 && g.groups <= 2 && g.sums <= 16) g.k_shares = 2;
  const int second_threads = (g.k_shares - 1) * g.groups * group_threads;
  g.threads += second_threads;
  g.shares_offset = g.table_offset + table_bytes;
  g.control_offset = g.shares_offset + second_threads * g.sums * 4;
  g.shared_bytes = g.scales_offset + rest + second_threads * g.sums * 4;
}

/// A fifth loading warp would cost every warp registers, so the relay comes with two of copiers.
void add_relay(Geometry& g, const Gemm& gemm) {
  constexpr int copiers = 2 * tile::warp_size;
  const int bytes = g.shared_bytes + gemm.schedule.stages * mbarrier_bytes;
  g.relays = gemm.schedule.loop == MainLoop::hopper && gemm.routed && gemm.expands() &&
             gemm.schedule.tokens <= 32 && g.loader_registers == 0 &&
             bytes <= (g.resident_blocks == 2 ? half_sm_bytes : g.shared_limit);
  if (!g.relays) return;
  g.threads += copiers + tile::warp_size - g.copiers;
  g.copiers = copiers;
  g.shared_bytes = bytes;
}

}  // namespace

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the steps below set them.
Geometry::Geometry(const KernelSpec& spec)
    : swapped(spec.gemm.schedule.orientation == Orientation::channels),
      promotes(is_quantized(spec.input)),
      output_block(static_cast<int>(scale_block(spec, Direction::rowwise).columns)),
      paired_rows(swapped && is_paired(spec.output)),
      columns(spec.gemm.schedule.channels / (spec.gemm.gated ? 2 : 1)),
      panels(spec.gemm.expands() ? 2 : 1),
      weight_bytes(is_paired(spec.gemm.weights) ? slice_bytes / 2 : slice_bytes),
      weight_block(spec.gemm.expands() ? info(spec.gemm.expanded).block_columns : 32),
      slice_size(spec.gemm.schedule.tokens * panels * slice_bytes +
                 spec.gemm.schedule.channels * weight_bytes) {
  const int tokens = spec.gemm.schedule.tokens;
  has_table = spec.gemm.schedule.loop == MainLoop::hopper && spec.gemm.weights == Format::e2m1 &&
              tokens <= 32;
  divide_products(*this, spec);
  // Small boxes let a batch's last tile leave out most of its padding.
  box_tokens = spec.gemm.batches == Batches::one ? tokens : std::min(tokens, part_rows);
  scale_span = scale_span_of(*this, spec.gemm);
  divide_epilogue(*this, spec);
  map_shared_memory(*this, spec);
  add_relay(*this, spec.gemm);
}

tile::Layout Geometry::step_layout() const {
  const int m = swapped ? tile::column_axis : tile::row_axis;
  const int n = 1 - m;
  tile::Layout layout{
      .reg = {{n, 1}, {m, 8}}, .lane = {{n, 2}, {n, 4}, {m, 1}, {m, 2}, {m, 4}}, .warp = {}};
  if (paired_rows) {
    layout.reg.back().stride = 1;
    for (tile::Digit& digit : layout.lane) digit.stride *= digit.axis == m ? 2 : 1;
  }
  std::int64_t stride = 8;
  tile::append_digits(layout.reg, n, stride, step[n] / 8);
  stride = 16;
  tile::append_digits(layout.warp, m, stride, step[m] / 16);
  return layout;
}

}  // namespace tilecast::codegen
