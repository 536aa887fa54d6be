// Gives a GEMM's spec its one canonical form.
#include <algorithm>
#include <bit>

#include "codegen/skeletons/gemm/architecture.h"
#include "codegen/skeletons/gemm/schedules.h"
#include "codegen/skeletons/repack.h"
#include "codegen/skeletons/route.h"
#include "codegen/spec/request.h"
#include "codegen/spec/rules.h"
#include "codegen/spec/views.h"
#include "codegen/user/user_program.h"

namespace tilecast::codegen {
namespace {

void check_operands(const KernelSpec& spec) {
  const Gemm& gemm = spec.gemm;
  const bool halves = spec.input == Format::bf16 || spec.input == Format::fp16;
  if (spec.decoder != ProgramHash() || gemm.has_decoder()) {
    require(spec.decoder != ProgramHash() && is_decoder_block(gemm.decoder_block) &&
                info(gemm.weights).bits <= 8,
            "decoder must be the hash of a decoder that the process has created");
    require(spec.input == Format::bf16 && gemm.expanded == Recipe::tensor,
            "a decoder needs in=bf16, and takes the place of expanded");
    require(!gemm.repacked, "a decoder's weights cannot be repacked");
  } else if (gemm.repacked) {
    repacked_weights(spec);
  } else if (gemm.expands()) {
    require(has_byte_scales(gemm.expanded),
            "weights that are expanded from another recipe than MX or nvfp4 need repacked=yes");
    require(spec.input == Format::bf16 && has_codes(gemm.expanded, gemm.weights),
            "expanded weights need in=bf16 or repacked=yes, and by must be the codes of their "
            "recipe");
  } else {
    require(halves ? gemm.weights == spec.input : is_fp8(spec.input) && is_fp8(gemm.weights),
            "in and by must be both bf16, both fp16, or each e4m3 or e5m2; other weights need "
            "their recipe, as in expanded=int4 repacked=yes");
  }
  require(halves || spec.target.has_fp8(), "a GEMM of FP8 activations needs sm_89 or newer");
  require(!gemm.block_scaled || !halves, "block-scaled needs FP8 operands");
  require(!gemm.channel_blocks || (gemm.block_scaled && !gemm.expands()),
          "channel-blocks needs block-scaled, and weights that are not expanded");
  require(!gemm.has_transposed() || (halves && !gemm.expands() && !gemm.gated),
          "transposed operands need in and by of 16 bits, and no gate");
  require(!gemm.transposed_activations || !gemm.has_row_batches(),
          "transposed-in needs batches=one or k");
  require(!gemm.routed || gemm.has_row_batches(), "routed needs batches=host or device");
  require(gemm.batches != Batches::along_k ||
              (!gemm.expands() && !has_epilogue(spec) && gemm.activation == Activation::none &&
               gemm.bias == Vector::none && gemm.token_scales == Vector::none &&
               !gemm.channel_scales && is_plain(spec.output)),
          "batches=k takes no expanded weights, vectors, activation, epilogue or quantized output");
}

void check_feeding(const KernelSpec& spec) {
  const Gemm& gemm = spec.gemm;
  if (!gemm.is_fed()) return;
  require(!gemm.routed && !gemm.has_transposed() && !gemm.channel_blocks &&
              (gemm.repacked || !gemm.expands()) && !is_paired(spec.output),
          "quantizes and batches=few go with no routed, transposed operand, channel-blocks, "
          "weights that are expanded in the standard order, or FP4 output");
  const bool takes_groups = spec.input == Format::e4m3 && gemm.block_scaled && !gemm.expands();
  require(gemm.token_scales == Vector::none &&
              (gemm.quantizes == Vector::none ? is_plain(spec.input) : takes_groups),
          "quantizes needs in=e4m3, block-scaled, and no expanded or token-scales; batches=few "
          "needs it for FP8");
  if (gemm.batches != Batches::few) {
    return require(gemm.batches == Batches::one, "quantizes needs batches=one or few");
  }
  const Moe& moe = spec.moe;
  require(moe.source == RouteSource::ids || moe.source == RouteSource::logits,
          "batches=few needs from=ids or from=logits");
  require(moe.experts <= max_few_experts, "with batches=few, experts must be at most 512");
  require(is_plain(moe.weights) && is_plain(spec.output) && !gemm.accumulate,
          "with batches=few, routing-weights and out must be fp32, fp16 or bf16, and nothing "
          "accumulates");
}

void check_output(const KernelSpec& spec) {
  const Gemm& gemm = spec.gemm;
  const bool bytes = has_byte_scales(spec.recipe);
  require(has_codes(spec.recipe, spec.output) ||
              (spec.recipe == Recipe::tensor && is_plain(spec.output)),
          "out must be the codes of its recipe, or with recipe=tensor also fp32, fp16 or bf16");
  require(!gemm.accumulate || is_plain(spec.output), "accumulate needs out=fp32, fp16 or bf16");
  if (has_epilogue(spec)) {
    require(gemm.activation == Activation::none, "an epilogue takes the place of the activation");
  } else {
    require(!gemm.gated || gemm.activation != Activation::none, "gated needs an activation");
    require(gemm.epilogue_block == 0 && gemm.epilogue_exchanges == 0 && !gemm.odd_operands,
            "epilogue-block, epilogue-exchanges and odd-operands need an epilogue");
  }
  require(gemm.epilogue_block == 0 || std::has_single_bit(gemm.epilogue_block),
          "epilogue-block must be a power of two");
  require(bytes || spec.recipe == Recipe::tensor || spec.recipe == Recipe::block_1x128 ||
              (spec.recipe == Recipe::group && spec.group == 128),
          "a GEMM's recipe must be tensor, 1x128, group with group=128, MX or nvfp4");
  require(spec.scales == ScaleLayout::row_major ||
              (bytes ? is_swizzled(spec.scales) : spec.scales == ScaleLayout::column_major),
          "a GEMM's scales must be row-major or padded, or else swizzled for MX and NVFP4, and "
          "column-major for the others");
  require(!is_current(spec.scale), "a GEMM cannot have current scaling");
  require(std::has_single_bit(gemm.width_unit) && gemm.width_unit >= 8 && gemm.width_unit <= 256,
          "width-unit must be 8, 16, ... or 256");
}

/// Tuning files are read before their programs are created, so their lines say all this.
KernelSpec with_live_programs(KernelSpec spec) {
  for (const auto& [hash, kind] :
       {std::pair{spec.program, ProgramKind::epilogue}, {spec.decoder, ProgramKind::decoder}}) {
    if (hash == ProgramHash() || !is_alive(hash)) continue;
    const std::shared_ptr<const UserProgram> program = find_program(hash);
    require(program->slot.kind == kind, "epilogue and decoder need programs of those kinds");
    fill_slot(spec, *program);
  }
  return spec;
}

/// Forgets alignment that this schedule makes no use of, so that more shapes share a kernel.
void coarsen_alignments(KernelSpec& spec) {
  const Geometry geometry = geometry_of(spec);
  Gemm& gemm = spec.gemm;
  const int step = static_cast<int>(geometry.step.columns);
  const int span = gemm.block_scaled && gemm.gated && !gemm.interleaved ? geometry.scale_span : 8;
  gemm.width_unit = std::max(span, gemm.width_unit >= step ? step : 8);
  // Without staging, a thread stores at most two elements together.
  const int widest = geometry.staging_buffers != 0 ? 16 : geometry.swapped ? 1 : 2;
  spec.align = widest == 16 ? widest : std::min<int>(spec.align, widest);
  if (is_paired(spec.output)) spec.align = 2;
}

}  // namespace

KernelSpec used_part_of_gemm(const KernelSpec& from) {
  KernelSpec to;
  to.operation = Operation::gemm;
  to.target = from.target;
  to.gemm = from.gemm;
  to.program = from.program;
  to.decoder = from.decoder;
  to.input = from.input;
  to.output = from.output;
  to.recipe = from.recipe;
  to.align = from.align;
  to.gemm.gated = from.gemm.gated || info(from.gemm.activation).always_gated != 0;
  to.gemm.interleaved = to.gemm.gated && from.gemm.interleaved;
  to.gemm.quantizes_to_powers =
      from.gemm.quantizes_to_powers && from.gemm.quantizes != Vector::none;
  if (from.gemm.batches == Batches::few) {
    const bool from_ids = from.moe.source == RouteSource::ids;
    const bool reads_numbers = !from_ids || from.gemm.combines != Vector::none;
    to.moe = {.experts = expert_room(from.moe.experts),
              .source = from.moe.source,
              .int64 = from_ids && from.moe.int64,
              .weights = reads_numbers ? from.moe.weights : Format::fp32};
  } else {
    to.gemm.combines = Vector::none;
  }
  const bool integers = from.gemm.expanded == Recipe::int4;
  if (!integers) to.gemm.integer_group = 0;
  if (!integers && !from.gemm.has_decoder()) to.gemm.decoder_scales = {};
  to.gemm.decoder_table = from.gemm.has_decoder() && from.gemm.decoder_table;
  to.gemm.odd_scales = from.gemm.expands() && !from.gemm.repacked && from.gemm.odd_scales;
  to.gemm.fast_accumulation = from.gemm.fast_accumulation && is_fp8(from.input) &&
                              !from.gemm.block_scaled && !promotes_weight_scales(from);
  const bool per_tensor = is_quantized(to.output) && to.recipe == Recipe::tensor;
  to.gemm.scale_inv = per_tensor && from.gemm.scale_inv;
  if (per_tensor) to.scale = from.scale;
  if (to.recipe == Recipe::tensor) return to;
  if (to.recipe == Recipe::group) to.group = from.group;
  // Padding is left alone, so it is only a pitch.
  to.scales = from.scales == ScaleLayout::padded ? ScaleLayout::row_major : from.scales;
  to.power_of_two = from.power_of_two && !has_byte_scales(to.recipe);
  const bool nvfp4 = to.recipe == Recipe::nvfp4;
  to.mx_floor = from.mx_floor && is_mx(to.recipe);
  to.nvfp4_reciprocal = from.nvfp4_reciprocal && nvfp4;
  to.amax = from.amax && nvfp4;
  return to;
}

KernelSpec unscheduled_gemm(const KernelSpec& spec) {
  KernelSpec request = used_part_of_gemm(spec);
  request.gemm.schedule = {};
  // A resolved spec has what its schedule left of these.
  request.gemm.width_unit = Gemm().width_unit;
  request.align = KernelSpec().align;
  request.gemm.odd_operands = false;
  return request;
}

KernelSpec resolve_gemm(const KernelSpec& spec) {
  KernelSpec resolved = used_part_of_gemm(with_live_programs(spec));
  check_operands(resolved);
  check_feeding(resolved);
  check_output(resolved);
  GemmSchedule& schedule = resolved.gemm.schedule;
  const GemmProblem problem = usual_problem(resolved.gemm);
  if (schedule.tokens == 0) {
    require(schedule == GemmSchedule{.loop = schedule.loop, .orientation = schedule.orientation},
            "a schedule needs its tokens");
    if (const char* defect = architecture_of(resolved).target_defect(resolved.target)) {
      throw SpecError(defect);
    }
    const std::vector<GemmSchedule> ranked = ranked_gemm_schedules(resolved, problem);
    require(!ranked.empty(), "no schedule fits this GEMM");
    schedule = ranked.front();
  }
  if (const char* defect = gemm_schedule_defect(resolved, problem.tile_size)) {
    throw SpecError(std::string("the schedule does not fit this GEMM: ") + defect);
  }
  coarsen_alignments(resolved);
  return resolved;
}

}  // namespace tilecast::codegen
