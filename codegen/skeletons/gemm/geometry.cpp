#include "codegen/skeletons/gemm/geometry.h"

#include <algorithm>
#include <numeric>

#include "codegen/skeletons/gemm/arguments.h"
#include "codegen/skeletons/repack.h"
#include "codegen/spec/views.h"

namespace tilecast::codegen {
namespace {

int round_up(int value, int unit) { return (value + unit - 1) / unit * unit; }

void divide_tile(Geometry& g, const Gemm& gemm) {
  const GemmSchedule& schedule = gemm.schedule;
  const int parts = std::max((g.swapped ? schedule.channels : schedule.tokens) / part_rows, 1);
  const int n = g.swapped ? schedule.tokens : schedule.channels;
  // A thread must hold a column's up and gate accumulators both.
  g.warpgroups = parts >= (g.swapped && gemm.gated ? 4 : 2) ? 2 : 1;
  // Lookups are bound by their latency, which four warps on each scheduler hide.
  if (g.has_table && !gemm.gated && g.mixed_columns <= warp_columns) g.warpgroups = parts;
  g.m_parts = parts / g.warpgroups;
  g.accumulators = g.m_parts * n / 2;
  g.copiers = g.threads = g.warpgroups * warpgroup_threads;
}

int scale_span_of(const Geometry& g, const Gemm& gemm) {
  if (gemm.channel_blocks) return 1;
  if (!gemm.gated) return std::min(g.columns, fp8_block);
  return std::min({g.columns, fp8_block, gemm.interleaved ? fp8_block / 2 : int{gemm.width_unit}});
}

void divide_epilogue(Geometry& g, const KernelSpec& spec) {
  g.exchanges = g.swapped && g.mixed_columns > warp_columns;
  if (g.swapped) {
    g.team_threads = g.exchanges ? g.warpgroups * warpgroup_threads : warpgroup_threads;
    // What a user's epilogue exchanges may be as large as the step.
    const int rows = spec.gemm.epilogue_exchanges == 0 ? 64 : 16;
    g.step = {std::gcd<int>(spec.gemm.schedule.tokens, rows), g.team_threads / 2};
    g.step_boxes = 1;
  } else {
    g.team_threads = tile::warp_size;
    const int box_columns = swizzle_bytes / bytes_of(spec.output);
    g.step_boxes = std::max(spec.gemm.epilogue_block / box_columns, 1);
    g.step = {16, std::min(g.columns, g.step_boxes * box_columns)};
  }
}

}  // namespace

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the steps below set them.
Geometry::Geometry(const KernelSpec& spec, bool with_table)
    : swapped(spec.gemm.schedule.orientation == Orientation::channels),
      promotes(is_quantized(spec.input) && !spec.gemm.fast_accumulation),
      output_block(static_cast<int>(scale_block(spec, Direction::rowwise).columns)),
      mixed_columns(std::max<int>(output_block, spec.gemm.epilogue_block)),
      paired_rows(swapped && is_paired(spec.output)),
      columns(spec.gemm.schedule.channels / (spec.gemm.gated ? 2 : 1)),
      panels(spec.gemm.expands() ? bytes_of(spec.input) : 1),
      weight_bytes(is_paired(spec.gemm.weights) ? swizzle_bytes / 2 : swizzle_bytes),
      weight_block(spec.gemm.expands() ? spec.gemm.weight_block() : 32),
      slice_size(spec.gemm.schedule.tokens * panels * swizzle_bytes +
                 spec.gemm.schedule.channels * weight_bytes),
      slots(spec.gemm.schedule.stages + 1),
      has_table(with_table) {
  // Two words for each expert and each slot, and four more.
  const int entries = spec.moe.experts + static_cast<int>(max_few_tokens) * tile::warp_size;
  routing_bytes = spec.gemm.batches == Batches::few ? 8 * entries + 16 : 0;
  const int tokens = spec.gemm.schedule.tokens;
  divide_tile(*this, spec.gemm);
  // Small boxes let an expert's last tile leave out most of its padding.
  box_tokens = spec.gemm.has_row_batches() || spec.gemm.transposed_activations
                   ? std::min(tokens, part_rows)
                   : tokens;
  scale_span = scale_span_of(*this, spec.gemm);
  divide_epilogue(*this, spec);
}

void Geometry::map_shared_memory(const Gemm& gemm) {
  const GemmSchedule& schedule = gemm.schedule;
  const int slices = schedule.stages * schedule.slices;
  // A wgmma reads 64 rows of tokens, even where the tile has fewer.
  const int token_rows = swapped ? schedule.tokens : std::max<int>(schedule.tokens, part_rows);
  const int warps = team_threads / tile::warp_size;
  const auto exchanged = step.rows * (warps + gemm.epilogue_exchanges * step.columns);
  ring_offset = exchanges ? round_up(static_cast<int>(exchanged) * 4, 1024) : 0;
  staging_offset =
      ring_offset + (slices - 1) * slice_size + std::max(slice_size, token_rows * swizzle_bytes);
  weight_scales_offset = token_rows * 4;
  slice_scale_bytes = gemm.block_scaled
                          ? round_up(weight_scales_offset + schedule.channels / scale_span * 4, 16)
                          : 0;
  if (gemm.repacked) {
    if (!gemm.block_scaled) weight_scales_offset = 0;
    slice_scale_bytes = weight_scales_offset + schedule.channels * record_bytes(gemm);
  } else if (gemm.expands()) {
    const int slice_k = panels * swizzle_bytes / bytes_of(Format::bf16);
    const int row_bytes = slice_k / weight_block * bytes_of(gemm.weight_scales());
    slice_scale_bytes =
        schedule.channels * (std::max(row_bytes, 4) + (gemm.odd_scales || row_bytes < 4 ? 4 : 0));
  }
  const int threads_each = warpgroups * warpgroup_threads;
  scales_offset = staging_offset + threads_each / team_threads * staging_buffers *
                                       static_cast<int>(step.rows) * swizzle_bytes;
  slots_offset = scales_offset + slices * slice_scale_bytes;
  slot_bytes = (gemm.repacked ? schedule.channels * header_bytes : 0) +
               (scales_tokens ? schedule.tokens * 4 : 0);
  claims_offset = slots_offset + slots * slot_bytes;
  routing_offset = claims_offset + (shrinks ? 16 : 0);
  table_offset = routing_offset + routing_bytes;
  shares_offset = table_offset + (has_table ? 256 * tile::warp_size * 4 : 0);
  control_offset = shares_offset + (k_shares - 1) * threads_each * accumulators * 4;
  shared_bytes = control_offset + schedule.stages * stage_control_bytes;
}

bool Geometry::is_light(const Gemm& gemm) const {
  // Two blocks share the registers too, of which decoding and a third warpgroup take many.
  const int most = gemm.expands() || threads >= 3 * warpgroup_threads ? 16 : 32;
  return warpgroups <= 2 && accumulators <= most && shared_bytes <= half_sm_bytes;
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
