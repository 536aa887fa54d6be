#include "codegen/programs/gemm_slots.h"

#include <cmath>

#include "codegen/programs/fusions.h"
#include "codegen/programs/recipes.h"
#include "codegen/skeletons/gemm/architecture.h"
#include "codegen/skeletons/gemm/arguments.h"
#include "codegen/skeletons/gemm/epilogue_call.h"
#include "codegen/user/slots.h"

namespace tilecast::codegen {
namespace {

mlir::Value with_role(Program& p, mlir::Value argument, EpilogueRole role) {
  return p.mark(argument, tile::role_name, p.b.getI64IntegerAttr(static_cast<int>(role)));
}

Tile expert_number(Program& p, Operand operand, float absent) {
  const mlir::Value number = with_role(p, p.real(operand), EpilogueRole::expert_number);
  return p.splat(p.mark(number, tile::absent_name, p.b.getF32FloatAttr(absent)));
}

/// The accumulator with its scales and bias, for the columns' up rows or their gate rows.
Tile biased_accumulator(Program& p, const Gemm& gemm, EpilogueRole half) {
  const std::string prefix = half == EpilogueRole::gate_channels ? "gate_" : "";
  const auto per_channel = [&](Operand operand, Format format) {
    // The pitch of a transposed view steps over the other half's entries.
    const mlir::Value view = p.view({operand.number, (prefix + operand.name).c_str()}, format,
                                    {.per = {0, 1}, .transposed = gemm.interleaved});
    return p.load_f32(with_role(p, view, half));
  };
  Tile x = p.load(p.mark(p.view(prefix + "accumulator", Format::fp32, {}), tile::sums_name));
  // The scales are multiplied first: the accumulator times one of them alone could overflow.
  std::optional<Tile> scale;
  const auto include = [&](Tile factor) { scale = scale ? *scale * factor : factor; };
  if (gemm.scalars) {
    include(expert_number(p, operands::activation_scale, 1) *
            (p.scalar(operands::input_factor) * std::ldexp(1.0F, weight_shift(gemm))));
    include(expert_number(p, operands::weight_scale, 1));
  }
  if (gemm.token_scales != Vector::none) {
    const mlir::Value view =
        p.view(operands::token_scales, format_of(gemm.token_scales), {.per = {1, 0}});
    const auto routed = [&] {
      const ViewShape adjacent{.per = {1, 0}, .transposed = true};
      return p.gather(view, p.load(p.view(operands::route_map, Format::int32, adjacent)),
                      p.integer("source_rows"));
    };
    include(convert(gemm.routed ? routed() : p.load(view), Format::fp32));
  }
  if (gemm.channel_scales) include(per_channel(operands::channel_scales, Format::fp32));
  if (scale) x = x * *scale;
  // A select, since the padding's codes and scales may be NaN.
  if (gemm.padded_n) x = select(p.column_index() < p.splat(p.integer("valid_width")), x, 0.0F);
  return gemm.bias == Vector::none ? x : x + per_channel(operands::bias, format_of(gemm.bias));
}

Tile activated(Program& p, const Gemm& gemm) {
  ActivationSite site{.p = p, .rough = true};
  Tile up = biased_accumulator(p, gemm, EpilogueRole::up_channels);
  if (!gemm.gated) return site.f(gemm.activation, up).value;
  Tile gate = biased_accumulator(p, gemm, EpilogueRole::gate_channels);
  Activation activation = gemm.activation;
  if (gemm.is_swiglu() && gemm.scalars) {
    // TensorRT-LLM's numbers for each expert. Selects, unlike min and max, keep NaN.
    const Tile limit = expert_number(p, operands::swiglu_limit, curves::infinity);
    up = select(limit < up, limit, select(up < -limit, -limit, up)) +
         expert_number(p, operands::swiglu_beta, 0);
    gate = select(limit < gate, limit, gate) * expert_number(p, operands::gate_scale, 1);
    site.own_alpha = expert_number(p, operands::swiglu_alpha, 1);
    activation = Activation::qgelu;
  }
  const Tile gated = site.f(activation, gate).value;
  return site.h(activation, up).value * gated;
}

Tile users_result(Program& p, const KernelSpec& spec) {
  llvm::SmallVector<Tile, 2> accumulators;
  if (spec.gemm.gated) {
    accumulators.push_back(biased_accumulator(p, spec.gemm, EpilogueRole::gate_channels));
  }
  accumulators.push_back(biased_accumulator(p, spec.gemm, EpilogueRole::up_channels));
  return inline_epilogue(p, spec, accumulators);
}

/// It has no schedule, as the main loop decides which thread has which element.
Program loop_program(mlir::ModuleOp module, llvm::StringRef name, std::int64_t columns) {
  const Extents whole{part_rows, columns};
  return {
      module, name,
      tile::DomainAttr::get(module.getContext(), whole, 0, whole, tile::Members::one, false, false),
      nullptr};
}

}  // namespace

void build_decode(const KernelSpec& spec, mlir::ModuleOp module) {
  const Gemm& gemm = spec.gemm;
  const ViewShape per_block{.per = {1, gemm.weight_block()}};
  Program p = loop_program(module, "decode", gemm.weight_block());
  // Repacking makes signed integers unsigned, with a zero point of 8.
  const bool integers = gemm.expanded == Recipe::int4;
  Tile codes = p.load_f32(p.view("codes", integers ? Format::uint4 : gemm.weights, {.align = 2}));
  if (integers) codes = codes - p.load_f32(p.view("zero_points", Format::uint8, per_block));
  // Repacked weights have a factor for each row, which takes that shift.
  if (weight_shift(gemm) != 0 && !gemm.repacked)
    codes = codes * std::ldexp(1.0F, -weight_shift(gemm));
  const Tile scales = p.load_f32(p.view("scales", gemm.weight_scales(), per_block));
  p.store(codes * scales, p.view("weights", spec.input, {}));
}

void build_promote(const KernelSpec& spec, mlir::ModuleOp module) {
  Program p = loop_program(module, "promote", 8);
  const auto load = [&](const char* name, Extents per) {
    return p.load(p.view(name, Format::fp32, {.per = per}));
  };
  const Tile accumulator = load("accumulator", {1, 1});
  Tile partial = load("partial", {1, 1});
  std::optional<Tile> scale;
  if (spec.gemm.repacked ? promotes_weight_scales(spec) : spec.gemm.block_scaled) {
    scale = load("row_scale", {1, 0});
  }
  if (spec.gemm.block_scaled) {
    const Tile column_scale = load("column_scale", {0, 1});
    // Where each element has its own product of scales, this order needs no register for it, and
    // starts before the columns' scales have arrived.
    if (scale && spec.gemm.channel_blocks) partial = partial * *scale;
    scale = scale && !spec.gemm.channel_blocks ? *scale * column_scale : column_scale;
  }
  p.store(scale ? fma(partial, *scale, accumulator) : accumulator + partial,
          p.view("accumulator", Format::fp32, {}));
}

void build_feed(const KernelSpec& spec, mlir::ModuleOp module) {
  mlir::MLIRContext* context = module.getContext();
  const Extents rows{4, fp8_block};
  tile::Layout walk;
  Extents stride{1, 1};
  tile::append_digits(walk.reg, tile::column_axis, stride.columns, 16);
  tile::append_digits(walk.lane, tile::column_axis, stride.columns, 8);
  tile::append_digits(walk.lane, tile::row_axis, stride.rows, rows.rows);
  Program p(module, "feed",
            tile::DomainAttr::get(context, rows, 0, rows, tile::Members::one, false, false),
            tile::ScheduleAttr::get(context, tile::LayoutAttr::get(context, walk), nullptr,
                                    tile::warp_size, 0, tile::Axis::columns, false, false));
  p.mark_kernel(tile::epilogue_name);
  KernelSpec groups;
  groups.recipe = Recipe::group;
  groups.group = fp8_block;
  groups.output = spec.input;
  groups.power_of_two = spec.gemm.quantizes_to_powers;
  const Tile x = p.load(p.mark(p.view("values", Format::fp32, {}), tile::sums_name));
  const Scaled result = quantize_tile(x, groups, Direction::rowwise);
  p.store(result.codes, p.mark(p.view("codes", spec.input, {}), tile::words_name));
  p.store(result.scale_inv,
          p.mark(p.view("scale", Format::fp32, {.per = {1, fp8_block}}), tile::words_name));
  p.finish();
}

void build_epilogue(const KernelSpec& spec, mlir::ModuleOp module) {
  mlir::MLIRContext* context = module.getContext();
  const Gemm& gemm = spec.gemm;
  const Geometry geometry = geometry_of(spec);
  const Extents align{1, std::min<std::int64_t>(gemm.width_unit, geometry.step.columns)};
  Program p(
      module, "epilogue",
      tile::DomainAttr::get(context, geometry.step, 0, align, tile::Members::one, false, false),
      tile::ScheduleAttr::get(context, tile::LayoutAttr::get(context, geometry.step_layout()),
                              nullptr, geometry.team_threads, 0, tile::Axis::columns, false,
                              false));
  p.mark_kernel(tile::epilogue_name);

  const auto output = [&] { return p.view(operands::output, spec.output, {.align = spec.align}); };
  KernelSpec rest = spec;
  if (geometry.scales_tokens) rest.gemm.token_scales = Vector::none;
  Tile y = has_epilogue(spec) ? users_result(p, rest) : activated(p, rest.gemm);
  if (gemm.scalars) y = y * expert_number(p, operands::result_scale, 1);
  if (gemm.accumulate) y = p.load_f32(output()) + y;
  const Scaled result = quantize_tile(y, spec, Direction::rowwise);
  p.store(result.codes, geometry.staging_buffers != 0
                            ? p.mark(p.view("staging", spec.output, {}), tile::staged_name)
                            : output());
  if (geometry.output_block != 0 || gemm.scale_inv) {
    const mlir::Value scales =
        p.view(operands::scale_inv, scale_format(spec), scale_view(spec, Direction::rowwise));
    p.store(result.scale_inv, with_role(p, scales, EpilogueRole::output_scales));
  }
  p.finish();
}

}  // namespace tilecast::codegen
