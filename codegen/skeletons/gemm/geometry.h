// All that follows from a product's schedule: threads, instructions, and the map of shared memory.
#pragma once

#include "codegen/dialect/layout.h"
#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

/// The bytes of k that the operands' rows in shared memory have, which is the swizzle's width.
inline constexpr int slice_bytes = 128;
inline constexpr int group_threads = 128;
/// The rows of a wgmma.
inline constexpr int part_rows = 64;
inline constexpr int max_sums = 128;

constexpr int bytes_of(Format format) { return (info(format).bits + 7) / 8; }

/// NVFP4 weights reach 2688 before the global scale, which the epilogue applies. Decoded over 2 to
/// this power, they keep the accumulator from overflowing where the result does not.
constexpr int weight_shift(const Gemm& gemm) {
  return gemm.expanded == Recipe::nvfp4 && gemm.scalars ? 11 : 0;
}

/// For a schedule whose tokens and channels are powers of two. Cheap enough for every call.
struct Geometry {
  explicit Geometry(const KernelSpec& spec);

  /// How a team of threads holds the sums of one step of the epilogue.
  [[nodiscard]] tile::Layout step_layout() const;

  bool swapped;  ///< Channels are on the M side.
  bool promotes;
  int output_block;  ///< Columns that share a scale, or 0.
  bool paired_rows;  ///< A swapped thread has neighbouring channels, as two FP4 share a byte.
  int columns;       ///< Of the output, in a tile.

  int panels;        ///< Rows of `slice_bytes` that a slice has for each token.
  int weight_bytes;  ///< For each row of weights.
  int weight_block;  ///< The k that expanded weights have a scale for.
  int slice_size;

  int groups;  ///< Of four warps, that multiply.
  /// With 2 there are twice the groups, which take alternate slices and hide each other's waits.
  int k_shares = 1;
  int m_parts;  ///< Of 64 rows, in each group.
  int sums;     ///< In each thread.
  int mma_n;
  bool overlaps;             ///< A group promotes while its own next instructions run.
  int copiers;               ///< Threads that copy what the copy engine cannot.
  int loader_registers = 0;  ///< If not 0, the groups get the rest.
  int threads;
  int box_tokens;  ///< Rows of activations that the copy engine takes at once.
  int scale_span;  ///< Rows of weights in a tile that are sure to share their block scale.

  bool exchanges;  ///< A block of the output spans warps.
  int team_threads;
  tile::Extents step;
  int staging_buffers = 0;  ///< For each team; with none, threads store to the output themselves.

  /// Shared memory starts with what the epilogue's warps exchange.
  int ring_offset;
  int staging_offset;
  int scales_offset;
  int slice_scale_bytes;
  int weight_scales_offset;  ///< In a slice's scales.
  int control_offset;
  /// FP4 is expanded by a table, in half the instructions, where few tokens leave shared memory
  /// idle.
  bool has_table;
  bool relays = false;  ///< A warp of its own fences the gathered rows.
  int table_offset;
  int shares_offset;
  int shared_bytes;
  int shared_limit;
  /// Blocks that fit on an SM. A second is the next kernel's, which can then start early.
  int resident_blocks;
};

}  // namespace tilecast::codegen
