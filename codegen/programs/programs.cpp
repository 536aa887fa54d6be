#include "codegen/programs/programs.h"

#include "codegen/programs/recipes.h"
#include "codegen/spec/schedules.h"

namespace tilecast::codegen {
namespace {

using mlir::Value;

mlir::Type type_of(Format format, mlir::Builder& b) {
  switch (format) {
    case Format::fp32:
      return b.getF32Type();
    case Format::fp16:
      return b.getF16Type();
    case Format::bf16:
      return b.getBF16Type();
    case Format::e4m3:
      return b.getType<mlir::Float8E4M3FNType>();
    case Format::e5m2:
      return b.getType<mlir::Float8E5M2Type>();
  }
  return {};
}

Value data_view(Program& p, Operand operand, Format format, const KernelSpec& spec) {
  return p.view(operand, type_of(format, p.b), {.align = spec.align});
}

Value scale_view(Program& p, const KernelSpec& spec) {
  ViewShape shape{.per = scale_block(spec)};
  mlir::Type element = p.b.getF32Type();
  switch (spec.scales) {
    case ScaleLayout::row_major:
      break;
    case ScaleLayout::column_major:
      shape.transposed = true;
      shape.pad = {4, 1};
      break;
    case ScaleLayout::packed_ue8m0:
      element = p.b.getF8E8M0Type();
      shape.packing = tile::Packing::words;
      shape.pad = {4, 4};
      break;
    case ScaleLayout::padded:
      shape.pad = {1, 4};
      break;
  }
  return p.view(Operand::scale_inv, element, shape);
}

Tile load_f32(Program& p, Value view) { return convert(p.load(view), p.b.getF32Type()); }

Tile scale_from_amax(Program& p, const KernelSpec& spec) {
  const Tile amax = p.load(p.cell(Operand::amax));
  return scale_for(amax, p.scalar(Operand::epsilon), largest_value(Format::fp32), spec);
}

void quantize_per_tensor(Program& p, Tile x, Value output, const KernelSpec& spec) {
  if (spec.scale == ScaleSource::one) {
    p.store(x, output);
    if (is_quantized(spec.output)) p.store(1.0F, p.cell(Operand::scale_inv));
    return;
  }
  const Tile scale =
      is_current(spec.scale) ? scale_from_amax(p, spec) : p.load(p.cell(Operand::scale));
  p.store(x * scale, output);
  p.store(1.0F / scale, p.cell(Operand::scale_inv));
  if (spec.scale == ScaleSource::current_kept) p.store(scale, p.cell(Operand::scale));
}

void quantize(Program& p, const KernelSpec& spec) {
  const Value input = data_view(p, Operand::input, spec.input, spec);
  const Value output = data_view(p, Operand::output, spec.output, spec);
  if (is_current(spec.scale)) p.settle(input);
  const Tile x = load_f32(p, input);
  Tile magnitudes = x;
  if (spec.recipe == Recipe::tensor) {
    quantize_per_tensor(p, x, output, spec);
  } else {
    magnitudes = absmax(x, scale_block(spec));
    const Scaled scaled = scale_blocks(x, magnitudes, spec);
    p.store(scaled.values, output);
    p.store(scaled.scale_inv, scale_view(p, spec));
  }
  if (spec.amax) p.raise(magnitudes, p.cell(Operand::amax));
}

void dequantize(Program& p, const KernelSpec& spec) {
  const Tile codes = load_f32(p, data_view(p, Operand::input, spec.input, spec));
  const Tile scale_inv = load_f32(p, scale_view(p, spec));
  const Tile x = codes * scale_inv;
  p.store(x, data_view(p, Operand::output, spec.output, spec));
}

void amax(Program& p, const KernelSpec& spec) {
  const Value input = data_view(p, Operand::input, spec.input, spec);
  p.settle(input);  // The kernel that clears the amax always runs first.
  const Tile x = load_f32(p, input);
  p.raise(x, p.cell(Operand::amax));
}

/// Shows in profilers, so it says what the kernel does.
std::string entry_name(const KernelSpec& spec) {
  const std::string line = to_text(spec);
  std::string name = "tilecast";
  for (const llvm::StringRef word : llvm::split(line, ' ')) {
    const auto [field, value] = word.split('=');
    if (value.empty()) name += "_" + field.str();
    if (field == "recipe" || field == "in" || field == "out") name += "_" + value.str();
  }
  std::ranges::replace(name, '-', '_');
  return name;
}

}  // namespace

void build_program(const KernelSpec& spec, mlir::ModuleOp module) {
  mlir::MLIRContext* context = module.getContext();
  const Tiling tiling = tiling_of(spec, spec.schedule).value();
  const Extents align{1, std::min(spec.align, spec.schedule.columns.vector)};
  // The amax pass has left the end of the input in L2.
  const bool reverse = is_current(spec.scale);
  Program p(module, entry_name(spec),
            tile::DomainAttr::get(context, tiling.tile, spec.width, align),
            tile::ScheduleAttr::get(context, tile::LayoutAttr::get(context, tiling.walk),
                                    spec.schedule.threads, tiling.strip, spec.wide, reverse));
  if (spec.noop) p.exit_if(p.cell(Operand::noop));
  switch (spec.operation) {
    case Operation::quantize:
      return quantize(p, spec);
    case Operation::dequantize:
      return dequantize(p, spec);
    case Operation::amax:
      return amax(p, spec);
    case Operation::clear_amax:
      return p.store(0.0F, p.cell(Operand::amax));
    case Operation::scale_from_amax: {
      const Tile scale = scale_from_amax(p, spec);
      return p.store(scale, p.cell(Operand::scale));
    }
  }
}

}  // namespace tilecast::codegen
