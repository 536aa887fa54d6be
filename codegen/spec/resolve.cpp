// Checks a spec and gives it its one canonical form.
#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "codegen/spec/schedules.h"

namespace tilecast::codegen {
namespace {

void require(bool condition, const char* rule) {
  if (!condition) throw SpecError(rule);
}

void check_formats(const KernelSpec& spec) {
  switch (spec.operation) {
    case Operation::quantize:
      require(!is_quantized(spec.input), "quantize needs in=fp32, fp16 or bf16");
      require(is_quantized(spec.output) ||
                  (spec.recipe == Recipe::tensor && spec.scale == ScaleSource::one),
              "a scaled output needs out=e4m3 or e5m2");
      break;
    case Operation::dequantize:
      require(is_quantized(spec.input), "dequantize needs in=e4m3 or e5m2");
      require(!is_quantized(spec.output), "dequantize needs out=fp32, fp16 or bf16");
      break;
    case Operation::amax:
      require(!is_quantized(spec.input), "amax needs in=fp32, fp16 or bf16");
      break;
    case Operation::scale_from_amax:
      require(is_quantized(spec.output), "scale-from-amax needs out=e4m3 or e5m2");
      break;
    case Operation::clear_amax:
      break;
  }
}

/// Resets the fields that the kernel does not depend on, so that equal kernels have equal specs.
KernelSpec without_unused_fields(KernelSpec spec) {
  const KernelSpec defaults;
  const bool quantizes = spec.operation == Operation::quantize;
  if (!quantizes && spec.operation != Operation::dequantize) spec.recipe = Recipe::tensor;
  if (spec.recipe == Recipe::group && spec.group >= spec.width) spec.recipe = Recipe::row;
  if (spec.recipe != Recipe::group) spec.group = 0;
  if (spec.recipe == Recipe::tensor) spec.scales = defaults.scales;
  if (!quantizes || spec.recipe != Recipe::tensor) spec.scale = defaults.scale;
  if (!quantizes || is_current(spec.scale)) spec.amax = false;
  if (spec.operation == Operation::dequantize) spec.noop = false;
  if (spec.operation == Operation::amax || spec.operation == Operation::clear_amax) {
    spec.output = defaults.output;
  }
  const bool computes_scales = reduces_blocks(spec) || is_current(spec.scale) ||
                               spec.operation == Operation::scale_from_amax;
  spec.power_of_two =
      computes_scales && (spec.power_of_two || spec.scales == ScaleLayout::packed_ue8m0);
  // Current scaling is three kernels already, all that a range of row counts may compile.
  if (is_current(spec.scale) || spec.operation == Operation::amax) spec.size = defaults.size;
  if (is_scalar(spec)) {
    spec.input = defaults.input;
    spec.size = defaults.size;
    spec.width = 1;
    spec.wide = false;
  }
  return spec;
}

}  // namespace

KernelSpec resolve(KernelSpec spec) {
  if (!is_scalar(spec) && (spec.width < 1 || spec.width > max_elements)) {
    throw SpecError(fmt::format("width must be from 1 to {}", max_elements));
  }
  require(spec.recipe != Recipe::group || spec.group >= 1, "group must be at least 1");
  require(std::has_single_bit(spec.align) && spec.align <= 16, "align must be 1, 2, 4, 8 or 16");
  require(spec.target.is_emulator() || spec.target.sm >= 89, "the target must be sm_89 or newer");
  spec = without_unused_fields(spec);
  check_formats(spec);
  while (spec.width % spec.align != 0 || spec.group % spec.align != 0) spec.align /= 2;
  spec.wide = spec.wide || needs_wide_indices(1, spec.width);

  if (spec.schedule.threads == 0) {
    require(spec.schedule == Schedule(), "a schedule needs its threads");
    spec.schedule = ranked_schedules(spec).at(0);
  }
  require(tiling_of(spec, spec.schedule).has_value(), "the schedule does not fit this kernel");
  // Only the schedule depends on it.
  spec.size = JobSize::large;
  return spec;
}

}  // namespace tilecast::codegen
