#include "runtime/ops/program_arguments.h"

#include <algorithm>
#include <utility>

#include "runtime/ops/checks.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {

using codegen::Parameter;

void check_dtype(NamedSlot slot, const Parameter& view) {
  const tilecast_dtype dtype = dtype_of(view.partial ? view.total : view.format);
  check_present(slot);
  if (slot->dtype != dtype) {
    refuse("{} is {}, but its view needs {}", slot.name(), dtype_name(slot->dtype),
           dtype_name(dtype));
  }
}

Matrix matrix_of(NamedSlot slot, const Parameter& view, tile::Extents domain) {
  check_dtype(slot, view);
  if (is_swizzled(view.view.packing) && !slot->dense()) {
    refuse("{} has row_stride {}, but a swizzled view must be dense", slot.name(),
           slot->row_stride());
  }
  const auto [rows, width] = codegen::stored_shape(view.view, domain);
  if (view.first_column >= 0) {
    const bool transposed = view.view.transposed;
    if (transposed ? slot->width != width || slot->rows - view.first_column < rows
                   : slot->rows != rows || slot->width - view.first_column < width) {
      refuse(
          "{} has shape {}, but over a domain of [{}, {}] its view needs {} rows, and {} columns "
          "from {} {}",
          slot.name(), slot.shape_text(), domain.rows, domain.columns, rows, width,
          transposed ? "row" : "column", view.first_column);
    }
    Matrix columns(slot, rows, width, slot->row_stride());
    columns.offset =
        bytes_of(slot->dtype, view.first_column * (transposed ? slot->row_stride() : 1));
    return columns;
  }
  if (slot->rows == rows && slot->width == width) return Matrix(slot);
  // Vectors may lie either way, [a, b] has an entry for each row of [a, b, width], and
  // [width, a, b] is the transpose of that.
  const bool is_vector = slot->rows == 1 || slot->width == 1;
  const bool for_each_row = (view.view.transposed ? rows : width) == 1;
  const bool regroups = (is_vector && (rows == 1 || width == 1)) || for_each_row ||
                        (view.view.transposed && !slot->shape.empty() && slot->shape[0] == rows);
  if (!regroups || !slot->dense() || slot->elements() != rows * width) {
    refuse("{} has shape {}, but over a domain of [{}, {}] its view needs [{}, {}]", slot.name(),
           slot.shape_text(), domain.rows, domain.columns, rows, width);
  }
  return {slot, rows, width, width};
}

void bind_scalar(Call& call, codegen::Operand operand, const codegen::UserProgram& program,
                 std::size_t index, std::span<const double> given, std::size_t position) {
  const Parameter& parameter = program.scalars[index];
  const bool counts_rows = std::ranges::any_of(program.views, [&](const Parameter& view) {
    return std::cmp_equal(view.count, parameter.operand);
  });
  call.scalars.push_back({.name = parameter.name.c_str(),
                          .value = given[position],
                          .operand = operand.number,
                          .position = static_cast<std::uint8_t>(position),
                          .whole = parameter.format != codegen::Format::fp32,
                          .locates = counts_rows});
  call.bind(operand, call.scalars.back().bits_of(given[position]));
}

void check_swaps(const codegen::UserProgram& program, std::int64_t width) {
  if (width % program.needs.swapped == 0) return;
  refuse("the width is {}, but the program swaps columns within each {}", width,
         program.needs.swapped);
}

}  // namespace tilecast::runtime
