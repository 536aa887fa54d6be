// The kernel that makes a grouped GEMM's tables: its operands, its limits and its source.
#pragma once

#include <cstdint>

#include "codegen/codegen.h"
#include "codegen/skeletons/gemm/arguments.h"

namespace tilecast::codegen {

/// A block keeps a count of each expert for each of its warps in shared memory.
inline constexpr std::int64_t max_experts = 4096;

/// Combine has a load in flight for each of a token's slots.
inline constexpr std::int64_t max_top_k = 32;

// Routing writes a GEMM's tables, of which the route map may be absent with counts or offsets. Its
// domain has a row for each block.
// clang-format off
namespace operands {
// Ids, counts or offsets; and between two steps, a row of the spec's experts for each block.
inline constexpr Operand source{0, "source"}, block_counts{1, "block_counts"},
    inverse_map{2, "inverse_map"};
// Of i32. A warp places a `run` of adjacent ids, a multiple of 32. The tables have room for `tiles`.
inline constexpr Operand ids{16, "ids"}, top_k{17, "top_k"}, run{18, "run"},
    first_expert{19, "first_expert"}, experts{20, "experts"}, tile_size{21, "tile_size"},
    tiles{22, "tiles"}, has_claims{23, "has_claims"};
}  // namespace operands
// clang-format on

/// Of a block, in a kernel with room for `experts`: as many as shared memory has counts for.
constexpr std::int64_t route_threads(std::int64_t experts) {
  return experts <= 1024 ? 512 : std::int64_t{512} * 1024 / experts;
}

/// Rounds `experts` up to what a kernel may have room for.
std::uint16_t expert_room(std::int64_t experts);

KernelSpec resolve_route(const KernelSpec& spec);

/// Lacks the primitives.
GeneratedKernel route_kernel(const KernelSpec& spec);

}  // namespace tilecast::codegen
