// Gives a spec its one canonical form.
#include <algorithm>

#include "codegen/schedule/presets.h"
#include "codegen/skeletons/repack.h"
#include "codegen/skeletons/route.h"
#include "codegen/spec/request.h"
#include "codegen/spec/rules.h"
#include "codegen/user/user_program.h"

namespace tilecast::codegen {
namespace {

/// Copies what describes the matrix and its members.
void keep_matrix(const KernelSpec& from, KernelSpec& to) {
  to.width = from.width;
  to.align = from.align;
  to.wide = from.wide;
  to.schedule = from.schedule;
  to.members = from.members;
  if (from.members != Members::grouped) return;
  to.first_dims = from.first_dims;
  to.offsets = from.offsets;
}

void keep_scaling(const KernelSpec& from, KernelSpec& to) {
  to.recipe = from.recipe;
  to.rowwise = from.rowwise;
  to.columnwise = from.columnwise;
  const bool one_group =
      from.columnwise == Columnwise::no && from.width != 0 && from.group >= from.width;
  if (to.recipe == Recipe::group && one_group) to.recipe = Recipe::row;
  if (to.recipe == Recipe::group) to.group = std::min(from.group, max_elements);
  if (to.recipe == Recipe::int4) {
    to.group = one_group ? 0 : from.group;
    to.integer_scales = from.integer_scales;
  }
  if (to.recipe != Recipe::tensor) to.scales = from.scales;
}

Prologue used_part(const Prologue& from, bool writes) {
  Prologue to;
  to.gathered = from.gathered;
  to.residual = from.residual;
  to.residual_output = writes && from.residual && from.residual_output;
  to.norm = from.norm;
  if (from.norm != Norm::none) {
    to.weights = from.weights;
    to.zero_centered = from.zero_centered;
    to.beta = from.beta;
    to.mean = writes && from.norm == Norm::layer && from.mean;
    to.rsigma = writes && from.rsigma;
  }
  to.activation = from.activation;
  to.gated = from.gated || info(from.activation).always_gated != 0;
  to.backward = from.backward;
  to.bias_gradient = writes && from.bias_gradient;
  const bool has_weight_gradients = writes && from.backward && from.norm != Norm::none;
  to.gamma_gradient = has_weight_gradients && from.gamma_gradient;
  to.beta_gradient = has_weight_gradients && from.beta_gradient;
  return to;
}

void keep_quantizing(const KernelSpec& from, KernelSpec& to) {
  const bool nvfp4 = to.recipe == Recipe::nvfp4;
  if (to.recipe == Recipe::tensor) to.scale = from.scale;
  if (nvfp4 && is_current(from.scale)) to.scale = ScaleSource::current;
  const bool uses_amax = nvfp4 || !is_current(to.scale);
  to.amax = uses_amax && from.amax;
  to.columnwise_amax =
      uses_amax && from.columnwise_amax && !(nvfp4 && to.columnwise == Columnwise::no);
  to.hadamard = from.hadamard && (to.columnwise != Columnwise::no || to.columnwise_amax);
  to.prologue = used_part(from.prologue, true);
  const bool rounds_scales =
      to.recipe == Recipe::tensor ? is_current(to.scale) : !has_byte_scales(to.recipe);
  to.power_of_two = rounds_scales && (from.power_of_two || to.scales == ScaleLayout::packed_ue8m0);
  to.clamp = from.clamp && (from.recipe == Recipe::group || from.recipe == Recipe::row);
  to.mx_floor = from.mx_floor && is_mx(to.recipe);
  to.nvfp4_2d = nvfp4 && from.nvfp4_2d;
  to.nvfp4_reciprocal = nvfp4 && from.nvfp4_reciprocal;
  to.stochastic = from.stochastic;
  to.seeded = from.stochastic && from.seeded;
  const Activation activation = to.prologue.activation;
  const bool rectifies = activation == Activation::relu || activation == Activation::srelu;
  to.hides_nan = from.hides_nan && (rounds_scales || info(from.output).has_nan == 0 || rectifies);
}

/// Takes only the fields that the kernel depends on, so that equal kernels have equal specs.
KernelSpec used_part(const KernelSpec& from) {
  KernelSpec to;
  to.operation = from.operation;
  to.target = from.target;
  to.noop = from.noop && from.operation != Operation::dequantize;
  if (!is_scalar(from)) keep_matrix(from, to);
  const auto keep_amaxes = [&] {
    to.columnwise_amax = from.columnwise_amax;
    to.amax = from.amax || !from.columnwise_amax;
  };
  switch (from.operation) {
    case Operation::quantize:
      keep_scaling(from, to);
      keep_quantizing(from, to);
      to.moe.independent = from.moe.independent;
      to.input = from.input;
      to.output = from.output;
      break;
    case Operation::dequantize:
      keep_scaling(from, to);
      if (to.rowwise) to.columnwise = Columnwise::no;
      to.amax = to.recipe == Recipe::nvfp4 && from.amax;
      to.input = from.input;
      to.output = from.output;
      break;
    case Operation::amax:
      keep_amaxes();
      to.input = from.input;
      to.hadamard = from.hadamard && from.columnwise_amax;
      to.prologue = used_part(from.prologue, false);
      // All block recipes round a prologue's result alike.
      if (to.prologue.any() && from.recipe != Recipe::tensor) to.recipe = Recipe::nvfp4;
      break;
    case Operation::clear_amax:
      keep_amaxes();
      if (from.members == Members::list) to.members = Members::list;
      break;
    case Operation::scale_from_amax:
      to.output = from.output;
      to.power_of_two = from.power_of_two;
      to.hides_nan = from.hides_nan;
      break;
    case Operation::transpose:
      to.input = to.output = from.input;
      break;
    case Operation::convert_scales:
      keep_scaling(from, to);
      if (to.rowwise) to.columnwise = Columnwise::no;
      to.from_scales = from.from_scales;
      if (!to.rowwise) {
        const bool given = from.from_columnwise != Columnwise::no;
        to.from_columnwise = given ? from.from_columnwise : Columnwise::transposed;
      }
      to.align = 1;
      to.offsets = false;
      break;
    case Operation::sum_rows:
      to.input = Format::fp32;
      to.output = from.output;
      break;
    case Operation::update_scales:
      to.amax = from.amax;
      to.most_recent = from.most_recent;
      to.align = 1;
      break;
    case Operation::combine:
      to.input = from.input;
      to.output = from.output;
      to.moe = {.top_k = from.moe.top_k, .weights = from.moe.weights};
      to.noop = false;
      break;
    case Operation::reserve_random:
    case Operation::gemm:
    case Operation::route:
    case Operation::repack:
      break;
    case Operation::program:
      to.program = from.program;
      if (to.members == Members::grouped) to.shared_views = from.shared_views;
      to.noop = false;
      to.row_align = from.row_align;
      break;
  }
  to.sign_matrix = to.hadamard && from.sign_matrix;
  if (is_scalar(to)) to.width = 1;
  if (transposes(to)) to.row_align = from.row_align;
  // Several kernels, or several alignments of the rows, are all that a range of rows may compile.
  const bool one_kernel = !is_current(to.scale) && to.operation != Operation::amax &&
                          to.operation != Operation::program;
  if (one_kernel && (!transposes(to) || to.row_align == 16)) to.size = from.size;
  return to;
}

KernelSpec canonical(const KernelSpec& from) {
  KernelSpec spec = used_part(from);
  const std::int64_t half = spec.prologue.gated && spec.prologue.backward ? spec.width / 2 : 0;
  while ((spec.width | spec.group | half) % spec.align != 0) spec.align /= 2;
  spec.wide = spec.wide || needs_wide_indices(1, std::max(spec.width, spec.group));
  return spec;
}

}  // namespace

KernelSpec unscheduled(const KernelSpec& spec) {
  if (spec.operation == Operation::gemm) return unscheduled_gemm(spec);
  KernelSpec request = canonical(spec);
  request.schedule = {};
  request.size = JobSize::large;
  return request;
}

KernelSpec resolve(KernelSpec spec) {
  check_ranges(spec);
  if (spec.operation == Operation::gemm) return resolve_gemm(spec);
  if (spec.operation == Operation::route) return resolve_route(spec);
  if (spec.operation == Operation::repack) return resolve_repack(spec);
  spec = canonical(spec);
  check_combination(spec);
  if (spec.operation == Operation::program) {
    // Tuning files are read before their programs are created, and resolved again by each call.
    if (spec.schedule.threads != 0 && !is_alive(spec.program)) return spec;
    if (spec.members == Members::grouped) check_members(*find_program(spec.program), spec);
  }

  const Needs needs = needs_of(spec);
  if (spec.schedule.threads == 0) {
    if (spec.schedule != Schedule()) throw SpecError("a schedule needs its threads");
    const std::vector<Schedule> ranked = ranked_schedules(needs, aim_of(spec, needs));
    if (ranked.empty()) throw SpecError("no schedule fits '" + to_text(spec) + "'");
    spec.schedule = ranked.front();
  } else if (!tiling_of(needs, spec.schedule)) {
    throw SpecError(
        "the schedule does not fit this kernel: a block needs whole warps and teams, a team whole "
        "scale blocks, and a thread at most 256 elements");
  }
  // Only the schedule depends on it.
  spec.size = JobSize::large;
  return spec;
}

}  // namespace tilecast::codegen
