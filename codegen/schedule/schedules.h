// Which schedules a kernel can have, what tiles they give, and which is likely to be fastest.
#pragma once

#include <optional>
#include <vector>

#include "codegen/dialect/layout.h"
#include "codegen/spec/kernel_spec.h"
#include "codegen/spec/views.h"

namespace tilecast::codegen {

/// Whether the kernel computes block scales, and so needs whole blocks in a tile.
bool reduces_blocks(const KernelSpec& spec);

/// Whether the kernel touches only a number or two for each member, whatever the tensor's shape.
bool is_scalar(const KernelSpec& spec);

/// Whether the kernel reads or writes a whole matrix transposed.
bool transposes(const KernelSpec& spec);

/// The least part of the matrix that the program must have in one tile; 0 stands for a whole axis.
tile::Extents needed_block(const KernelSpec& spec);

struct Tiling {
  tile::Layout walk;
  std::optional<tile::Layout> cross;  ///< The walk for what is transposed.
  tile::Extents tile;
  tile::Extents align;
  std::int64_t strip = 0;  ///< If the tile is swept, the length of a strip along `sweep`.
  int sweep = tile::column_axis;
};

/// Nothing if `schedule` is not legal for the kernel.
std::optional<Tiling> tiling_of(const KernelSpec& spec, const Schedule& schedule);

/// The schedules worth trying, the one with the least estimated cost first.
std::vector<Schedule> ranked_schedules(const KernelSpec& spec);

}  // namespace tilecast::codegen
