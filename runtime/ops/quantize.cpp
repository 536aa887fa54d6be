#include <cmath>

#include "runtime/ops/checks.h"
#include "runtime/ops/operations.h"
#include "runtime/ops/scales.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::KernelSpec;
using codegen::Operand;
using codegen::Operation;
using codegen::ScaleSource;

void bind_group_limits(Call& call, const Config& config, tilecast_dtype dtype) {
  const float largest = dtype == TILECAST_DTYPE_E4M3 ? 448 : 57344;
  if (std::isfinite(config.fp8_max) && config.fp8_max > largest) {
    refuse("config.fp8_max is {}, but the largest {} value is {}", config.fp8_max,
           dtype_name(dtype), largest);
  }
  const float highest = std::min(config.fp8_max, largest);
  call.bind(Operand::epsilon, config.group_eps);
  call.bind(Operand::fp8_min, std::isfinite(config.fp8_min) ? config.fp8_min : -highest);
  call.bind(Operand::fp8_max, highest);
}

ScaleSource scale_source(NamedTensor output, const Config& config) {
  if (output->recipe != TILECAST_RECIPE_PER_TENSOR) return ScaleSource::one;
  const NamedSlot data = output[TILECAST_SLOT_DATA];
  const bool has_scale = has_cell(output[TILECAST_SLOT_SCALE]);
  if (is_plain(data->dtype)) {
    if (config.current_scaling) {
      refuse("current scaling needs an FP8 output, but {} is {}", data.name(),
             dtype_name(data->dtype));
    }
    return ScaleSource::one;
  }
  if (!config.current_scaling) return has_scale ? ScaleSource::given : ScaleSource::one;
  check_cell(output[TILECAST_SLOT_AMAX]);
  return has_scale ? ScaleSource::current_kept : ScaleSource::current;
}

/// The two kernels that overwrite an amax, for the input that `spec` describes.
std::array<KernelSpec, 2> amax_kernels(const KernelSpec& spec) {
  std::array<KernelSpec, 2> specs{spec, spec};
  specs[0].operation = Operation::clear_amax;
  specs[1].operation = Operation::amax;
  return specs;
}

}  // namespace

void quantize(NamedTensor input, NamedTensor output, const Config& config, tilecast_stream stream) {
  const NamedSlot source = input[TILECAST_SLOT_DATA];
  const NamedSlot target = output[TILECAST_SLOT_DATA];
  const NamedSlot scales = output[TILECAST_SLOT_SCALE_INV];
  if (output[TILECAST_SLOT_COLUMNWISE_DATA]->present()) {
    fail(TILECAST_ERROR_UNSUPPORTED, "{} is set, but only rowwise output is supported",
         output[TILECAST_SLOT_COLUMNWISE_DATA].name());
  }
  KernelSpec spec;
  spec.input = plain_format(source);
  spec.output = is_plain(target->dtype) ? plain_format(target) : quantized_format(target);
  check_same_matrix(source, target);
  if (source->elements() == 0) return;

  describe_matrix(source, spec);
  describe_scaling(*output.tensor, spec);
  spec.align = std::min(spec.align, alignment_of(target));
  spec.scale = scale_source(output, config);
  spec.power_of_two = config.power_of_two_scales;
  spec.amax = has_cell(output[TILECAST_SLOT_AMAX]) || is_current(spec.scale);

  Call call;
  call.bind(Operand::input, source, Access::read);
  call.bind(Operand::output, target, Access::write);
  if (is_quantized(spec.output)) {
    call.bind(Operand::scale_inv, scales, Access::write,
              check_scales(scales, source->rows, source->width));
  }
  if (spec.amax) call.bind(Operand::amax, output[TILECAST_SLOT_AMAX], Access::write);
  if (spec.scale == ScaleSource::given || spec.scale == ScaleSource::current_kept) {
    call.bind(Operand::scale, output[TILECAST_SLOT_SCALE],
              spec.scale == ScaleSource::given ? Access::read : Access::write);
  }
  if (spec.recipe == codegen::Recipe::group || spec.recipe == codegen::Recipe::row) {
    bind_group_limits(call, config, target->dtype);
  } else {
    call.bind(Operand::epsilon, config.amax_epsilon);
  }
  spec.noop = bind_noop(call, config);

  if (is_current(spec.scale)) {
    const auto [clear, amax] = amax_kernels(spec);
    std::array specs{clear, amax, spec};
    call.launch(specs, source->rows, stream);
  } else {
    call.launch({&spec, 1}, source->rows, stream);
  }
}

void dequantize(NamedTensor input, NamedTensor output, tilecast_stream stream) {
  const NamedSlot source = input[TILECAST_SLOT_DATA];
  const NamedSlot target = output[TILECAST_SLOT_DATA];
  const NamedSlot scales = input[TILECAST_SLOT_SCALE_INV];
  KernelSpec spec;
  spec.operation = Operation::dequantize;
  spec.input = quantized_format(source);
  spec.output = plain_format(target);
  check_same_matrix(source, target);
  if (source->elements() == 0) return;

  describe_matrix(source, spec);
  describe_scaling(*input.tensor, spec);
  spec.align = std::min(spec.align, alignment_of(target));
  Call call;
  call.bind(Operand::input, source, Access::read);
  call.bind(Operand::scale_inv, scales, Access::read,
            check_scales(scales, source->rows, source->width));
  call.bind(Operand::output, target, Access::write);
  call.launch({&spec, 1}, source->rows, stream);
}

void compute_amax(NamedTensor input, NamedTensor output, const Config& config,
                  tilecast_stream stream) {
  const NamedSlot source = input[TILECAST_SLOT_DATA];
  KernelSpec spec;
  spec.input = plain_format(source);
  check_cell(output[TILECAST_SLOT_AMAX]);
  if (source->elements() == 0) return;

  describe_matrix(source, spec);
  Call call;
  call.bind(Operand::input, source, Access::read);
  call.bind(Operand::amax, output[TILECAST_SLOT_AMAX], Access::write);
  spec.noop = bind_noop(call, config);
  auto specs = amax_kernels(spec);
  call.launch(specs, source->rows, stream);
}

void compute_scale(NamedTensor tensor, const Config& config, tilecast_stream stream) {
  if (tensor->recipe != TILECAST_RECIPE_PER_TENSOR) {
    refuse("{} has no scale of its own: its recipe must be per-tensor", tensor.name);
  }
  const bool only_columnwise =
      !tensor[TILECAST_SLOT_DATA]->present() && tensor[TILECAST_SLOT_COLUMNWISE_DATA]->present();
  KernelSpec spec;
  spec.operation = Operation::scale_from_amax;
  spec.output = quantized_format(
      tensor[only_columnwise ? TILECAST_SLOT_COLUMNWISE_DATA : TILECAST_SLOT_DATA]);
  spec.power_of_two = config.power_of_two_scales;
  check_cell(tensor[TILECAST_SLOT_AMAX]);
  check_cell(tensor[TILECAST_SLOT_SCALE]);

  Call call;
  call.bind(Operand::amax, tensor[TILECAST_SLOT_AMAX], Access::read);
  call.bind(Operand::scale, tensor[TILECAST_SLOT_SCALE], Access::write);
  call.bind(Operand::epsilon, config.amax_epsilon);
  spec.noop = bind_noop(call, config);
  call.launch({&spec, 1}, 1, stream);
}

}  // namespace tilecast::runtime
