// The order of weights that a GEMM reads fastest, and the kernel that converts to and from it.
//
// An expert's codes lie as [chunk][row], where a chunk is 16 bytes of a row, so that a tile's are
// long runs whatever k is. Word i of a chunk gets the codes that thread i of a quad hands to an
// MMA, with their bits where templates/primitives/repacked.j2 takes them from.
//
// An expert's scales are a header for each row, and then for each 128 of k a record for each row,
// so that a tile's are one run of bytes. A record has the scales as they were stored, then a byte
// for each zero point. A header is an FP32: the row's largest scale, rounded down to a power of
// two, negative if the row has outliers, and with its lowest bit set if a scale is NaN. Outliers
// are blocks that are not zeros, and whose scale is not finite or lies below the `folded_binades`
// from there down. Where a row has only one scale, that is its header, and there are no records.
#pragma once

#include <cstdint>

#include "codegen/codegen.h"
#include "codegen/spec/arguments.h"
#include "codegen/spec/rounding.h"

namespace tilecast::codegen {

inline constexpr int record_k = 128;
inline constexpr int header_bytes = 4;
inline constexpr int chunk_bytes = 16;
/// A block has a warp for each.
inline constexpr int repack_block_rows = 16;

// The standard scale of block b in row r of expert e is at row e * scale_batch_rows + r /
// scale_rows of `scales`, b times `block_pitch` on, unless it is swizzled. A pitch of 0 gives a
// whole row one scale and zero point. The domain has the rows of all experts.
// clang-format off
namespace operands {
inline constexpr Operand standard_scales{7, "scales"}, standard_zero_points{8, "zero_points"},
    records{9, "records"};
// Of i32.
inline constexpr Operand weight_rows{16, "n"}, weight_width{17, "k"},
    scale_batch_rows{18, "scale_batch_rows"}, scale_rows{19, "scale_rows"},
    scale_tile_rows{20, "scale_tile_rows"};
// Its pitch alone counts.
inline constexpr Operand scale_blocks{21, "block"};
}  // namespace operands
// clang-format on

/// Those of a row's scales that can be folded into its codes. Over 12, an E2M1 code times a power
/// of two is a normal E4M3. NVFP4's scales have a mantissa too, and E4M3 codes need range of their
/// own.
constexpr int folded_binades(const KernelSpec& spec) {
  if (!is_fp8(spec.input)) return 12;
  return spec.gemm.weights == Format::e4m3 ? 8 : spec.gemm.expanded == Recipe::nvfp4 ? 11 : 12;
}

constexpr int record_bytes(const Gemm& gemm) {
  if (gemm.expanded == Recipe::row) return 0;
  const int each = info(gemm.weight_scales()).bits / 8 + (gemm.has_zero_points() ? 1 : 0);
  const int bytes = record_k / gemm.weight_block() * each;
  return bytes <= 2 ? 2 : (bytes + 3) / 4 * 4;
}

/// Of one expert's weights [n, k].
constexpr std::int64_t repacked_scale_bytes(const Gemm& gemm, std::int64_t n, std::int64_t k) {
  return n * (header_bytes + ceil_div(k, record_k) * record_bytes(gemm));
}

/// Whether weights in this recipe have an order for activations of this format.
constexpr bool can_repack(Recipe recipe, Format activations) {
  if (info(recipe).decoded != 0 && activations == Format::e4m3) return true;
  return (activations == Format::bf16 || activations == Format::fp16) &&
         (info(recipe).decoded != 0 || recipe == Recipe::row || recipe == Recipe::block_128x128);
}

/// Refuses weights that cannot be repacked, and drops what does not describe them.
Gemm repacked_weights(const KernelSpec& spec);

KernelSpec resolve_repack(const KernelSpec& spec);

/// Lacks the primitives.
GeneratedKernel repack_kernel(const KernelSpec& spec);

}  // namespace tilecast::codegen
