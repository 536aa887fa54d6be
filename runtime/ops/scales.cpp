#include "runtime/ops/scales.h"

#include "runtime/ops/axes.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::Direction;
using codegen::KernelSpec;
using codegen::ScaleLayout;

Direction direction_of(NamedSlot scales) {
  return scales.which() == TILECAST_SLOT_SCALE_INV ? Direction::rowwise : Direction::columnwise;
}

std::string found_text(NamedSlot scales) {
  return scales->present() ? "has shape " + scales.shape_text() : "is not set";
}

[[noreturn]] void refuse_shape(NamedSlot scales, tile::Extents block, tile::Extents matrix,
                               tile::Extents needed) {
  refuse("{} {}, but a [{}, {}] matrix in {}x{} blocks needs [{}, {}] in this scale layout",
         scales.name(), found_text(scales), matrix.rows, matrix.columns,
         block.rows == 0 ? matrix.rows : block.rows,
         block.columns == 0 ? matrix.columns : block.columns, needed.rows, needed.columns);
}

}  // namespace

void describe_scaling(NamedTensor tensor, KernelSpec& spec) {
  spec.recipe = recipe_of(tensor->recipe);
  if (spec.recipe == codegen::Recipe::tensor) return;
  spec.scales = static_cast<ScaleLayout>(tensor->scale_layout);
  if (spec.recipe == codegen::Recipe::group) spec.group = tensor->group_size;
  const tilecast_recipe_info& recipe = info(spec.recipe);
  if (is_among(spec.scales, recipe.scale_layouts)) return;
  refuse("{} has the {} scale layout, which cannot hold the {} scales of the {} recipe",
         tensor.name, codegen::scale_layout_table[tensor->scale_layout].name,
         dtype_name(recipe.scale_dtype), recipe.label);
}

codegen::Columnwise columnwise_storage(NamedTensor tensor) {
  return tensor->columnwise_transposed ? codegen::Columnwise::transposed
                                       : codegen::Columnwise::untransposed;
}

ScalePlan plan_scales(const KernelSpec& spec, Direction direction, const Domain& domain) {
  const codegen::ViewShape view = codegen::scale_view(spec, direction);
  const tile::Extents shape = domain.grouped() ? tile::Extents{1, domain.entries(view)}
                                               : codegen::stored_shape(view, domain.whole);
  if (view.packing == codegen::Packing::words) {
    return {TILECAST_DTYPE_INT32, {shape.rows, shape.columns / 4}};
  }
  return {dtype_of(codegen::scale_format(spec)), shape};
}

void bind_block_scales(Job& job, codegen::Operand operand, NamedSlot scales, const KernelSpec& spec,
                       Access access) {
  const Direction direction = direction_of(scales);
  const auto [dtype, needed] = plan_scales(spec, direction, job.domain);
  Matrix matrix(scales);
  if (job.domain.grouped()) {
    if (scales->elements() < needed.columns) {
      refuse("{} {}, but these members may need {} entries in this scale layout", scales.name(),
             found_text(scales), needed.columns);
    }
    matrix = {scales, 1, scales->elements(), scales->elements()};
  } else if (needed.columns == 1 && scales->shape.size() == 1 && scales->width == needed.rows) {
    matrix = {scales, needed.rows, 1, 1};  // A single column may also be given as a vector.
  } else if (scales->rows != needed.rows || scales->width != needed.columns) {
    refuse_shape(scales, codegen::scale_block(spec, direction), job.domain.whole, needed);
  }
  if (scales->dtype != dtype) {
    refuse("{} is {}, but this recipe and scale layout need {}", scales.name(),
           dtype_name(scales->dtype), dtype_name(dtype));
  }
  if ((job.domain.grouped() || is_swizzled(spec.scales)) && !scales->dense()) {
    refuse("{} has row_stride {}, but {} scales must be dense", scales.name(), scales->row_stride(),
           job.domain.grouped() ? "grouped" : "swizzled");
  }
  const std::int64_t entries = scales->elements() * (dtype == TILECAST_DTYPE_INT32 ? 4 : 1);
  job.spec.wide = job.spec.wide || entries >= std::int64_t{1} << 31;
  job.call.bind(operand, matrix, access);
}

void check_scales_are_flat(NamedSlot scales, NamedTensor tensor, const KernelSpec& spec) {
  if (scales->shape.size() <= 2) return;
  const codegen::ViewShape view = codegen::scale_view(spec, direction_of(scales));
  const bool rows_first = !view.transposed && view.packing != codegen::Packing::words;
  check_scales_are_flat(scales, tensor, rows_first ? view.per.rows * view.pad.rows : 0);
}

void bind_scales(Job& job, NamedTensor tensor, Direction direction, Access access) {
  const bool rowwise = direction == Direction::rowwise;
  const auto operand = rowwise ? operands::scale_inv : operands::columnwise_scale_inv;
  const NamedSlot scales =
      tensor[rowwise ? TILECAST_SLOT_SCALE_INV : TILECAST_SLOT_COLUMNWISE_SCALE_INV];
  if (job.spec.recipe == codegen::Recipe::tensor) {
    job.bind_cells(operand, scales, access);
  } else {
    if (!job.domain.grouped()) check_scales_are_flat(scales, tensor, job.spec);
    bind_block_scales(job, operand, scales, job.spec, access);
    if (codegen::scale_view(job.spec, direction).align > 1) {
      job.spec.align = std::min(job.spec.align, alignment_of(Matrix(scales)));
    }
  }
}

}  // namespace tilecast::runtime
