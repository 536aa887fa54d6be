// The sum of each token's rows.
#include "runtime/moe/routing.h"
#include "runtime/ops/axes.h"
#include "runtime/ops/checks.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {

void check_top_k(NamedSlot slots) {
  check_slots(slots);
  if (slots->width > codegen::max_top_k) {
    fail(TILECAST_ERROR_UNSUPPORTED, "{} has shape {}, so top_k is over the limit of {}",
         slots.name(), slots.shape_text(), codegen::max_top_k);
  }
}

void prepare_combine(Job& job, NamedSlot rows, NamedSlot inverse_map, NamedSlot routing_weights,
                     NamedSlot output) {
  for (const NamedSlot slot : {rows, output}) check_not_grouped({slot.tensor(), slot.tensor_name});
  job.spec.operation = codegen::Operation::combine;
  job.spec.input = plain_format(rows);
  job.spec.output = plain_format(output);
  job.spec.moe.weights = plain_format(routing_weights);
  check_top_k(inverse_map);
  if (inverse_map->dtype != TILECAST_DTYPE_INT32) {
    refuse("{} is {}, but must be INT32", inverse_map.name(), dtype_name(inverse_map->dtype));
  }
  check_like_slots(routing_weights, inverse_map);
  if (output->rows != inverse_map->rows) {
    refuse("{} has shape {}, but needs a row for each of the {} tokens of {}", output.name(),
           output.shape_text(), inverse_map->rows, inverse_map.name());
  }
  check_same_row_axes(output, inverse_map);
  if (rows->rows > INT32_MAX) {
    fail(TILECAST_ERROR_UNSUPPORTED, "{} has {} rows, over the limit of {}", rows.name(),
         rows->rows, INT32_MAX);
  }
  check_size(output);
  job.spec.moe.top_k = static_cast<std::uint8_t>(inverse_map->width);
  job.domain.whole = {output->rows, output->width};
  job.describe_domain();
  job.bind_matrix(operands::output, output, Access::write, rows, {output->rows, rows->width});
  job.bind_matrix(operands::input, rows, Access::read, output, {rows->rows, rows->width});
  job.call.bind(operands::count, static_cast<std::uint32_t>(rows->rows));
  job.call.bind(operands::offsets, inverse_map, Access::read);
  job.call.bind(operands::scale, routing_weights, Access::read);
}

}  // namespace tilecast::runtime
