#include "codegen/gemm/resolve.h"

#include <algorithm>
#include <bit>

#include "codegen/gemm/geometry.h"
#include "codegen/gemm/schedules.h"
#include "codegen/spec/rules.h"

namespace tilecast::codegen {
namespace {

/// Takes only the fields that the kernel depends on.
KernelSpec used_part(const KernelSpec& from) {
  KernelSpec to;
  to.operation = Operation::gemm;
  to.target = from.target;
  to.gemm = from.gemm;
  to.input = from.input;
  to.output = from.output;
  to.recipe = from.recipe;
  to.align = from.align;
  to.gemm.interleaved = from.gemm.swiglu && from.gemm.interleaved;
  const bool per_tensor = is_quantized(to.output) && to.recipe == Recipe::tensor;
  to.gemm.scale_inv = per_tensor && from.gemm.scale_inv;
  if (per_tensor) to.scale = from.scale;
  if (to.recipe == Recipe::tensor) return to;
  if (to.recipe == Recipe::group) to.group = from.group;
  // Padding is left alone, so it is only a pitch.
  to.scales = from.scales == ScaleLayout::padded ? ScaleLayout::row_major : from.scales;
  to.power_of_two = from.power_of_two;
  return to;
}

void check(const KernelSpec& spec) {
  const Gemm& gemm = spec.gemm;
  const bool halves = spec.input == Format::bf16 || spec.input == Format::fp16;
  require(halves ? gemm.weights == spec.input : is_fp8(spec.input) && is_fp8(gemm.weights),
          "in and by must be both bf16, both fp16, or each e4m3 or e5m2");
  require(!gemm.block_scaled || !halves, "block-scaled needs FP8 operands");
  require(!gemm.routed || gemm.batches != Batches::one, "routed needs batches=host or device");
  require(spec.recipe == Recipe::tensor ? spec.output <= Format::e5m2 : is_fp8(spec.output),
          "out must be e4m3 or e5m2, or with recipe=tensor also fp32, fp16 or bf16");
  require(spec.recipe == Recipe::tensor || spec.recipe == Recipe::block_1x128 ||
              (spec.recipe == Recipe::group && spec.group == 128),
          "a product's recipe must be tensor, 1x128, or group with group=128");
  require(spec.scales <= ScaleLayout::column_major,
          "a product's scales must be row-major, column-major or padded");
  require(!is_current(spec.scale), "a product cannot have current scaling");
  require(std::has_single_bit(gemm.width_unit) && gemm.width_unit >= 8 && gemm.width_unit <= 256,
          "width-unit must be 8, 16, ... or 256");
}

/// Forgets alignment that this schedule makes no use of, so that more shapes share a kernel.
void coarsen_alignments(KernelSpec& spec) {
  const Geometry geometry(spec);
  Gemm& gemm = spec.gemm;
  const int step = static_cast<int>(geometry.step.columns);
  const int span = gemm.block_scaled && gemm.swiglu && !gemm.interleaved ? geometry.scale_span : 8;
  gemm.width_unit = std::max(span, gemm.width_unit >= step ? step : 8);
  // Without staging, a thread stores at most two elements together.
  const int widest = geometry.staging_buffers != 0 ? 16 : geometry.swapped ? 1 : 2;
  spec.align = widest == 16 ? widest : std::min<int>(spec.align, widest);
}

}  // namespace

KernelSpec resolve_gemm(const KernelSpec& spec) {
  KernelSpec resolved = used_part(spec);
  check(resolved);
  GemmSchedule& schedule = resolved.gemm.schedule;
  GemmProblem problem;
  if (resolved.gemm.batches != Batches::one) {
    problem.tile_size = 256;
    problem.tiles /= problem.tile_size;
  }
  if (schedule.tokens == 0) {
    require(schedule == GemmSchedule{.loop = schedule.loop, .orientation = schedule.orientation},
            "a schedule needs its tokens");
    const std::vector<GemmSchedule> ranked = ranked_gemm_schedules(resolved, problem);
    require(!ranked.empty(), "the Hopper loop needs compute capability 9.0 (sm_90a)");
    schedule = ranked.front();
  }
  if (const char* defect = gemm_schedule_defect(resolved, problem.tile_size)) {
    throw SpecError(std::string("the schedule does not fit this product: ") + defect);
  }
  coarsen_alignments(resolved);
  return resolved;
}

}  // namespace tilecast::codegen
