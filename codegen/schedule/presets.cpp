// The aims come from sweeps on an H100. Their common finding: as long as enough bytes are in
// flight, the fewer elements a thread has the better, since blocks then finish in address order.
#include "codegen/schedule/presets.h"

#include <algorithm>
#include <bit>

#include "codegen/spec/views.h"
#include "codegen/user/user_program.h"

namespace tilecast::codegen {
namespace {

using tile::Extents;

/// Whether the kernel computes block scales, and so needs whole blocks in a tile.
bool reduces_blocks(const KernelSpec& spec) {
  return spec.operation == Operation::quantize && spec.recipe != Recipe::tensor;
}

/// The blocks whose scales the kernel reads or writes, in all its directions together.
Extents scaled_block(const KernelSpec& spec) {
  if (spec.recipe == Recipe::tensor || spec.operation == Operation::amax) return {1, 1};
  Extents block{1, 1};
  if (spec.rowwise) block = scale_block(spec, Direction::rowwise);
  if (spec.columnwise != Columnwise::no) {
    const Extents columnwise = scale_block(spec, Direction::columnwise);
    block.rows = columnwise.rows;
    if (!spec.rowwise) block.columns = columnwise.columns;
  }
  return spec.nvfp4_2d ? Extents{16, 16} : block;
}

Needs built_in_needs(const KernelSpec& spec) {
  Needs needs;
  if (is_scalar(spec)) needs.tile = {1, 1};
  const Extents scaled = scaled_block(spec);
  for (const int axis : {tile::row_axis, tile::column_axis}) {
    if (scaled[axis] > 1) needs.blocks[axis].insert(scaled[axis]);
  }
  if (reduces_blocks(spec)) needs.reduced = scaled;
  const auto combine_rows = [&](std::int64_t rows) {
    needs.blocks[tile::row_axis].insert(rows);
    if (needs.reduced.rows != 0) needs.reduced.rows = std::max(needs.reduced.rows, rows);
  };
  if (spec.hadamard) combine_rows(tile::hadamard_size);
  if (spec.prologue.column_sums() != 0) combine_rows(bias_partial_rows);
  if (spec.operation == Operation::sum_rows) needs.reduced.rows = 0;
  if (spec.operation == Operation::update_scales || spec.prologue.norm != Norm::none) {
    needs.reduced.columns = 0;
  }
  needs.hadamard = spec.hadamard;
  needs.pairs = has_pairs(spec);
  needs.transposes = transposes(spec);
  return needs;
}

std::int64_t power_of_two_above(std::int64_t value) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

/// Such jobs are short, so their last blocks count, and want to be small.
bool is_narrow(const KernelSpec& spec) { return spec.width != 0 && spec.width < 2048; }

Aim aim_along_rows(const KernelSpec& spec, Extents needed) {
  const bool small = spec.size == JobSize::small;
  const Prologue& prologue = spec.prologue;
  if (spec.operation == Operation::convert_scales) return {64, 64, 256};
  if (spec.operation == Operation::combine) {
    // One access of 16 bytes for each slot, and two where the slots are too few to fill the bus.
    const std::int64_t vector = spec.input == Format::fp32 ? 4 : 8;
    return {vector, spec.moe.top_k <= 2 && !small ? 2 * vector : vector, 128};
  }
  if (spec.members == Members::grouped)
    return {spec.operation == Operation::quantize ? 16 : 8, 32, 256};
  if (spec.operation == Operation::dequantize) return {8, 16, small ? 256 : 512};
  if (prologue.norm != Norm::none) return {8, 16, 448};
  if (needed.columns == 0) return {16, small ? 32 : 16, small ? 224 : 192};
  if (spec.operation == Operation::amax) return {8, 32, 256};
  if (is_current(spec.scale) && spec.recipe == Recipe::tensor) return {8, 16, 256};
  const bool scatters_scales = reduces_blocks(spec) && spec.scales == ScaleLayout::column_major;
  if (prologue.any() || (!small && scatters_scales && is_narrow(spec))) return {8, 8, 256};
  return {16, 16, small || is_paired(spec.output) ? 256 : 512};
}

Aim aim_for_transposed_codes(const KernelSpec& spec, Extents needed) {
  const bool small = spec.size == JobSize::small;
  if (small && spec.recipe == Recipe::block_128x128) return {16, 64, 0, {128, 128}, 8};
  if (small && needed.rows <= 64) return {16, 32, 0, {64, 64}, 4};
  // E2M1 is short of instructions, and more elements spread the cost of each thread's set-up.
  if (!is_paired(spec.output) || spec.stochastic) return {16, 32, 0, {128, 128}, 8};
  return {16, 64, 0, {spec.hadamard ? 64 : 128, 128}, 8};
}

Aim aim_over_rows(const KernelSpec& spec, Extents needed) {
  const bool small = spec.size == JobSize::small;
  Aim aim{8, 32, 0, {32, 128}, 8};
  if (spec.operation == Operation::sum_rows) return {4, 32, 0, {128, 32}, 8};
  if (transposes(spec)) {
    aim = {8, 32, 0, {128, 64}, 16};
    if (is_quantized(spec.output) && !spec.prologue.any())
      aim = aim_for_transposed_codes(spec, needed);
  } else if (spec.operation == Operation::amax && spec.prologue.norm == Norm::none) {
    aim = {4, 64, 0, {16, 1024}, 32};
  } else if (spec.recipe == Recipe::block_128x128) {
    aim = {16, small ? 64 : 16, 0, {128, 128}, 8};
    if (!small && is_narrow(spec)) aim = {8, 32, 0, {128, 128}, 16};
  } else if (!small && has_byte_scales(spec.recipe) && !spec.hadamard && !spec.prologue.any() &&
             !spec.stochastic) {
    aim = {16, 64, 0, {32, 512}, 8};  // Wide, for longer runs of rowwise scales.
  } else if (!spec.hadamard && spec.columnwise == Columnwise::no) {
    aim.lanes = 16;
  }
  if (spec.prologue.norm != Norm::none) aim.tile = {32, 256};
  // The compiler's time grows with a thread's elements times the work on each.
  const Prologue& prologue = spec.prologue;
  if (prologue.activation != Activation::none || prologue.norm != Norm::none ||
      (spec.stochastic && spec.hadamard)) {
    aim.elements = 16;
    aim.tile.columns = std::min<std::int64_t>(aim.tile.columns, 256);
  }
  if (needed.rows > aim.tile.rows || (needed.rows > 1 && aim.tile.rows % needed.rows != 0)) {
    aim.tile.rows = std::clamp<std::int64_t>(power_of_two_above(needed.rows), 16, 128);
    aim.tile.columns = std::min<std::int64_t>(aim.tile.columns, 8192 / aim.tile.rows);
  }
  if (needed.columns > 1)
    aim.tile.columns = std::max(aim.tile.columns, power_of_two_above(needed.columns));
  return aim;
}

/// For a user's program that leaves its tile to the scheduler.
Aim aim_of_free_program(const KernelSpec& spec, const Needs& needs) {
  int narrowest = 32;
  int matrices = 0;
  bool wraps = false;
  for (const Parameter& view : find_program(spec.program)->views) {
    wraps = wraps || view.view.wrap != 0;
    matrices += has_each_element(view.view) ? 1 : 0;
    if (has_vector_accesses(view.view) && view.view.per.rows == 1)
      narrowest = std::min<int>(narrowest, info(view.format).bits);
  }
  const bool whole_rows = needs.reduced.columns == 0;
  // Of 16 bytes.
  const std::int64_t widest = std::clamp(128 / narrowest, 4, whole_rows ? 8 : 16);
  const std::int64_t vector =
      std::min(widest, std::max<std::int64_t>(spec.align, needs.pairs ? 2 : 1));
  // A short row goes to one warp. A thread's elements share the cost of a long row's reductions,
  // and what they read of a table that wraps.
  const std::int64_t of_a_warp = std::clamp<std::int64_t>(spec.width / tile::warp_size, 8, 16);
  const bool long_rows =
      whole_rows && needs.stays_in_rows() && spec.width >= 4096 && spec.width <= 16384;
  const std::int64_t elements = wraps || long_rows ? 32
                                : whole_rows       ? of_a_warp
                                                   : std::max<std::int64_t>(vector, 8);
  // So few long rows are then in flight that L2 still has each when it is read again.
  Aim along_rows{.vector = vector, .elements = elements, .sweeping_team = 1024};
  if (wraps && !whole_rows) along_rows.tile.columns = std::min<std::int64_t>(spec.width, 4096);
  if (wraps || (whole_rows && spec.width <= 512)) along_rows.threads = 128;
  if (needs.reduced.rows != 1 && spec.width > 2048) along_rows.threads = 512;
  const auto length = [&](int axis, std::int64_t least) {
    return std::clamp<std::int64_t>(power_of_two_above(needs.longest_block(axis)), least, 128);
  };
  const Extents tile{length(tile::row_axis, needs.transposes ? 128 : 32),
                     length(tile::column_axis, 64)};
  Aim over_rows{std::min<std::int64_t>(vector, 8),
                32,
                0,
                {tile.rows, std::max(tile.columns, 4096 / tile.rows)},
                16};
  // So many leave no registers for more elements, nor room for a second block.
  if (needs.transposes && matrices >= 6 && vector == 16) over_rows = {16, 16, 0, over_rows.tile, 8};
  // A team that holds a whole row goes down the rows, and reads each once.
  const bool goes_along = needs.stays_in_rows() || (whole_rows && !needs.transposes);
  const Aim& first = goes_along ? along_rows : over_rows;
  return !ranked_schedules(needs, first).empty() ? first : goes_along ? over_rows : along_rows;
}

}  // namespace

bool is_scalar(const KernelSpec& spec) {
  return spec.operation == Operation::clear_amax || spec.operation == Operation::scale_from_amax ||
         spec.operation == Operation::reserve_random;
}

bool transposes(const KernelSpec& spec) {
  const bool converts =
      spec.operation == Operation::quantize || spec.operation == Operation::dequantize;
  return spec.operation == Operation::transpose ||
         (converts && spec.columnwise == Columnwise::transposed);
}

Needs needs_of(const KernelSpec& spec) {
  Needs needs = spec.operation == Operation::program ? find_program(spec.program)->needs
                                                     : built_in_needs(spec);
  const bool paired_columns =
      has_pairs(spec) && (spec.rowwise || spec.columnwise == Columnwise::untransposed);
  needs.width = spec.width;
  needs.align = {spec.hadamard ? tile::hadamard_size : (needs.transposes ? spec.row_align : 1),
                 std::max<std::int64_t>(spec.align, paired_columns ? 2 : 1)};
  needs.wide = spec.wide;
  return needs;
}

Aim aim_of(const KernelSpec& spec, const Needs& needs) {
  if (spec.operation == Operation::program) {
    return needs.has_tile() ? generic_aim(needs) : aim_of_free_program(spec, needs);
  }
  if (is_scalar(spec)) return {1, 1, tile::warp_size, needs.tile};
  Extents needed = needs.reduced;
  // Tiles of a norm are swept, in strips that hold whole blocks.
  if (spec.prologue.norm != Norm::none && reduces_blocks(spec)) {
    needed.columns =
        scale_block(spec, spec.rowwise ? Direction::rowwise : Direction::columnwise).columns;
  } else if (needed.columns > 128) {
    needed.columns = 128;
  }
  Aim aim =
      needs.stays_in_rows() ? aim_along_rows(spec, needs.reduced) : aim_over_rows(spec, needed);
  if (spec.operation == Operation::convert_scales || spec.align >= aim.vector) return aim;
  aim.vector = std::max<std::int64_t>(spec.align, needs.pairs ? 2 : 1);
  aim.lanes = spec.hadamard && !transposes(spec) ? std::min<std::int64_t>(aim.lanes, 8) : aim.lanes;
  if (aim.vector < 8)
    aim.elements = std::min<std::int64_t>(aim.elements, aim.tile.rows > 1 ? 32 : 16);
  return aim;
}

}  // namespace tilecast::codegen
