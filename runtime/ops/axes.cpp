#include "runtime/ops/axes.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <span>

#include "codegen/spec/rounding.h"
#include "runtime/ops/checks.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using Axes = std::span<const std::int64_t>;

Axes axes_of(NamedSlot slot) { return {slot->shape.data(), slot->shape.size()}; }

Axes without_last(Axes axes) { return axes.first(axes.empty() ? 0 : axes.size() - 1); }

std::int64_t product_of(Axes axes) {
  return std::accumulate(axes.begin(), axes.end(), std::int64_t{1}, std::multiplies());
}

/// Whether `coarse` is `fine` with some neighbouring axes merged. Their GEMMs must be equal.
bool merges(Axes coarse, Axes fine) {
  auto next = fine.begin();
  for (const std::int64_t extent : coarse) {
    std::int64_t merged = 1;
    while (merged < extent && next != fine.end()) merged *= *next++;
    if (merged != extent) return false;
  }
  return true;
}

bool agree(Axes first, Axes second) { return merges(first, second) || merges(second, first); }

}  // namespace

bool is_vector(NamedSlot slot) {
  return std::ranges::count_if(slot->shape, [](std::int64_t extent) { return extent != 1; }) <= 1;
}

bool has_axes(NamedSlot slot, std::int64_t rows, std::int64_t width) {
  const std::array needed{rows, width};
  return slot->elements() == rows * width && merges(axes_of(slot), needed) &&
         merges(needed, axes_of(slot));
}

bool has_entry_per_row(NamedSlot slot, NamedSlot matrix) {
  return slot->elements() == matrix->rows &&
         (matrix->rows == 0 || merges(axes_of(slot), without_last(axes_of(matrix))));
}

void check_same_row_axes(NamedSlot slot, NamedSlot model) {
  if (slot->shape.size() <= 2 || slot->rows == 0 ||
      agree(without_last(axes_of(slot)), without_last(axes_of(model)))) {
    return;
  }
  refuse("{} has shape {}, but needs the leading axes of {}, which has shape {}, or {} flat rows",
         slot.name(), slot.shape_text(), model.name(), model.shape_text(), model->rows);
}

void check_transposed_axes(NamedSlot slot, NamedSlot model) {
  if (slot->shape.size() <= 2 || slot->elements() == 0 ||
      agree(axes_of(slot).subspan(1), without_last(axes_of(model)))) {
    return;
  }
  refuse("{} has shape {}, but after the width needs the leading axes of {}, which has shape {}",
         slot.name(), slot.shape_text(), model.name(), model.shape_text());
}

std::int64_t matrix_count(NamedSlot slot) {
  return product_of(without_last(without_last(axes_of(slot))));
}

bool stack_looks_flat(std::int64_t matrices, std::int64_t rows, std::int64_t unit) {
  return matrices > 1 && rows % unit != 0 &&
         codegen::ceil_div(matrices * rows, unit) == matrices * codegen::ceil_div(rows, unit);
}

void check_scales_are_flat(NamedSlot scales, NamedTensor tensor, std::int64_t unit) {
  if (scales->shape.size() <= 2) return;
  const std::int64_t matrices = matrix_count(scales);
  if (matrices <= 1) return;
  const tilecast_buffer data = logical_shape(*tensor.tensor);
  const Axes leading = without_last({data.shape, static_cast<std::size_t>(data.rank)});
  const std::int64_t rows = product_of(leading);
  const NamedSlot named = leading_data(tensor);
  if (unit == 0 || rows % matrices != 0 || rows / matrices % unit != 0) {
    refuse(
        "{} has shape {}, so each of {} matrices has scales of its own, but this call takes {} of "
        "shape {} as one matrix, whose scales in this recipe and layout lie otherwise: pass the "
        "matrices one by one, or as a list",
        scales.name(), scales.shape_text(), matrices, named.name(), named.shape_text());
  }
  std::array<std::int64_t, TILECAST_MAX_RANK> covered{};
  const Axes stack = without_last(without_last(axes_of(scales)));
  *std::ranges::copy(stack, covered.begin()).out = rows / matrices;
  if (!agree({covered.data(), stack.size() + 1}, leading)) {
    refuse("{} has shape {}, but needs the leading axes of {}, which has shape {}", scales.name(),
           scales.shape_text(), named.name(), named.shape_text());
  }
}

}  // namespace tilecast::runtime
