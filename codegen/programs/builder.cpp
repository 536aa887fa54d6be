#include "codegen/programs/builder.h"

#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/TypeUtilities.h>

#include <bit>

namespace tilecast::codegen {
namespace {

namespace arith = mlir::arith;
using mlir::Value;

constexpr std::array operand_names{"input", "output",  "scale_inv", "scale",  "amax",
                                   "noop",  "epsilon", "fp8_min",   "fp8_max"};

mlir::RankedTensorType tile_type(Extents shape, mlir::Type element) {
  return mlir::RankedTensorType::get({shape.rows, shape.columns}, element);
}

/// Brings `terms`, of which one at least is a tile, to one shape, and builds an operation on them.
template <class Build>
Tile elementwise(std::initializer_list<Term> terms, Build build) {
  Program* program = nullptr;
  Extents shape{1, 1};
  for (const Term& term : terms) {
    if (term.tile.program == nullptr) continue;
    program = term.tile.program;
    shape = {std::max(shape.rows, term.tile.shape().rows),
             std::max(shape.columns, term.tile.shape().columns)};
  }
  llvm::SmallVector<Value> operands;
  for (const Term& term : terms) operands.push_back(program->expand(term, shape));
  return {program, build(program->b, operands)};
}

template <class Op>
Tile apply(std::initializer_list<Term> terms) {
  return elementwise(terms, [](auto& b, llvm::ArrayRef<Value> in) -> Value {
    return Op::create(b, mlir::TypeRange(in.back().getType()), in);
  });
}

bool is_float(const Term& term) {
  return term.tile.value ? mlir::getElementTypeOrSelf(term.tile.value).isF32()
                         : term.number.has_value();
}

template <class FloatOp, class IntegerOp>
Tile arithmetic(Term x, Term y) {
  return is_float(x) ? apply<FloatOp>({x, y}) : apply<IntegerOp>({x, y});
}

Tile compare(Term x, Term y, arith::CmpFPredicate real, arith::CmpIPredicate integer) {
  return elementwise({x, y}, [&](auto& b, llvm::ArrayRef<Value> in) -> Value {
    if (is_float(x)) return arith::CmpFOp::create(b, real, in[0], in[1]);
    return arith::CmpIOp::create(b, integer, in[0], in[1]);
  });
}

Tile bitcast(Tile x, mlir::Type element) {
  return {x.program,
          arith::BitcastOp::create(x.program->b, tile_type(x.shape(), element), x.value)};
}

}  // namespace

Program::Program(mlir::ModuleOp module, llvm::StringRef name, tile::DomainAttr domain,
                 tile::ScheduleAttr schedule)
    : tile(domain.getTile()), b(module.getLoc(), module.getBodyRegion()) {
  kernel_ = mlir::func::FuncOp::create(b, name, b.getFunctionType({}, {}));
  kernel_->setAttr(tile::domain_name, domain);
  kernel_->setAttr(tile::schedule_name, schedule);
  b.setInsertionPointToStart(kernel_.addEntryBlock());
  b.setInsertionPoint(mlir::func::ReturnOp::create(b));
}

Value Program::add_argument(Operand operand, mlir::Type type) {
  const unsigned number = kernel_.getNumArguments();
  const auto index = static_cast<std::uint8_t>(operand);
  (void)kernel_.insertArgument(
      number, type,
      b.getDictionaryAttr(b.getNamedAttr(tile::operand_name, b.getI64IntegerAttr(index))),
      mlir::NameLoc::get(b.getStringAttr(operand_names.at(index))));
  return kernel_.getArgument(number);
}

Value Program::view(Operand operand, mlir::Type element, const ViewShape& shape) {
  return add_argument(operand,
                      tile::ViewType::get(b.getContext(), element, shape.per, shape.transposed,
                                          shape.packing, shape.pad, shape.align));
}

Tile Program::scalar(Operand operand) {
  return {this, tile::BroadcastOp::create(b, tile_type({1, 1}, b.getF32Type()),
                                          add_argument(operand, b.getF32Type()))};
}

void Program::settle(Value view) {
  kernel_.setArgAttr(llvm::cast<mlir::BlockArgument>(view).getArgNumber(), tile::settled_name,
                     b.getUnitAttr());
}

Tile Program::load(Value view) {
  auto type = llvm::cast<tile::ViewType>(view.getType());
  return {this,
          tile::LoadOp::create(b, tile_type(covered_shape(type, tile), type.getElement()), view)};
}

void Program::store(Term value, Value view) {
  auto type = llvm::cast<tile::ViewType>(view.getType());
  const Tile whole{this, expand(value, covered_shape(type, tile))};
  tile::StoreOp::create(b, convert(whole, type.getElement()).value, view);
}

void Program::raise(Tile value, Value view) { tile::RaiseOp::create(b, value.value, view); }

void Program::exit_if(Value view) { tile::ExitIfOp::create(b, view); }

Value Program::expand(const Term& term, Extents shape) {
  Value value = term.tile.value;
  if (value && term.tile.shape() == shape) return value;
  if (!value && term.number) value = arith::ConstantOp::create(b, b.getF32FloatAttr(*term.number));
  if (!value) {
    value = arith::ConstantOp::create(b, b.getI32IntegerAttr(std::bit_cast<int>(term.bits)));
  }
  return tile::BroadcastOp::create(b, tile_type(shape, mlir::getElementTypeOrSelf(value)), value);
}

Tile convert(Tile x, mlir::Type element) {
  if (mlir::getElementTypeOrSelf(x.value) == element) return x;
  return {x.program, tile::ConvertOp::create(x.program->b, tile_type(x.shape(), element), x.value)};
}

Tile absmax(Tile x, Extents block) {
  Extents shape = x.shape();
  for (const int axis : {tile::row_axis, tile::column_axis}) {
    if (block[axis] == 0) block[axis] = shape[axis];
    shape[axis] /= block[axis];
  }
  auto& b = x.program->b;
  return {x.program,
          tile::ReduceOp::create(b, tile_type(shape, b.getF32Type()), tile::Combiner::absmax,
                                 x.value, llvm::ArrayRef{block.rows, block.columns})};
}

Tile to_bits(Tile x) { return bitcast(x, x.program->b.getI32Type()); }
Tile from_bits(Tile x) { return bitcast(x, x.program->b.getF32Type()); }

Tile operator+(Term x, Term y) { return arithmetic<arith::AddFOp, arith::AddIOp>(x, y); }
Tile operator-(Term x, Term y) { return arithmetic<arith::SubFOp, arith::SubIOp>(x, y); }
Tile operator*(Term x, Term y) { return arithmetic<arith::MulFOp, arith::MulIOp>(x, y); }
Tile operator/(Term x, Term y) { return arithmetic<arith::DivFOp, arith::DivUIOp>(x, y); }
Tile max(Term x, Term y) { return arithmetic<arith::MaxNumFOp, arith::MaxUIOp>(x, y); }
Tile min(Term x, Term y) { return arithmetic<arith::MinNumFOp, arith::MinUIOp>(x, y); }

Tile operator<(Term x, Term y) {
  return compare(x, y, arith::CmpFPredicate::OLT, arith::CmpIPredicate::ult);
}
Tile operator==(Term x, Term y) {
  return compare(x, y, arith::CmpFPredicate::OEQ, arith::CmpIPredicate::eq);
}

Tile operator-(Tile x) { return apply<arith::NegFOp>({x}); }
Tile fma(Term x, Term y, Term z) { return apply<mlir::math::FmaOp>({x, y, z}); }
Tile operator&(Term x, Term y) { return apply<arith::AndIOp>({x, y}); }
Tile operator|(Term x, Term y) { return apply<arith::OrIOp>({x, y}); }
Tile select(Tile condition, Term x, Term y) { return apply<arith::SelectOp>({condition, x, y}); }

}  // namespace tilecast::codegen
