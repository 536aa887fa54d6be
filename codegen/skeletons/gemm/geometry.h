// All that follows from a GEMM's schedule: threads, instructions, and the map of shared memory.
#pragma once

#include "codegen/dialect/layout.h"
#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

/// The bytes of k that the operands' rows in shared memory have, which is the swizzle's width.
inline constexpr int swizzle_bytes = 128;
inline constexpr int warpgroup_threads = 128;
/// The rows of a wgmma.
inline constexpr int part_rows = 64;
/// The side of a block of FP8 that shares an FP32 scale.
inline constexpr int fp8_block = 128;
inline constexpr int max_accumulators = 128;
/// The columns of the output that one warp holds when channels are on the M side.
inline constexpr int warp_columns = 16;
inline constexpr int max_epilogue_block = 128;
/// Of an SM's 228 KB, each block also takes one for the driver.
inline constexpr int half_sm_bytes = 113 * 1024;

constexpr int bytes_of(Format format) { return (info(format).bits + 7) / 8; }

/// An MMA has one scale for each row, and a slice whole blocks.
constexpr bool is_decoder_block(std::int64_t k) { return k >= 16 && 128 % k == 0; }

/// NVFP4 weights reach 2688 before the global scale, which the epilogue applies. Decoded over 2 to
/// this power, they keep the accumulator from overflowing where the result does not.
constexpr int weight_shift(const Gemm& gemm) {
  return gemm.expanded == Recipe::nvfp4 && gemm.scalars ? 11 : 0;
}

/// Integers are exact in E4M3, so a scale for a whole slice is better applied to its sums.
constexpr bool promotes_weight_scales(const KernelSpec& spec) {
  return is_fp8(spec.input) && spec.gemm.expanded == Recipe::int4 &&
         spec.gemm.integer_group == fp8_block;
}

/// For a schedule whose numbers are in range. Cheap enough for every call.
struct Geometry {
  /// Divides the tile among the warpgroups. An Architecture then adds its own choices.
  Geometry(const KernelSpec& spec, bool with_table);

  /// Sets the offsets and `shared_bytes` from the choices so far.
  void map_shared_memory(const Gemm& gemm);
  /// Whether two such blocks fit on an SM.
  [[nodiscard]] bool is_light(const Gemm& gemm) const;
  /// How a team of threads holds the accumulator of one step of the epilogue.
  [[nodiscard]] tile::Layout step_layout() const;

  bool swapped;  ///< Channels are on the M side.
  bool promotes;
  int output_block;   ///< Columns that share a scale, or 0.
  int mixed_columns;  ///< The most that the epilogue combines, for those scales or for its user.
  bool paired_rows;   ///< A swapped thread has neighbouring channels, as two FP4 share a byte.
  int columns;        ///< Of the output, in a tile.

  int panels;        ///< Rows of `swizzle_bytes` that a slice has for each token.
  int weight_bytes;  ///< For each row of weights.
  int weight_block;  ///< The k that decoded weights have a scale for.
  int slice_size;

  int warpgroups;  ///< Of four warps, that multiply.
  /// With 2 there are twice the warpgroups, which take alternate slices and hide each other's
  /// waits.
  int k_shares = 1;
  int m_parts;       ///< Of 64 rows, in each warpgroup.
  int accumulators;  ///< In each thread.
  int mma_n = 8;
  bool overlaps = false;       ///< A warpgroup promotes while its own next instructions run.
  bool scales_tokens = false;  ///< The main loop applies their scales, and not the epilogue.
  bool in_warps = false;       ///< Each warp multiplies by itself, with mma.sync.
  bool shrinks =
      false;        ///< Tiles with few rows take narrower instructions, and blocks claim tiles.
  int copiers;      ///< Threads that copy what TMA cannot.
  int feeders = 0;  ///< Warps that take turns to bring a stage's activations.
  int loader_registers = 0;  ///< If not 0, the warpgroups get the rest.
  int threads;
  int box_tokens;  ///< Rows of activations that TMA takes at once.
  int scale_span;  ///< Rows of weights in a tile that are sure to share their block scale.

  bool exchanges;  ///< A block of the output spans warps.
  int team_threads;
  tile::Extents step;
  int step_boxes;           ///< The buffers that a step fills, each `swizzle_bytes` wide.
  int staging_buffers = 0;  ///< For each team; with none, threads store to the output themselves.

  /// Shared memory starts with what the epilogue's warps exchange.
  int ring_offset;
  int staging_offset;
  int scales_offset;
  int slice_scale_bytes;
  int weight_scales_offset;  ///< In a slice's scales.
  /// What a tile needs once its stages are gone: the headers of repacked weights, then its tokens'
  /// scales. Loaders are at most `stages` tiles ahead, so they need one slot more than that.
  int slots;
  int slots_offset;
  int slot_bytes;
  int claims_offset;
  int routing_offset;  ///< Of what Batches::few works out.
  int routing_bytes;
  int control_offset;
  int stage_control_bytes = 0;
  /// 4-bit codes are decoded by a table, in half the instructions, where few tokens leave shared
  /// memory idle.
  bool has_table;
  bool relays = false;  ///< A warp of its own fences the gathered rows.
  int table_offset;
  int shares_offset;
  int shared_bytes;
  /// Blocks that fit on an SM. In the Hopper loop a second is the next kernel's, which can then
  /// start early.
  int resident_blocks = 1;
};

}  // namespace tilecast::codegen
