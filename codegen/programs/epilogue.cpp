#include "codegen/programs/epilogue.h"

#include <numbers>

#include "codegen/gemm/geometry.h"
#include "codegen/programs/recipes.h"

namespace tilecast::codegen {
namespace {

Format format_of(Vector vector) { return static_cast<Format>(static_cast<int>(vector) - 1); }

/// The product with its scales and bias, for the columns' up rows or (with a prefix) gate rows.
Tile biased_product(Program& p, const Gemm& gemm, const std::string& half) {
  const auto per_channel = [&](const char* name, Format format) {
    // The pitch of a transposed view steps over the other half's entries.
    return p.load_f32(p.view(half + name, format, {.per = {0, 1}, .transposed = gemm.interleaved}));
  };
  Tile x = p.load(p.mark(p.view(half + "sums", Format::fp32, {}), tile::sums_name));
  // The scales are multiplied first: the accumulator times one of them alone could overflow.
  std::optional<Tile> scale;
  const auto include = [&](Tile factor) { scale = scale ? *scale * factor : factor; };
  if (gemm.scalars) include(p.scalar("input_scale"));
  if (gemm.token_scales != Vector::none) {
    const mlir::Value view = p.view("token_scales", format_of(gemm.token_scales), {.per = {1, 0}});
    include(convert(gemm.routed
                        ? p.gather(view, p.load(p.indices("route_map")), p.integer("source_rows"))
                        : p.load(view),
                    Format::fp32));
  }
  if (gemm.channel_scales) include(per_channel("channel_scales", Format::fp32));
  if (scale) x = x * *scale;
  return gemm.bias == Vector::none ? x : x + per_channel("bias", format_of(gemm.bias));
}

Tile swiglu(Tile up, Tile gate, bool scalars) {
  Program& p = *up.program;
  Tile slope = p.constant(-std::numbers::log2e_v<float>);
  if (scalars) {
    // Selects, unlike min and max, keep NaN.
    const Tile limit = p.scalar(Operand::limit);
    up = select(limit < up, limit, select(up < -limit, -limit, up)) + p.scalar(Operand::beta);
    gate = select(limit < gate, limit, gate) * p.scalar("gate_scale");
    slope = slope * p.scalar(Operand::alpha);
  }
  return up * (gate * rough_reciprocal(1.0F + rough_exp2(gate * slope)));
}

}  // namespace

void build_epilogue(const KernelSpec& spec, mlir::ModuleOp module) {
  mlir::MLIRContext* context = module.getContext();
  const Gemm& gemm = spec.gemm;
  const Geometry geometry(spec);
  const Extents align{1, std::min<std::int64_t>(gemm.width_unit, geometry.step.columns)};
  Program p(
      module, "epilogue",
      tile::DomainAttr::get(context, geometry.step, 0, align, tile::Members::one, false, false),
      tile::ScheduleAttr::get(context, tile::LayoutAttr::get(context, geometry.step_layout()),
                              nullptr, geometry.team_threads, 0, tile::Axis::columns, false,
                              false));
  p.mark_kernel(tile::epilogue_name);

  Tile y = biased_product(p, gemm, "");
  if (gemm.swiglu) y = swiglu(y, biased_product(p, gemm, "gate_"), gemm.scalars);
  if (gemm.scalars) y = y * p.scalar("result_scale");
  const Scaled result = quantize_tile(y, spec, Direction::rowwise);
  p.store(result.codes, geometry.staging_buffers != 0
                            ? p.mark(p.view("staging", spec.output, {}), tile::staged_name)
                            : p.view(Operand::output, spec.output, {.align = spec.align}));
  if (geometry.output_block != 0 || gemm.scale_inv) {
    p.store(result.scale_inv,
            p.view(Operand::scale_inv, scale_format(spec), scale_view(spec, Direction::rowwise)));
  }
}

}  // namespace tilecast::codegen
