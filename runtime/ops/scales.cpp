#include "runtime/ops/scales.h"

#include "runtime/ops/axes.h"
#include "runtime/ops/checks.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::Direction;
using codegen::KernelSpec;
using codegen::ScaleLayout;

Direction direction_of(tilecast_slot slot) {
  return slot == TILECAST_SLOT_COLUMNWISE_SCALE_INV ? Direction::columnwise : Direction::rowwise;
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

void describe_integers(NamedTensor tensor, KernelSpec& spec) {
  if (const NamedSlot columnwise = tensor[TILECAST_SLOT_COLUMNWISE_DATA]; columnwise->present()) {
    refuse("{} is set, but the INT4 recipe has only rowwise data", columnwise.name());
  }
  if (tensor->scale_layout != TILECAST_SCALES_ROW_MAJOR) {
    refuse("{} has the {} scale layout, but the scales of the INT4 recipe are row-major",
           tensor.name, codegen::scale_layout_table[tensor->scale_layout].name);
  }
  const std::int64_t width = tensor[TILECAST_SLOT_DATA]->width;
  spec.group = codegen::is_integer_group(tensor->group_size) ? tensor->group_size : 0;
  if (spec.group == 0 && tensor->group_size < width) {
    refuse("{} has group size {}, but INT4 needs 32, 64, 128, or at least the width, {}",
           tensor.name, tensor->group_size, width);
  }
  const NamedSlot scales = tensor[TILECAST_SLOT_SCALE_INV];
  if (!scales->present()) return;
  if (!is_plain(scales->dtype)) {
    refuse("{} is {}, but must be BF16, FP16 or FP32 in the INT4 recipe", scales.name(),
           dtype_name(scales->dtype));
  }
  spec.integer_scales = format_of(scales->dtype);
}

void bind_zero_points(Job& job, NamedTensor tensor, Access access) {
  const NamedSlot data = tensor[TILECAST_SLOT_DATA];
  const NamedSlot zero_points = tensor[TILECAST_SLOT_ZERO_POINT];
  if (zero_points->present() != (data->dtype == TILECAST_DTYPE_UINT4)) {
    refuse("{} is {}, but {} is {}: UINT4 codes have zero points, and INT4 codes have none",
           zero_points.name(), zero_points->present() ? "set" : "not set", data.name(),
           dtype_name(data->dtype));
  }
  if (!zero_points->present()) return;
  if (!job.domain.grouped()) check_scales_are_flat(zero_points, tensor, job.spec);
  bind_block_scales(job, operands::zero_point, zero_points, job.spec, access);
}

}  // namespace

void describe_scaling(NamedTensor tensor, KernelSpec& spec) {
  spec.recipe = recipe_of(tensor->recipe);
  if (spec.recipe == codegen::Recipe::tensor) return;
  spec.scales = static_cast<ScaleLayout>(tensor->scale_layout);
  if (spec.recipe == codegen::Recipe::int4) return describe_integers(tensor, spec);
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

ScalePlan plan_scales(const KernelSpec& spec, tilecast_slot slot, const Domain& domain) {
  const codegen::ViewShape view = codegen::scale_view(spec, direction_of(slot));
  const tile::Extents shape = domain.grouped() ? tile::Extents{1, domain.entries(view)}
                                               : codegen::stored_shape(view, domain.whole);
  if (slot == TILECAST_SLOT_ZERO_POINT) return {TILECAST_DTYPE_UINT8, shape};
  if (view.packing == codegen::Packing::words) {
    return {TILECAST_DTYPE_INT32, {shape.rows, shape.columns / 4}};
  }
  return {dtype_of(codegen::scale_format(spec)), shape};
}

void bind_block_scales(Job& job, codegen::Operand operand, NamedSlot scales, const KernelSpec& spec,
                       Access access) {
  const Direction direction = direction_of(scales.which());
  const auto [dtype, needed] = plan_scales(spec, scales.which(), job.domain);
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
  const codegen::ViewShape view = codegen::scale_view(spec, direction_of(scales.which()));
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
    if (job.spec.recipe == codegen::Recipe::int4) bind_zero_points(job, tensor, access);
    if (codegen::scale_view(job.spec, direction).align > 1) {
      job.spec.align = std::min(job.spec.align, alignment_of(Matrix(scales)));
    }
  }
}

}  // namespace tilecast::runtime
