#include "codegen/programs/programs.h"

#include <limits>

#include "codegen/codegen.h"
#include "codegen/dialect/marks.h"
#include "codegen/dialect/signature.h"
#include "codegen/programs/fusions.h"
#include "codegen/programs/recipes.h"
#include "codegen/schedule/presets.h"

namespace tilecast::codegen {
namespace {

using mlir::Value;

Value data_view(Program& p, Operand operand, Format format, const KernelSpec& spec,
                bool transposed = false) {
  // However the other operands lie, E2M1 comes in whole bytes.
  const std::int64_t least = is_paired(format) ? 2 : 1;
  const std::int64_t align = transposed ? spec.row_align : spec.align;
  return p.view(operand, format, {.transposed = transposed, .align = std::max(align, least)});
}

Value columnwise_data(Program& p, Format format, const KernelSpec& spec) {
  return data_view(p, operands::columnwise_data, format, spec, transposes(spec));
}

Value scales(Program& p, const KernelSpec& spec, Direction direction) {
  return p.view(
      direction == Direction::rowwise ? operands::scale_inv : operands::columnwise_scale_inv,
      scale_format(spec), scale_view(spec, direction));
}

Value zero_points(Program& p, const KernelSpec& spec) {
  return p.view(operands::zero_point, Format::uint8, scale_view(spec, Direction::rowwise));
}

Tile columnwise_input(Tile x, const KernelSpec& spec) {
  if (!spec.hadamard) return x;
  if (spec.sign_matrix)
    x.program->mark(x.program->integer(operands::signs), tile::sign_matrix_name);
  return round_to(hadamard(x), spec.input);
}

void quantize(Program& p, const KernelSpec& spec) {
  const Tile x = fused_input(p, spec);
  const bool scaled = is_quantized(spec.output);
  Scaled rowwise{.codes = {}, .scale_inv = {}, .magnitudes = x};
  if (spec.rowwise) {
    rowwise = quantize_tile(x, spec, Direction::rowwise);
    p.store(rowwise.codes, data_view(p, operands::output, spec.output, spec));
    if (scaled) p.store(rowwise.scale_inv, scales(p, spec, Direction::rowwise));
    if (spec.output == Format::uint4) p.store(rowwise.zero_point, zero_points(p, spec));
  }
  Scaled columnwise = rowwise;
  if (spec.columnwise != Columnwise::no) {
    const bool same_blocks = spec.recipe == Recipe::tensor || spec.recipe == Recipe::block_128x128;
    if (!spec.rowwise || spec.hadamard || !same_blocks) {
      columnwise = quantize_tile(columnwise_input(x, spec), spec, Direction::columnwise);
    }
    p.store(columnwise.codes, columnwise_data(p, spec.output, spec));
    if (scaled) p.store(columnwise.scale_inv, scales(p, spec, Direction::columnwise));
  } else if (spec.hadamard) {
    columnwise.magnitudes = columnwise_input(x, spec);
  }
  if (spec.scale == ScaleSource::current_kept)
    p.store(scale_from_amax(p, spec), p.cell(operands::scale));
  if (spec.recipe == Recipe::nvfp4) return;
  if (spec.amax) p.raise(rowwise.magnitudes, operands::amax);
  if (spec.columnwise_amax) p.raise(columnwise.magnitudes, operands::columnwise_amax);
}

void dequantize(Program& p, const KernelSpec& spec) {
  const Tile codes = p.load_f32(spec.rowwise ? data_view(p, operands::input, spec.input, spec)
                                             : columnwise_data(p, spec.input, spec));
  const Tile scale_inv =
      p.load_f32(scales(p, spec, spec.rowwise ? Direction::rowwise : Direction::columnwise));
  const Tile steps = spec.input == Format::uint4 ? codes - p.load_f32(zero_points(p, spec)) : codes;
  const Tile x = dequantize_tile(steps, scale_inv, spec);
  p.store(x, data_view(p, operands::output, spec.output, spec));
}

void amax(Program& p, const KernelSpec& spec) {
  const Tile x = fused_input(p, spec);
  const Tile columnwise = columnwise_input(x, spec);
  if (spec.amax) p.raise(x, operands::amax);
  if (spec.columnwise_amax) p.raise(columnwise, operands::columnwise_amax);
}

void clear_amax(Program& p, const KernelSpec& spec) {
  if (spec.amax) p.store(0.0F, p.cell(operands::amax));
  if (spec.columnwise_amax) p.store(0.0F, p.cell(operands::columnwise_amax));
}

void store_scale(Program& p, const KernelSpec& spec) {
  const Tile scale = scale_from_amax(p, spec);
  p.store(scale, p.cell(operands::scale));
}

void transpose(Program& p, const KernelSpec& spec) {
  const Tile x = p.load(data_view(p, operands::input, spec.input, spec));
  p.store(x, data_view(p, operands::output, spec.input, spec, true));
}

void convert_scales(Program& p, const KernelSpec& spec) {
  const Direction direction = spec.rowwise ? Direction::rowwise : Direction::columnwise;
  KernelSpec source = spec;
  source.scales = spec.from_scales;
  source.columnwise = spec.from_columnwise;
  const Tile x =
      p.load(p.view(operands::input, scale_format(source), scale_view(source, direction)));
  const bool narrows = scale_format(source) == Format::fp32 && scale_format(spec) == Format::e8m0;
  p.store(narrows ? exact_in_e8m0(x) : x,
          p.view(operands::output, scale_format(spec), scale_view(spec, direction)));
}

void sum_rows(Program& p, const KernelSpec& spec) {
  const Tile parts = p.load(data_view(p, operands::bias_partials, Format::fp32, spec));
  p.store(sum(parts, {0, 1}),
          p.view(operands::output, spec.output, {.per = {0, 1}, .align = spec.align}));
}

/// A row of the domain is one tensor's history, newest first.
void update_scales(Program& p, const KernelSpec& spec) {
  const auto length = static_cast<std::uint32_t>(spec.width);
  const Tile age = p.column_index();
  const Tile history = p.load(p.view(operands::input, Format::fp32, {.transposed = true}));
  const Tile old_scale = p.cell_value(operands::scale);
  Tile newest = p.load(p.view(operands::input, Format::fp32, {.per = {1, 0}, .transposed = true}));
  // It may be the history's first row, so it comes before the barrier of the shifted load.
  const Tile reduced = spec.amax ? p.cell_value(operands::amax) : Tile();
  const Tile older = p.load(
      p.view(operands::input, Format::fp32, {.transposed = true, .wrap = spec.width, .shift = 1}));
  if (spec.amax) newest = select(reduced == 0.0F, newest, reduced);
  const Tile first = age == std::uint32_t{0};
  const Tile amax =
      spec.most_recent ? newest : absmax(max(select(first, newest, history), 0.0F), {1, 0});
  const Tile usable = (0.0F < amax) & (amax < std::numeric_limits<float>::infinity());
  Tile scale = select(
      usable, min(p.scalar(operands::factor) / amax, std::numeric_limits<float>::max()), old_scale);
  Tile rotated = select(first, 0.0F, select(age == length - 1, newest, older));
  if (spec.amax) {
    scale = select(newest == 0.0F, old_scale, scale);
    rotated = select(newest == 0.0F, history, rotated);
  }
  p.store(rotated, p.view(operands::output, Format::fp32, {.transposed = true}));
  p.store(scale, p.cell(operands::new_scale));
}

void reserve_random(Program& p, const KernelSpec& /*spec*/) {
  const Value generator = p.cell(operands::input);
  const Value state = p.cell(operands::output);
  tile::ReserveOp::create(p.b, generator, p.integer(operands::count), state);
}

/// A row of the domain is a token.
void combine(Program& p, const KernelSpec& spec) {
  const Value map = p.view(operands::offsets, Format::int32, {.per = {1, 0}});
  const Value weights = p.view(operands::scale, spec.moe.weights, {.per = {1, 0}});
  const Value input = data_view(p, operands::input, spec.input, spec);
  const Value count = p.integer(operands::count);
  const auto for_each_slot = [&](auto load) {
    return llvm::map_to_vector(llvm::seq<int>(spec.moe.top_k), load);
  };
  // Each kind of load is issued for all the slots before any of them is used.
  const auto rows = for_each_slot([&](int slot) { return p.load_column(map, slot); });
  const auto factors = for_each_slot([&](int slot) { return p.load_column(weights, slot); });
  const auto terms = for_each_slot([&](int slot) { return p.gather(input, rows[slot], count); });
  Tile total = p.constant(0);
  for (const auto [row, factor, term] : llvm::zip(rows, factors, terms)) {
    // The weight of a skipped slot may be NaN.
    const Tile weight = select(row < p.splat(count), convert(factor, Format::fp32), 0.0F);
    total = fma(weight, convert(term, Format::fp32), total);
  }
  p.store(total, data_view(p, operands::output, spec.output, spec));
}

using Builder = void (*)(Program&, const KernelSpec&);

// clang-format off
Builder program_for(Operation operation) {
  switch (operation) {
    case Operation::quantize: return quantize;
    case Operation::dequantize: return dequantize;
    case Operation::amax: return amax;
    case Operation::clear_amax: return clear_amax;
    case Operation::scale_from_amax: return store_scale;
    case Operation::transpose: return transpose;
    case Operation::convert_scales: return convert_scales;
    case Operation::sum_rows: return sum_rows;
    case Operation::update_scales: return update_scales;
    case Operation::reserve_random: return reserve_random;
    case Operation::combine: return combine;
    case Operation::program: case Operation::gemm: case Operation::route: case Operation::repack: break;
  }
  throw SpecError("the operation has no built-in program");
}
// clang-format on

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

void mark_members(mlir::func::FuncOp kernel, const KernelSpec& spec) {
  const bool has_data = spec.operation != Operation::convert_scales;
  for (const mlir::BlockArgument argument : kernel.getArguments()) {
    const std::size_t operand = tile::operand_of(argument);
    if (has_data && (operand == operands::input || operand == operands::output ||
                     operand == operands::columnwise_data))
      continue;
    kernel.setArgAttr(argument.getArgNumber(),
                      operand < member_operands ? tile::back_to_back_name : tile::shared_name,
                      mlir::UnitAttr::get(kernel.getContext()));
  }
}

/// Throws unless the needs that `spec` states are those of its kernel.
void check_needs(const KernelSpec& spec, mlir::func::FuncOp kernel) {
  Needs stated = needs_of(spec);
  const Needs found = tile::read_needs(kernel);
  for (const int axis : {tile::row_axis, tile::column_axis}) {
    std::erase_if(stated.blocks[axis], [&](auto block) { return block >= found.tile[axis]; });
    if (stated.reduced[axis] == 0) stated.reduced[axis] = found.tile[axis];
  }
  // A few numbers, such as scales, may be transposed with no walk of their own.
  if (stated.blocks != found.blocks || stated.reduced != found.reduced ||
      stated.hadamard != found.hadamard || stated.pairs != found.pairs ||
      (stated.transposes && !found.transposes)) {
    throw GenerationError("'" + to_text(spec) +
                          "' was scheduled for needs that its program has not");
  }
}

}  // namespace

std::pair<tile::DomainAttr, tile::ScheduleAttr> attributes_of(const KernelSpec& spec,
                                                              mlir::MLIRContext* context) {
  const Tiling tiling = tiling_of(needs_of(spec), spec.schedule).value();
  const auto cross = tiling.cross ? tile::LayoutAttr::get(context, *tiling.cross) : nullptr;
  // An amax pass, of this call or of one before it, has left the end of the input in L2.
  const bool reverse = spec.scale != ScaleSource::one && !spec.moe.independent;
  return {tile::DomainAttr::get(context, tiling.tile, spec.width, tiling.align,
                                static_cast<tile::Members>(spec.members), spec.first_dims,
                                spec.offsets),
          tile::ScheduleAttr::get(context, tile::LayoutAttr::get(context, tiling.walk), cross,
                                  spec.schedule.threads, tiling.strip,
                                  static_cast<tile::Axis>(tiling.sweep), spec.wide, reverse)};
}

void build_program(const KernelSpec& spec, mlir::ModuleOp module) {
  const auto [domain, schedule] = attributes_of(spec, module.getContext());
  Program p(module, entry_name(spec), domain, schedule);
  if (is_scalar(spec) || spec.operation == Operation::update_scales) p.cell_block = {1, 0};
  if (spec.moe.independent) p.mark_kernel(tile::independent_name);
  if (spec.noop) p.exit_if(operands::noop);
  program_for(spec.operation)(p, spec);
  p.finish();
  auto kernel = llvm::cast<mlir::func::FuncOp>(module.getBody()->back());
  if (spec.members != Members::one) mark_members(kernel, spec);
  check_needs(spec, kernel);
}

}  // namespace tilecast::codegen
