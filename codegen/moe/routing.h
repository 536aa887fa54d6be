// The kernel that makes a batched product's tables: its parameter, its limits and its source.
#pragma once

#include <cstdint>

#include "codegen/codegen.h"

namespace tilecast::codegen {

/// A block keeps a count of each expert for each of its warps in shared memory.
inline constexpr std::int64_t max_experts = 4096;

/// Combine has a load in flight for each of a token's slots.
inline constexpr std::int64_t max_top_k = 32;

// Declares a type, and keeps its text for the kernel, so that the two cannot disagree.
#define TILECAST_SHARED_WITH_KERNEL(...) \
  __VA_ARGS__ inline constexpr std::string_view route_arguments_source = #__VA_ARGS__

using std::uint32_t;
using std::uint64_t;

// clang-format off
TILECAST_SHARED_WITH_KERNEL(
  struct RouteArguments {
    uint64_t source;        // Ids, counts or offsets.
    uint64_t block_counts;  // Between two steps: a row of the spec's experts for each block.
    uint64_t inverse_map;
    uint64_t route_map;     // May be 0 with counts or offsets.
    uint64_t tile_batches;
    uint64_t tile_limits;
    uint64_t live_tiles;
    uint64_t padded_rows;
    uint32_t ids;
    uint32_t top_k;
    uint32_t run;           // The adjacent ids that a warp places: a multiple of 32.
    uint32_t first_expert;
    uint32_t experts;
    uint32_t tile_size;
    uint32_t tiles;         // That the tables have room for.
  };
);
// clang-format on

#undef TILECAST_SHARED_WITH_KERNEL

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
