// The operations that stand for others: built-in recipes and activations, argmax and totals.
#include <llvm/ADT/TypeSwitch.h>

#include <numeric>

#include "codegen/dialect/marks.h"
#include "codegen/programs/fusions.h"
#include "codegen/programs/recipes.h"
#include "codegen/user/kernel.h"

namespace tilecast::codegen {
namespace {

using mlir::Value;
using Values = llvm::SmallVector<Value, 2>;

Values inline_call(Program& p, tile::QuantizeOp op) {
  KernelSpec spec;
  spec.recipe = tile::recipe_named(op.getRecipe()).value();
  spec.input = Format::fp32;
  spec.output = tile::format_of(op.getCodes().getType().getElementType()).value();
  spec.group = p.tile.columns / tile::shape_of(op.getScales()).columns;
  spec.integer_scales = tile::format_of(op.getScales().getType().getElementType()).value();
  spec.amax = op.getAmax() != nullptr;
  if (spec.recipe == Recipe::tensor) spec.scale = ScaleSource::current;
  if (spec.amax) p.give(operands::amax, {&p, op.getAmax()});
  const bool groups = info(spec.recipe).scaling == TILECAST_SCALING_GROUP;
  p.give(operands::epsilon, p.constant(groups ? default_group_epsilon : 0));
  const Scaled scaled = quantize_tile(
      {&p, op.getInput()}, spec, op.getColumnwise() ? Direction::columnwise : Direction::rowwise);
  return {scaled.codes.value, convert(scaled.scale_inv, scale_format(spec)).value};
}

/// Also gives the program its alpha and limit.
Activation activation_of(Program& p, auto op) {
  p.give(operands::alpha, p.constant(op.getAlpha().convertToFloat()));
  p.give(operands::limit, p.constant(op.getLimit().convertToFloat()));
  return tile::activation_named(op.getActivation()).value();
}

Values inline_call(Program& p, tile::ActivateOp op) {
  const Activation activation = activation_of(p, op);
  const ActivationSite site{p};
  const Tile x{&p, op.getInput()};
  return {(op.getUp() ? site.gated(activation, x, {&p, op.getUp()}) : site.f(activation, x).value)
              .value};
}

Values inline_call(Program& p, tile::BackwardOp op) {
  const Activation activation = activation_of(p, op);
  const ActivationSite site{p};
  const Tile x{&p, op.getInput()};
  const Tile gradient{&p, op.getGradient()};
  if (!op.getUp()) return {site.gradient(activation, x, gradient).value};
  const auto [of_gate, of_up] = site.gated_gradients(activation, x, {&p, op.getUp()}, gradient);
  return {(op.getOfUp() ? of_up : of_gate).value};
}

/// Small whole numbers order as the floats that have their bits, so a minimum finds the first.
Values inline_argmax(Program& p, tile::ReduceOp op) {
  const Tile x{&p, op.getInput()};
  const Extents block{op.getBlock()[0], op.getBlock()[1]};
  const Tile column = from_bits(p.column_index());
  const Tile is_largest = x == reduce(tile::Combiner::max, x, block);
  const Tile candidates = select(x == x, select(is_largest, column, curves::infinity), column);
  return {to_bits(reduce(tile::Combiner::min, candidates, block)).value};
}

/// The view becomes that of the partial sums, which the launch adds up.
Values inline_call(Program& p, tile::TotalOp op) {
  Value view = op.getView();
  const mlir::Type result = op.getView().getType().getElement();
  const bool wide = op.getView().getType().getPer().columns == 1;
  const Tile x{&p, op.getValue()};
  const Extents per = wide ? Extents{tile::total_rows, 1} : Extents{1, 0};
  view.setType(p.view_type(Format::fp32, {.per = per}));
  p.mark(view, tile::total_name, mlir::TypeAttr::get(result));
  p.store(wide ? sum(x, per) : x, view);
  return {};
}

/// A free tile is twice as long as its blocks, and a partial sum's is not stated by the program.
void make_room_for_partial_sums(mlir::func::FuncOp kernel) {
  const auto is_wide = [](tile::TotalOp op) {
    return op.getView().getType().getPer().columns == 1;
  };
  if (!kernel->hasAttr(tile::free_name) || llvm::none_of(kernel.getOps<tile::TotalOp>(), is_wide)) {
    return;
  }
  const tile::DomainAttr domain = tile::domain_of(kernel);
  Extents longer = domain.getTile();
  longer.rows = std::lcm(longer.rows, tile::total_rows);
  if (longer.rows == tile::total_rows) longer.rows *= 2;
  retile(kernel, longer);
  kernel->setAttr(tile::domain_name,
                  tile::DomainAttr::get(kernel.getContext(), longer, domain.getWidth(), {1, 1},
                                        tile::Members::one, false, false));
}

}  // namespace

void inline_calls(mlir::func::FuncOp kernel) {
  make_room_for_partial_sums(kernel);
  Program p(kernel);
  for (mlir::Operation& op : llvm::make_early_inc_range(kernel.front())) {
    p.b.setInsertionPoint(&op);
    p.b.setLoc(op.getLoc());
    const auto results =
        llvm::TypeSwitch<mlir::Operation*, std::optional<Values>>(&op)
            .Case<tile::QuantizeOp, tile::ActivateOp, tile::BackwardOp, tile::TotalOp>(
                [&](auto it) { return inline_call(p, it); })
            .Case([&](tile::ReduceOp it) -> std::optional<Values> {
              if (it.getCombiner() != tile::Combiner::argmax) return std::nullopt;
              return inline_argmax(p, it);
            })
            .Default(std::nullopt);
    if (!results) continue;
    op.replaceAllUsesWith(*results);
    op.erase();
  }
  kernel.setType(p.b.getFunctionType(kernel.front().getArgumentTypes(), {}));
  p.finish();
}

}  // namespace tilecast::codegen
