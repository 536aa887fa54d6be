#include "runtime/ops/domain.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "runtime/jit/kernel_cache.h"
#include "runtime/ops/checks.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

/// The most pieces of `unit` that `parts` parts, `total` long together, are cut into.
std::int64_t most_pieces(std::int64_t total, std::int64_t parts, std::int64_t unit) {
  return (total + std::min(parts, total) * (unit - 1)) / unit;
}

void check_no_dims(NamedSlot data) {
  for (int which = TILECAST_SLOT_FIRST_DIMS; which <= TILECAST_SLOT_OFFSETS; ++which) {
    const NamedSlot slot = data.sibling(static_cast<tilecast_slot>(which));
    if (slot->present()) {
      refuse("{} is set, but {} is not grouped: set its members", slot.name(), slot.tensor_name);
    }
  }
}

bool bind_shared_slot(Call& call, codegen::Operand operand, NamedSlot first, NamedSlot second) {
  for (const NamedSlot slot : {first, second}) {
    if (slot->present()) check_vector(slot, TILECAST_DTYPE_INT64, slot.tensor().members);
  }
  if (first->present() && second->present() && first->data != second->data) {
    refuse("{} is at {}, but must be unset or the same as {}, which is at {}", second.name(),
           second->data, first.name(), first->data);
  }
  const NamedSlot slot = first->present() ? first : second;
  if (slot->present()) call.bind(operand, slot, Access::read, sizeof(std::int64_t));
  return slot->present();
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
  const std::int64_t along =
      view.per[varying] == 0 ? members : most_pieces(size[varying], members, unit[varying]);
  return piece * along * most_pieces(size[fixed], 1, unit[fixed]);
}

void check_size(NamedSlot data) {
  if (data->elements() > codegen::max_elements) {
    fail(TILECAST_ERROR_UNSUPPORTED, "{} has {} elements, over the limit of {}", data.name(),
         data->elements(), codegen::max_elements);
  }
}

Domain bind_domain(Call& call, NamedSlot data, NamedTensor other) {
  check_size(data);
  Domain domain{.whole = {data->rows, data->width}, .members = data.tensor().members};
  if (other->members != domain.members) {
    refuse("{} has {} members, but {} has {}", other.name, other->members, data.tensor_name,
           domain.members);
  }
  if (!domain.grouped()) {
    check_no_dims(data);
    check_no_dims(other[TILECAST_SLOT_DATA]);
    return domain;
  }
  const auto bind = [&](codegen::Operand operand, tilecast_slot which) {
    return bind_shared_slot(call, operand, data.sibling(which), other[which]);
  };
  domain.rows_vary = bind(codegen::Operand::first_dims, TILECAST_SLOT_FIRST_DIMS);
  domain.widths_vary = bind(codegen::Operand::last_dims, TILECAST_SLOT_LAST_DIMS);
  domain.has_offsets = bind(codegen::Operand::offsets, TILECAST_SLOT_OFFSETS);
  domain.promise = std::max(data.tensor().member_alignment, other->member_alignment);
  if (domain.rows_vary && domain.widths_vary && data->rows != 1) {
    refuse("{} has shape {}, but with both first_dims and last_dims it must be [1, all elements]",
           data.name(), data.shape_text());
  }
  if (!domain.rows_vary && !domain.widths_vary && data->rows % domain.members != 0) {
    refuse("{} has {} rows, which {} members cannot share equally: set first_dims", data.name(),
           data->rows, domain.members);
  }
  return domain;
}

}  // namespace tilecast::runtime
