#include "codegen/spec/rules.h"

#include <bit>

#include "codegen/schedule/presets.h"
#include "codegen/skeletons/route.h"
#include "codegen/spec/views.h"
#include "codegen/spec/words.h"

namespace tilecast::codegen {
namespace {

/// Programs that tell columns apart see them as 32-bit numbers.
constexpr std::int64_t max_indexed_width = UINT32_MAX;

void check_layout(Recipe recipe, ScaleLayout layout) {
  if (is_among(layout, info(recipe).scale_layouts)) return;
  throw SpecError(fmt::format("the scales of recipe={} are {}, and cannot be {}", show(recipe),
                              info(format_of(info(recipe).scale_dtype)).label, show(layout)));
}

void check_integers(const KernelSpec& spec) {
  require(spec.group == 0 || is_integer_group(spec.group),
          "recipe=int4 needs group=32, 64 or 128, or 0 for whole rows");
  require(is_plain(spec.integer_scales), "scale-dtype must be fp32, fp16 or bf16");
  require(spec.scales == ScaleLayout::row_major, "recipe=int4 needs scales=row-major");
  require(spec.columnwise == Columnwise::no && !spec.power_of_two && !spec.hides_nan,
          "recipe=int4 cannot go with columnwise, pow2 or hides-nan");
}

void check_codes(const KernelSpec& spec, Format codes) {
  require(spec.rowwise || spec.columnwise != Columnwise::no, "rowwise=no needs columnwise data");
  if (spec.recipe == Recipe::int4) check_integers(spec);
  check_layout(spec.recipe, spec.scales);
  if (has_codes(spec.recipe, codes)) return;
  throw SpecError("this recipe's codes (out of quantize, in of dequantize) are " +
                  codes_text(spec.recipe, &tilecast_dtype_info::name));
}

void check_pairs(const KernelSpec& spec) {
  if (!has_pairs(spec)) return;
  const bool along_rows = spec.rowwise || spec.columnwise == Columnwise::untransposed;
  require(!along_rows || spec.width % 2 == 0, "4-bit codes need an even width");
  require(!transposes(spec) || spec.row_align >= 2, "transposed e2m1 needs row-align=2 or more");
}

void check_prologue(const KernelSpec& spec) {
  const Prologue& prologue = spec.prologue;
  const bool activation = prologue.activation != Activation::none;
  const bool norm = prologue.norm != Norm::none;
  require(!prologue.gated || activation, "gated needs an activation");
  require(!prologue.backward || activation != norm,
          "backward needs an activation or a norm, but not both");
  require(!prologue.gated || (!prologue.residual && !norm),
          "a gated activation cannot follow a residual or a norm");
  require(!prologue.backward || (!prologue.residual && !prologue.beta),
          "backward cannot go with a residual or beta");
  require(!prologue.gated || !prologue.backward || spec.width % 2 == 0,
          "a gated backward activation needs an even width");
  require(!prologue.gated || !prologue.backward || spec.width <= max_indexed_width,
          "a gated backward activation needs a width under 2^32");
  require(!is_quantized(prologue.weights), "weights must be fp32, fp16 or bf16");
  require(!prologue.gathered || (!prologue.any() && spec.members == Members::one),
          "gathered cannot go with another fusion, or with members");
  require(!prologue.any() || spec.members == Members::one,
          "members cannot have a residual, a norm, an activation or a bias gradient");
}

void check_quantize(const KernelSpec& spec) {
  if (is_quantized(spec.output) || spec.recipe != Recipe::tensor ||
      spec.scale != ScaleSource::one) {
    check_codes(spec, spec.output);
  }
  require(spec.rowwise || spec.columnwise != Columnwise::no, "rowwise=no needs columnwise data");
  require(!spec.stochastic || spec.output == Format::e2m1, "stochastic rounding needs out=e2m1");
  require(!spec.rowwise || !columnwise_runs_alone(spec),
          "columnwise rows, and groups that do not divide 128, need rowwise=no");
  require(!prologue_runs_alone(spec), "this fusion and these blocks do not fit one kernel");
  require(!spec.hadamard || spec.group % 16 == 0 || 128 % spec.group == 0,
          "hadamard needs a group that is a multiple of 16 or divides 128");
  require(!spec.moe.independent ||
              (!is_current(spec.scale) && !spec.noop && spec.members == Members::one),
          "independent cannot go with current scaling, noop or members");
}

void check_combine(const KernelSpec& spec) {
  require(
      !is_quantized(spec.input) && !is_quantized(spec.output) && !is_quantized(spec.moe.weights),
      "combine needs in, out and routing-weights of fp32, fp16 or bf16");
  require(spec.moe.top_k >= 1 && spec.moe.top_k <= max_top_k, "top-k must be from 1 to 32");
}

}  // namespace

void check_ranges(const KernelSpec& spec) {
  const bool any_width = spec.members != Members::one || spec.operation == Operation::gemm ||
                         spec.operation == Operation::route || spec.operation == Operation::repack;
  const std::int64_t least_width = is_scalar(spec) || any_width ? 0 : 1;
  if (spec.width < least_width || spec.width > max_elements) {
    throw SpecError("width must be from 1 to " + std::to_string(max_elements));
  }
  require(spec.recipe != Recipe::group || spec.group >= 1, "group must be at least 1");
  for (const std::uint8_t align : {spec.align, spec.row_align}) {
    require(std::has_single_bit(align) && align <= 16,
            "align and row-align must be 1, 2, 4, 8 or 16");
  }
  require(spec.target.is_emulator() || spec.target.sm >= Target::oldest_sm,
          "the target must be sm_80 or newer");
}

void check_combination(const KernelSpec& spec) {
  const Operation operation = spec.operation;
  require(spec.members == Members::one || operation == Operation::quantize ||
              operation == Operation::dequantize || operation == Operation::amax ||
              operation == Operation::clear_amax ||
              ((operation == Operation::program || operation == Operation::convert_scales) &&
               spec.members == Members::grouped),
          "this operation cannot have members");
  if (operation == Operation::quantize || operation == Operation::amax) {
    require(!is_quantized(spec.input), "this operation needs in=fp32, fp16 or bf16");
    check_prologue(spec);
  }
  if (operation == Operation::dequantize || operation == Operation::sum_rows) {
    require(!is_quantized(spec.output), "this operation needs out=fp32, fp16 or bf16");
  }
  if (operation == Operation::quantize) check_quantize(spec);
  if (operation == Operation::combine) check_combine(spec);
  if (operation == Operation::dequantize) check_codes(spec, spec.input);
  if (operation == Operation::scale_from_amax) {
    require(is_fp8(spec.output), "scale-from-amax needs out=e4m3 or e5m2");
  }
  require(operation != Operation::update_scales || spec.width <= max_indexed_width,
          "update-scales needs a history shorter than 2^32");
  if (operation == Operation::convert_scales) {
    require(spec.recipe != Recipe::tensor, "convert-scales needs a block recipe");
    require(spec.recipe != Recipe::int4, "recipe=int4 has only one scale layout");
    require(spec.rowwise || spec.columnwise != Columnwise::no, "rowwise=no needs columnwise data");
    check_layout(spec.recipe, spec.scales);
    check_layout(spec.recipe, spec.from_scales);
  }
  check_pairs(spec);
}

}  // namespace tilecast::codegen
