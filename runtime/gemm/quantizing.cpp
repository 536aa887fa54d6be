// Activations that a GEMM's call quantizes: by a kernel before it, or with few rows in its own.
#include "runtime/gemm/gemm_call.h"
#include "runtime/ops/axes.h"
#include "runtime/ops/checks.h"
#include "runtime/ops/jobs.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {

using codegen::Recipe;

void plan_quantization(GemmCall& gemm, bool batched) {
  const Config& config = gemm.config;
  if (config.activation_format == TILECAST_MOE_FORMAT_AUTO ||
      config.activation_format == TILECAST_MOE_FORMAT_UNQUANTIZED) {
    return;
  }
  const bool groups = config.activation_format == TILECAST_MOE_FORMAT_FP8_PER_GROUP;
  if ((!groups && config.activation_format != TILECAST_MOE_FORMAT_FP8_PER_ROW) || batched ||
      config.grouped_along_k || config.transposed_activations || config.valid_k != 0) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "config.activation_format is set, but only for FP8 in rows or groups, in a tilecast_gemm "
         "with no grouped_along_k, transposed_activations or valid_k; quantize them first");
  }
  const NamedTensor given = gemm.activations;
  const NamedSlot data = given[TILECAST_SLOT_DATA];
  check_not_grouped(given);
  check_present(data);
  if (!is_plain(data->dtype)) {
    refuse("{} is {}, but with config.activation_format must be FP32, FP16 or BF16", data.name(),
           dtype_name(data->dtype));
  }
  auto& [tensor, job, memory] = gemm.quantization.emplace();
  memory.add(tensor,
             {codegen::Format::e4m3, groups ? Recipe::group : Recipe::row,
              groups ? codegen::ScaleLayout::column_major : codegen::ScaleLayout::row_major},
             data->rows, data->width);
  gemm.activations = {tensor, "quantized activations"};
  Config scaling;
  scaling.power_of_two_scales = config.power_of_two_scales;
  scaling.group_epsilon = config.group_epsilon;
  prepare_quantize(job, given, gemm.activations, scaling);
  gemm.call.include(Matrix(data), Access::read, bytes_of(data->dtype, 1));
  const NamedSlot output = gemm.output[TILECAST_SLOT_DATA];
  if (output->rows == data->rows) check_same_row_axes(output, data);
}

bool can_feed(const Step& gemm, const Step* quantizer) {
  const codegen::Gemm& kernel = gemm.spec.gemm;
  if (kernel.channel_blocks || kernel.has_transposed() ||
      kernel.token_scales != codegen::Vector::none) {
    return false;
  }
  if (is_plain(gemm.spec.input)) return kernel.repacked || !kernel.expands();
  // Finding a row's amax in each block, or quantizing beside decoding, costs more than a launch.
  return kernel.block_scaled && !kernel.expands() &&
         (quantizer == nullptr ||
          (quantizer->spec.recipe == Recipe::group && quantizer->spec.align == 16));
}

void feed_from(Step& gemm, const Step& quantizer) {
  gemm.spec.gemm.quantizes = static_cast<codegen::Vector>(quantizer.spec.input);
  gemm.spec.gemm.quantizes_to_powers = quantizer.spec.power_of_two;
  gemm.sizes.activation_epsilon = quantizer.arguments.real(operands::epsilon);
  gemm.arguments.set(operands::activations, quantizer.arguments.place(operands::input));
}

}  // namespace tilecast::runtime
