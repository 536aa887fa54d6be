#include "runtime/ops/checks.h"

#include "runtime/ops/scales.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

/// Below this many elements a job is over before it has filled the GPU twice.
constexpr std::int64_t small_job_elements = std::int64_t{1} << 22;

codegen::Format format_of(tilecast_dtype dtype) {
  return static_cast<codegen::Format>(dtype - TILECAST_DTYPE_FP32);
}

void check_present(NamedSlot data) {
  if (!data->present()) refuse("{} is not set", data.name());
}

}  // namespace

bool is_plain(tilecast_dtype dtype) {
  return dtype >= TILECAST_DTYPE_FP32 && dtype <= TILECAST_DTYPE_BF16;
}

codegen::Format plain_format(NamedSlot data) {
  check_present(data);
  if (!is_plain(data->dtype)) {
    refuse("{} is {}, but must be FP32, FP16 or BF16", data.name(), dtype_name(data->dtype));
  }
  if (data.tensor->recipe != TILECAST_RECIPE_PER_TENSOR) {
    refuse("{} is {}, which has no scales, so the recipe of {} must be per-tensor", data.name(),
           dtype_name(data->dtype), data.tensor_name);
  }
  return format_of(data->dtype);
}

codegen::Format quantized_format(NamedSlot data) {
  check_present(data);
  if (data->dtype != TILECAST_DTYPE_E4M3 && data->dtype != TILECAST_DTYPE_E5M2) {
    refuse("{} is {}, but must be E4M3 or E5M2", data.name(), dtype_name(data->dtype));
  }
  return format_of(data->dtype);
}

void check_same_matrix(NamedSlot model, NamedSlot other) {
  if (other->rows != model->rows || other->width != model->width) {
    refuse("{} has shape {}, but needs the rows and width of {}, which has shape {}", other.name(),
           other.shape_text(), model.name(), model.shape_text());
  }
}

void describe_matrix(NamedSlot data, codegen::KernelSpec& spec) {
  if (data->elements() > codegen::max_elements) {
    fail(TILECAST_ERROR_UNSUPPORTED, "{} has {} elements, over the limit of {}", data.name(),
         data->elements(), codegen::max_elements);
  }
  spec.width = data->width;
  spec.align = alignment_of(data);
  spec.wide = codegen::needs_wide_indices(data->rows, data->width);
  spec.size =
      data->elements() < small_job_elements ? codegen::JobSize::small : codegen::JobSize::large;
}

bool bind_noop(Call& call, const Config& config) {
  if (config.noop == nullptr) return false;
  const NamedSlot flag = NamedTensor(config.noop, "config.noop")[TILECAST_SLOT_DATA];
  if (!flag->present()) return false;
  check_cell(flag);
  call.bind(codegen::Operand::noop, flag, Access::read);
  return true;
}

}  // namespace tilecast::runtime
