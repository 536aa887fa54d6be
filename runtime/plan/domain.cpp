#include "runtime/plan/domain.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "runtime/jit/kernel_cache.h"

namespace tilecast::runtime {
namespace {

/// The most pieces of `unit` that `parts` parts, `total` long together, are cut into.
std::int64_t most_pieces(std::int64_t total, std::int64_t parts, std::int64_t unit) {
  return (total + std::min(parts, total) * (unit - 1)) / unit;
}

}  // namespace

std::int64_t Domain::blocks(const codegen::LaunchDescription& launch) const {
  const auto [rows, width] = member();
  if (!grouped()) return launch.blocks(rows, width);
  // Where widths vary the kernel loops if it has too few blocks. Otherwise this must be a bound.
  std::int64_t count = 0;
  if (rows_vary && widths_vary) {
    const auto side = static_cast<std::int64_t>(std::sqrt(elements() / members)) + 1;
    count = members * launch.blocks(side, side);
  } else if (rows_vary || widths_vary) {
    const std::int64_t ragged_edge = rows_vary ? launch.blocks(1, width) : launch.blocks(rows, 1);
    count = launch.blocks(rows, width) + members * (ragged_edge + 1);
  } else {
    count = members * launch.blocks(rows, width);
  }
  return widths_vary ? std::min(count, max_blocks) : count;
}

std::int64_t Domain::entries(const codegen::ViewShape& view) const {
  const tile::Extents size = member();
  if (!rows_vary && !widths_vary) {
    const tile::Extents stored = codegen::stored_shape(view, size);
    return cells() * stored.rows * stored.columns;
  }
  // Entries come in padded pieces, each of which covers `unit` elements.
  const auto whole_axis =
      static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(elements())));
  tile::Extents unit;
  for (const int axis : {tile::row_axis, tile::column_axis}) {
    unit[axis] =
        (view.per[axis] == 0 ? whole_axis : std::min(view.per[axis], whole_axis)) * view.pad[axis];
  }
  const std::int64_t piece = view.pad.rows * view.pad.columns;
  if (rows_vary && widths_vary) {
    // The members with the most pieces for their elements are as thin as the promise allows.
    const std::int64_t thin = std::gcd(promise, std::gcd(unit.rows, unit.columns));
    return piece *
           most_pieces(elements() / thin / thin, members, std::min(unit.rows, unit.columns) / thin);
  }
  const int varying = rows_vary ? tile::row_axis : tile::column_axis;
  const int fixed = rows_vary ? tile::column_axis : tile::row_axis;
  const std::int64_t step = std::gcd(promise, unit[varying]);
  const std::int64_t along = view.per[varying] == 0
                                 ? members
                                 : most_pieces(size[varying] / step, members, unit[varying] / step);
  return piece * along * most_pieces(size[fixed], 1, unit[fixed]);
}

}  // namespace tilecast::runtime
