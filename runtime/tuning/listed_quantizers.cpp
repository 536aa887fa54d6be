// From a quantizer's spec back to a call that asks for it.
#include "codegen/spec/formats.h"
#include "codegen/spec/rounding.h"
#include "codegen/spec/schedules.h"
#include "runtime/ops/checks.h"
#include "runtime/ops/operations.h"
#include "runtime/tuning/listed_calls.h"

namespace tilecast::runtime {
namespace {

using codegen::Columnwise;
using codegen::KernelSpec;
using codegen::Operation;
using codegen::ScaleSource;

Config config_of(const KernelSpec& spec, std::int64_t rows, RandomTensors& tensors) {
  const auto tensor_if = [&](bool wanted, tilecast_dtype dtype, const Shape& shape) {
    return wanted ? tensors.create(dtype, shape) : nullptr;
  };
  Config config;
  config.power_of_two_scales = spec.power_of_two;
  config.current_scaling = is_current(spec.scale);
  if (spec.clamp) config.fp8_max = largest_value(spec.output) / 2;
  config.noop = tensor_if(spec.noop, TILECAST_DTYPE_FP32, {1});
  config.mx_floor_scales = spec.mx_floor;
  config.nvfp4_2d = spec.nvfp4_2d;
  config.nvfp4_reciprocal_order = spec.nvfp4_reciprocal;
  config.nvfp4_prescaled = true;  // The spec says which amaxes there are.
  config.hide_nan = spec.hides_nan;
  config.stochastic_rounding = spec.stochastic;
  config.random_state = tensor_if(spec.seeded, TILECAST_DTYPE_INT64, {2});
  config.hadamard = spec.hadamard;
  config.hadamard_matrix = tensor_if(spec.sign_matrix, TILECAST_DTYPE_BF16, {16, 16});

  const codegen::Prologue& prologue = spec.prologue;
  const tilecast_dtype dtype = dtype_of(spec.input);
  const tilecast_dtype weights = dtype_of(prologue.weights);
  config.residual = tensor_if(prologue.residual, dtype, {rows, spec.width});
  config.residual_output = tensor_if(prologue.residual_output, dtype, {rows, spec.width});
  config.norm = static_cast<std::int64_t>(prologue.norm);
  config.zero_centered_gamma = prologue.zero_centered;
  config.gamma = tensor_if(prologue.norm != codegen::Norm::none, weights, {spec.width});
  config.beta = tensor_if(prologue.beta, weights, {spec.width});
  config.mean = tensor_if(prologue.mean, TILECAST_DTYPE_FP32, {rows});
  config.rsigma = tensor_if(prologue.rsigma, TILECAST_DTYPE_FP32, {rows});
  config.activation = static_cast<std::int64_t>(prologue.activation);
  config.gated = prologue.gated;
  config.gradient =
      tensor_if(prologue.backward, dtype, {rows, prologue.gated ? spec.width / 2 : spec.width});
  config.bias_gradient = tensor_if(prologue.bias_gradient, TILECAST_DTYPE_FP32, {spec.width});
  return config;
}

/// The output of `quantize` or `amax`, or the input of `dequantize`.
NamedTensor scaled_tensor(const KernelSpec& spec, codegen::Format format, std::int64_t rows,
                          RandomTensors& tensors) {
  tilecast_tensor handle = tensors.create(spec.recipe, spec.scales);
  Tensor& tensor = find_tensor(handle, "tensor");
  if (spec.recipe == codegen::Recipe::group) tensor.group_size = spec.group;
  tensor.columnwise_transposed = spec.columnwise != Columnwise::untransposed;
  const auto add_direction = [&](tilecast_slot data, tilecast_slot scales, const Shape& shape) {
    tensors.add_slot(handle, data, dtype_of(format), shape);
    if (is_quantized(format)) tensors.add_slot(handle, scales);
  };
  if (spec.rowwise && spec.operation != Operation::amax) {
    add_direction(TILECAST_SLOT_DATA, TILECAST_SLOT_SCALE_INV, {rows, spec.width});
  }
  if (spec.columnwise != Columnwise::no) {
    add_direction(TILECAST_SLOT_COLUMNWISE_DATA, TILECAST_SLOT_COLUMNWISE_SCALE_INV,
                  tensor.columnwise_transposed ? Shape{spec.width, rows} : Shape{rows, spec.width});
  }
  const bool derives_scale = spec.recipe == codegen::Recipe::tensor && is_current(spec.scale);
  if (spec.amax || derives_scale || (is_current(spec.scale) && spec.rowwise)) {
    tensors.add_slot(handle, TILECAST_SLOT_AMAX);
  }
  if (spec.columnwise_amax) tensors.add_slot(handle, TILECAST_SLOT_COLUMNWISE_AMAX);
  if (spec.scale == ScaleSource::given || spec.scale == ScaleSource::current_kept) {
    tensors.add_slot(handle, TILECAST_SLOT_SCALE);
  }
  return {handle, spec.operation == Operation::dequantize ? "input" : "output"};
}

/// A count near `rows` that the kernel can take.
std::int64_t suitable_rows(const KernelSpec& spec, std::int64_t rows) {
  if (spec.hadamard) return codegen::ceil_div(rows, 16) * 16;
  if (spec.row_align < 16 && rows % 16 == 0) return rows - spec.row_align;
  const bool paired = spec.input == codegen::Format::e2m1 || spec.output == codegen::Format::e2m1;
  return paired && codegen::transposes(spec) ? rows + rows % 2 : rows;
}

}  // namespace

void call_quantizer(const ManifestEntry& entry, std::int64_t rows, RandomTensors& tensors) {
  const KernelSpec& spec = entry.spec;
  rows = suitable_rows(spec, rows);
  const auto plain = [&](codegen::Format format, const Shape& shape, const char* name) {
    return NamedTensor(tensors.create(dtype_of(format), shape, spec.align % 16), name);
  };
  if (spec.operation == Operation::dequantize) {
    return dequantize(scaled_tensor(spec, spec.input, rows, tensors),
                      plain(spec.output, {rows, spec.width}, "output"), nullptr);
  }
  const Config config = config_of(spec, rows, tensors);
  const bool halves = spec.prologue.gated && !spec.prologue.backward;
  const NamedTensor input = plain(spec.input, {rows, spec.width * (halves ? 2 : 1)}, "input");
  if (spec.operation == Operation::transpose) {
    transpose(input, {tensors.create(dtype_of(spec.input), {spec.width, rows}), "output"}, config,
              nullptr);
  } else {
    const auto call = spec.operation == Operation::amax ? compute_amax : quantize;
    call(input, scaled_tensor(spec, spec.output, rows, tensors), config, nullptr);
  }
}

}  // namespace tilecast::runtime
