// The delayed-scaling update, and the offsets of random numbers.
#include <cmath>
#include <limits>

#include "runtime/ops/checks.h"
#include "runtime/ops/job.h"
#include "runtime/ops/operations.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::Operand;

void bind_history(Call& call, Operand operand, NamedSlot slot, Access access, NamedSlot model) {
  check_present(slot);
  if (slot->dtype != TILECAST_DTYPE_FP32)
    refuse("{} is {}, but must be FP32", slot.name(), dtype_name(slot->dtype));
  if (slot->rows != model->rows || slot->width != model->width) {
    refuse("{} has shape {}, but needs that of {}, {}", slot.name(), slot.shape_text(),
           model.name(), model.shape_text());
  }
  call.bind(operand, slot, access);
}

}  // namespace

void update_scales(tilecast_tensor history_tensor, tilecast_tensor scales_tensor,
                   tilecast_tensor reduced_amax, tilecast_tensor new_history,
                   tilecast_tensor new_scales, tilecast_dtype dtype, const Config& config,
                   tilecast_stream stream) {
  if (dtype_bits(dtype) == 0 || !is_fp8(format_of(dtype))) {
    refuse("dtype is {}, but must be E4M3 or E5M2", dtype_name(dtype));
  }
  const NamedSlot history = data_of(history_tensor, "history");
  const NamedSlot scales = data_of(scales_tensor, "scales");
  check_size(history);
  Job job;
  job.domain.whole = {history->width, history->rows};
  job.describe_domain();
  job.spec.operation = codegen::Operation::update_scales;
  job.spec.input = codegen::Format::fp32;
  job.spec.output = format_of(dtype);
  job.spec.align = job.spec.row_align = 1;
  job.spec.amax = reduced_amax != nullptr;
  job.spec.most_recent = config.most_recent_amax;

  const auto bind_vector = [&](Operand operand, NamedSlot slot, Access access) {
    check_vector(slot, TILECAST_DTYPE_FP32, history->width);
    job.call.bind(operand, slot, access, sizeof(float));
  };
  bind_history(job.call, operands::input, history, Access::read, history);
  bind_history(job.call, operands::output,
               new_history == nullptr ? history : data_of(new_history, "new_history"),
               Access::write, history);
  bind_vector(operands::scale, scales, Access::read);
  bind_vector(operands::new_scale,
              new_scales == nullptr ? scales : data_of(new_scales, "new_scales"), Access::write);
  if (job.spec.amax) {
    const NamedSlot reduced = data_of(reduced_amax, "reduced_amax");
    if (reduced->data != history->data) {
      bind_vector(operands::amax, reduced, Access::read);
    } else {
      check_vector(reduced, TILECAST_DTYPE_FP32, history->width);
      job.call.bind(operands::amax, Place{job.call.place(operands::input).address, sizeof(float)});
    }
  }
  job.call.allow_identical(operands::input, operands::output);
  job.call.allow_identical(operands::scale, operands::new_scale);
  job.call.bind(operands::factor, largest_value(job.spec.output) * std::exp2(-config.margin));
  job.bind_noop(config);
  if (!job.empty()) launch(job, stream);
}

void reserve_random(NamedTensor generator, std::int64_t count, NamedTensor state,
                    tilecast_stream stream) {
  constexpr std::int64_t most = std::numeric_limits<std::uint32_t>::max();
  if (count < 1 || count > most) refuse("count is {}, but must be 1 to {}", count, most);
  Job job;
  job.domain.whole = {1, 1};
  job.describe_domain();
  job.spec.operation = codegen::Operation::reserve_random;
  for (const auto& [operand, tensor] :
       {std::pair(operands::input, generator), {operands::output, state}}) {
    check_vector(tensor[TILECAST_SLOT_DATA], TILECAST_DTYPE_INT64, 2);
    job.call.bind(operand, tensor[TILECAST_SLOT_DATA], Access::write);
  }
  job.call.bind(operands::count, static_cast<std::uint32_t>(count));
  launch(job, stream);
}

}  // namespace tilecast::runtime
