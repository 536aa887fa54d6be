#include "codegen/programs/builder.h"

#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/TypeUtilities.h>

#include <bit>

#include "codegen/dialect/signature.h"

namespace tilecast::codegen {
namespace {

namespace arith = mlir::arith;
using mlir::Value;

mlir::RankedTensorType tile_type(Extents shape, mlir::Type element) {
  return mlir::RankedTensorType::get({shape.rows, shape.columns}, element);
}

mlir::RankedTensorType loaded_type(Value view, Extents tile) {
  auto type = llvm::cast<tile::ViewType>(view.getType());
  return tile_type(covered_shape(type, tile), type.getElement());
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

Tile convert_to(Tile x, mlir::Type element) {
  if (mlir::getElementTypeOrSelf(x.value) == element) return x;
  return {x.program, tile::ConvertOp::create(x.program->b, tile_type(x.shape(), element), x.value)};
}

}  // namespace

Program::Program(mlir::ModuleOp module, llvm::StringRef name, tile::DomainAttr domain,
                 tile::ScheduleAttr schedule)
    : tile(domain.getTile()), b(module.getLoc(), module.getBodyRegion()) {
  kernel_ = mlir::func::FuncOp::create(b, name, b.getFunctionType({}, {}));
  kernel_->setAttr(tile::domain_name, domain);
  if (schedule) kernel_->setAttr(tile::schedule_name, schedule);
  b.setInsertionPointToStart(kernel_.addEntryBlock());
  b.setInsertionPoint(mlir::func::ReturnOp::create(b));
}

mlir::Type Program::type_of(Format format) {
  mlir::Type& type = types_[format];
  return type ? type : type = tile::type_of(format, b.getContext());
}

void Program::finish() {
  for (mlir::Operation& op : llvm::make_early_inc_range(llvm::reverse(kernel_.front()))) {
    if (mlir::isOpTriviallyDead(&op)) op.erase();
  }
}

Value Program::argument(const std::string& name, mlir::Type type) {
  auto& by_type = arguments_[name];
  Value& known = by_type[type];
  if (known) return known;
  const unsigned number = kernel_.getNumArguments();
  const std::string suffix = by_type.size() > 1 ? std::to_string(by_type.size()) : "";
  // Until it is given an operand, it has none.
  const mlir::NamedAttribute none(tile::operand_name, b.getI64IntegerAttr(max_operands));
  (void)kernel_.insertArgument(number, type, b.getDictionaryAttr(none),
                               mlir::NameLoc::get(b.getStringAttr(name + suffix)));
  return known = kernel_.getArgument(number);
}

Value Program::argument(Operand operand, mlir::Type type) {
  return mark(argument(operand.name, type), tile::operand_name,
              b.getI64IntegerAttr(operand.number));
}

mlir::Type Program::view_type(Format format, const ViewShape& shape) {
  return tile::ViewType::get(b.getContext(), type_of(format), shape.per, shape.transposed,
                             static_cast<tile::Packing>(shape.packing), shape.pad, shape.align,
                             shape.wrap, shape.shift);
}

Value Program::view(Operand operand, Format format, const ViewShape& shape) {
  return argument(operand, view_type(format, shape));
}

Value Program::view(const std::string& name, Format format, const ViewShape& shape) {
  return argument(name, view_type(format, shape));
}

Tile Program::splat(Value number) {
  return {this, tile::BroadcastOp::create(b, tile_type({1, 1}, number.getType()), number)};
}

Value Program::mark(Value argument, llvm::StringRef name, mlir::Attribute value) {
  kernel_.setArgAttr(llvm::cast<mlir::BlockArgument>(argument).getArgNumber(), name,
                     value ? value : b.getUnitAttr());
  return argument;
}

Tile Program::load(Value view) {
  return {this, tile::LoadOp::create(b, loaded_type(view, tile), view)};
}

Tile Program::load_column(Value view, std::int64_t column) {
  return {this, tile::LoadColumnOp::create(b, loaded_type(view, tile), view, column)};
}

Tile Program::gather(Value view, Tile rows, Value count) {
  return {this, tile::GatherOp::create(b, loaded_type(view, tile), view, rows.value, count)};
}

Tile Program::load_f32(Value view) { return convert(load(view), Format::fp32); }

Tile Program::cell_value(Operand operand) {
  if (!cell_values_.contains(operand)) cell_values_[operand] = load(cell(operand));
  return cell_values_.at(operand);
}

void Program::store(Term value, Value view) {
  auto type = llvm::cast<tile::ViewType>(view.getType());
  const Tile whole{this, expand(value, covered_shape(type, tile))};
  tile::StoreOp::create(b, convert_to(whole, type.getElement()).value, view);
}

void Program::raise(Tile value, Operand operand) {
  tile::RaiseOp::create(b, value.value, cell(operand));
}

void Program::exit_if(Operand operand) {
  tile::ExitIfOp::create(b, view(operand, Format::fp32, {.per = {0, 0}}));
}

Tile Program::column_index() {
  return {this, tile::IndexOp::create(b, tile_type(tile, b.getI32Type()), tile::Axis::columns)};
}

Tile Program::random(Direction direction, bool seeded) {
  const Value state =
      seeded ? view(operands::random_state, Format::fp32, {.per = {0, 0}}) : Value();
  const tile::Axis axis = direction == Direction::rowwise ? tile::Axis::columns : tile::Axis::rows;
  return {this, tile::RandomOp::create(b, tile_type(tile, b.getF32Type()), axis, state)};
}

Value Program::expand(const Term& term, Extents shape) {
  Value value = term.tile.value;
  if (value && term.tile.shape() == shape) return value;
  if (!value && term.number) value = arith::ConstantOp::create(b, b.getF32FloatAttr(*term.number));
  if (!value) {
    value = arith::ConstantOp::create(b, b.getI32IntegerAttr(std::bit_cast<int>(term.bits)));
  }
  return tile::BroadcastOp::create(b, tile_type(shape, mlir::getElementTypeOrSelf(value)), value);
}

Tile convert(Tile x, Format format) { return convert_to(x, x.program->type_of(format)); }
Tile round_to(Tile x, Format format) { return convert(convert(x, format), Format::fp32); }

Tile reduce(tile::Combiner combiner, Tile x, Extents block) {
  Extents shape = x.shape();
  for (const int axis : {tile::row_axis, tile::column_axis}) {
    if (block[axis] == 0) block[axis] = shape[axis];
    shape[axis] /= block[axis];
  }
  auto& b = x.program->b;
  return {x.program, tile::ReduceOp::create(b, tile_type(shape, b.getF32Type()), combiner, x.value,
                                            llvm::ArrayRef{block.rows, block.columns})};
}

Tile absmax(Tile x, Extents block) { return reduce(tile::Combiner::absmax, x, block); }
Tile absmax_or_nan(Tile x, Extents block) {
  return reduce(tile::Combiner::absmax_or_nan, x, block);
}
Tile sum(Tile x, Extents block) { return reduce(tile::Combiner::add, x, block); }

Tile hadamard(Tile x) {
  Program& p = *x.program;
  return {&p,
          tile::HadamardOp::create(p.b, x.value.getType(), x.value, p.integer(operands::signs))};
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
Tile operator<=(Term x, Term y) {
  return compare(x, y, arith::CmpFPredicate::OLE, arith::CmpIPredicate::ule);
}
Tile operator==(Term x, Term y) {
  return compare(x, y, arith::CmpFPredicate::OEQ, arith::CmpIPredicate::eq);
}

Tile max_or_nan(Term x, Term y) { return apply<arith::MaximumFOp>({x, y}); }
Tile min_or_nan(Term x, Term y) { return apply<arith::MinimumFOp>({x, y}); }

Tile clamp_magnitude(Tile x, float limit) {
  return elementwise({x, limit}, [](auto& b, llvm::ArrayRef<Value> in) -> Value {
    return tile::CallOp::create(b, in[0].getType(), "clamp_magnitude", in);
  });
}

Tile operator-(Tile x) { return apply<arith::NegFOp>({x}); }
Tile abs(Tile x) { return apply<mlir::math::AbsFOp>({x}); }
Tile floor(Tile x) { return apply<mlir::math::FloorOp>({x}); }
Tile exp(Tile x) { return apply<mlir::math::ExpOp>({x}); }
Tile tanh(Tile x) { return apply<mlir::math::TanhOp>({x}); }
Tile erf(Tile x) { return apply<mlir::math::ErfOp>({x}); }
Tile rsqrt(Tile x) { return apply<mlir::math::RsqrtOp>({x}); }

Tile rough_reciprocal(Tile x) {
  const Tile quotient = 1.0F / x;
  quotient.value.getDefiningOp<arith::DivFOp>().setFastmath(arith::FastMathFlags::afn);
  return quotient;
}

Tile rough_exp2(Tile x) {
  const Tile power = apply<mlir::math::Exp2Op>({x});
  power.value.getDefiningOp<mlir::math::Exp2Op>().setFastmath(arith::FastMathFlags::afn);
  return power;
}

Tile fma(Term x, Term y, Term z) { return apply<mlir::math::FmaOp>({x, y, z}); }
Tile operator&(Term x, Term y) { return apply<arith::AndIOp>({x, y}); }
Tile operator|(Term x, Term y) { return apply<arith::OrIOp>({x, y}); }
Tile select(Tile condition, Term x, Term y) { return apply<arith::SelectOp>({condition, x, y}); }

}  // namespace tilecast::codegen
