// From the tensors and config of a quantization to its spec and arguments.
#include <cmath>

#include "runtime/ops/checks.h"
#include "runtime/ops/fusions.h"
#include "runtime/ops/jobs.h"
#include "runtime/ops/operations.h"
#include "runtime/ops/scales.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::Columnwise;
using codegen::KernelSpec;
using codegen::Recipe;
using codegen::ScaleSource;

void describe_output(NamedTensor output, KernelSpec& spec) {
  const NamedSlot data = leading_data(output);
  const NamedSlot columnwise = output[TILECAST_SLOT_COLUMNWISE_DATA];
  spec.output = is_plain(data->dtype) ? plain_format(data) : quantized_format(data);
  spec.rowwise = data.which() == TILECAST_SLOT_DATA;
  if (columnwise->present()) {
    spec.columnwise = columnwise_storage(output);
    check_same_dtype(columnwise, data);
  }
  describe_scaling(output, spec);
}

void describe_options(NamedTensor output, const Config& config, KernelSpec& spec) {
  const NamedSlot data = leading_data(output);
  const bool nvfp4 = spec.recipe == Recipe::nvfp4;
  const bool byte_scales = has_byte_scales(spec.recipe);
  spec.power_of_two = !byte_scales && config.power_of_two_scales;
  spec.mx_floor = is_mx(spec.recipe) && config.mx_floor_scales;
  spec.nvfp4_2d = nvfp4 && config.nvfp4_2d;
  spec.nvfp4_reciprocal = nvfp4 && config.nvfp4_reciprocal_order;
  spec.stochastic = config.stochastic_rounding;
  spec.hadamard = config.hadamard;
  spec.hides_nan = config.hide_nan;
  if (spec.stochastic && spec.output != codegen::Format::e2m1) {
    refuse("config.stochastic_rounding is for E2M1, but {} is {}", data.name(),
           dtype_name(data->dtype));
  }
  if (spec.recipe == Recipe::int4 && (spec.power_of_two || spec.hides_nan || spec.hadamard)) {
    const char* option = spec.hadamard    ? "hadamard"
                         : spec.hides_nan ? "hide_nan"
                                          : "power_of_two_scales";
    refuse("config.{} cannot go with the INT4 recipe, which {} has", option, output.name);
  }
  if (nvfp4 && config.current_scaling) spec.scale = ScaleSource::current;
  if (spec.recipe != Recipe::tensor) return;

  const bool has_scale = output[TILECAST_SLOT_SCALE]->present();
  if (!config.current_scaling) {
    if (has_scale && is_quantized(spec.output)) spec.scale = ScaleSource::given;
    return;
  }
  if (!is_quantized(spec.output)) {
    refuse("current scaling needs an FP8 output, but {} is {}", data.name(),
           dtype_name(data->dtype));
  }
  spec.scale = has_scale ? ScaleSource::current_kept : ScaleSource::current;
}

void check_hadamard(NamedTensor output, const KernelSpec& spec) {
  constexpr const char* transform = "the Hadamard transform (config.hadamard)";
  if (spec.columnwise == Columnwise::no) {
    refuse("{} needs {}, which is not set", transform,
           output[TILECAST_SLOT_COLUMNWISE_DATA].name());
  }
  if (spec.recipe == Recipe::tensor && is_current(spec.scale)) {
    refuse("{} cannot go with per-tensor current scaling: one scale cannot suit both directions",
           transform);
  }
  if (spec.recipe == Recipe::group && spec.group % 16 != 0 && 128 % spec.group != 0) {
    refuse("{} needs a group size that is a multiple of 16 or divides 128, but {} has {}",
           transform, output.name, spec.group);
  }
}

/// All that decides the workspace: the matrices and the options, but no scale or amax slot.
void bind_matrices(Job& job, NamedTensor input, NamedTensor output, const Config& config) {
  const NamedSlot source = input[TILECAST_SLOT_DATA];
  job.spec.input = plain_format(source);
  describe_output(output, job.spec);
  describe_options(output, config, job.spec);
  job.domain = bind_domain(job.call, source, output);
  bind_prologue_inputs(job, source, config);
  if (config.hadamard) {
    check_hadamard(output, job.spec);
    bind_hadamard(job, source, config);
  }
  if (job.spec.rowwise) {
    job.bind_matrix(operands::output, output[TILECAST_SLOT_DATA], Access::write, source,
                    job.domain.whole);
  }
  if (job.spec.columnwise != Columnwise::no) {
    job.bind_columnwise(output[TILECAST_SLOT_COLUMNWISE_DATA], Access::write, source);
  }
  bind_prologue_outputs(job, source, config);
}

void bind_inverse_scales(Job& job, NamedTensor output) {
  const KernelSpec& spec = job.spec;
  const bool per_tensor = spec.recipe == Recipe::tensor;
  const bool shares_rowwise =
      per_tensor && spec.rowwise && !output[TILECAST_SLOT_COLUMNWISE_SCALE_INV]->present();
  const bool columnwise = spec.columnwise != Columnwise::no && !shares_rowwise;
  if (spec.rowwise) bind_scales(job, output, codegen::Direction::rowwise, Access::write);
  if (columnwise) bind_scales(job, output, codegen::Direction::columnwise, Access::write);
  if (!per_tensor) return;
  // A per-tensor kernel writes both.
  job.call.allow_identical(operands::scale_inv, operands::columnwise_scale_inv);
  if (!spec.rowwise)
    job.call.bind(operands::scale_inv, job.call.place(operands::columnwise_scale_inv));
  if (!columnwise)
    job.call.bind(operands::columnwise_scale_inv, job.call.place(operands::scale_inv));
}

void check_current_amaxes(const KernelSpec& spec, NamedTensor output) {
  const auto require = [&](tilecast_slot slot) {
    if (!output[slot]->present()) {
      refuse("{} is not set, but current scaling needs it", output[slot].name());
    }
  };
  if (spec.hadamard) require(TILECAST_SLOT_COLUMNWISE_AMAX);
  if (spec.recipe == Recipe::tensor || spec.rowwise || !spec.columnwise_amax) {
    require(TILECAST_SLOT_AMAX);
  }
}

/// With a global scale of 1, small values would become 0, and large ones saturate.
void check_given_amaxes(const KernelSpec& spec, NamedTensor output) {
  if (spec.rowwise && spec.hadamard && !spec.columnwise_amax) {
    refuse("{} is not set, but the Hadamard transform's amax can be four times that of the rows",
           output[TILECAST_SLOT_COLUMNWISE_AMAX].name());
  }
  if (spec.amax || (!spec.rowwise && spec.columnwise_amax)) return;
  refuse(
      "{} is not set, but NVFP4's scales follow it: give the largest magnitude there, or room for "
      "config.current_scaling to find it",
      output[TILECAST_SLOT_AMAX].name());
}

void bind_group_limits(Job& job, const Config& config) {
  const tilecast_dtype dtype = dtype_of(job.spec.output);
  const float largest = largest_value(job.spec.output);
  if (std::isfinite(config.fp8_max) && config.fp8_max > largest) {
    refuse("config.fp8_max is {}, but the largest {} value is {}", config.fp8_max,
           dtype_name(dtype), largest);
  }
  const float highest = std::min(config.fp8_max, largest);
  const float lowest = std::isfinite(config.fp8_min) ? config.fp8_min : -highest;
  job.spec.clamp = highest != largest || lowest > -largest;
  job.call.bind(operands::epsilon, config.group_epsilon);
  job.call.bind(operands::fp8_min, lowest);
  job.call.bind(operands::fp8_max, highest);
}

void bind_scaling(Job& job, NamedTensor output, const Config& config) {
  KernelSpec& spec = job.spec;
  if (is_quantized(spec.output)) bind_inverse_scales(job, output);
  const bool reads_amax = spec.recipe == Recipe::nvfp4 && !is_current(spec.scale);
  bind_amaxes(job, output, reads_amax ? Access::read : Access::write);
  if (is_current(spec.scale)) check_current_amaxes(spec, output);
  if (reads_amax && !config.nvfp4_prescaled) check_given_amaxes(spec, output);
  if (spec.scale == ScaleSource::given || spec.scale == ScaleSource::current_kept) {
    job.bind_cells(operands::scale, output[TILECAST_SLOT_SCALE],
                   spec.scale == ScaleSource::given ? Access::read : Access::write);
  }
  if (info(spec.recipe).scaling == TILECAST_SCALING_GROUP) {
    bind_group_limits(job, config);
  } else {
    job.call.bind(operands::epsilon, config.amax_epsilon);
  }
  if (spec.stochastic && config.random_state != nullptr) {
    const NamedSlot state = data_of(config.random_state, "config.random_state");
    check_vector(state, TILECAST_DTYPE_INT64, 2);
    job.call.bind(operands::random_state, state, Access::read);
    spec.seeded = true;
  }
}

}  // namespace

void prepare_quantize(Job& job, NamedTensor input, NamedTensor output, const Config& config) {
  bind_matrices(job, input, output, config);
  if (!job.empty()) {
    bind_scaling(job, output, config);
  } else if (is_current(job.spec.scale)) {
    bind_amaxes(job, output, Access::write);
  }
  job.bind_noop(config);
}

std::size_t quantize_workspace_size(NamedTensor input, NamedTensor output, const Config& config) {
  Job job;
  bind_matrices(job, input, output, config);
  return workspace_size(job);
}

}  // namespace tilecast::runtime
