// Which schedules a kernel can have, what tiles they give, and which is likely to be fastest.
#pragma once

#include <optional>
#include <vector>

#include "codegen/dialect/layout.h"
#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

/// The elements that share a scale; 0 stands for a whole axis.
tile::Extents scale_block(const KernelSpec& spec);

/// Whether the kernel computes block scales, and so needs whole blocks in a tile.
bool reduces_blocks(const KernelSpec& spec);

/// Whether the kernel touches only single numbers, and so is one tile whatever the tensor's shape.
bool is_scalar(const KernelSpec& spec);

struct Tiling {
  tile::Layout walk;
  tile::Extents tile;
  std::int64_t strip = 0;  ///< If the walk is narrower than the tile, its width.
};

/// Nothing if `schedule` is not legal for the kernel.
std::optional<Tiling> tiling_of(const KernelSpec& spec, const Schedule& schedule);

/// The schedules worth trying, the one with the least estimated cost first.
std::vector<Schedule> ranked_schedules(const KernelSpec& spec);

}  // namespace tilecast::codegen
