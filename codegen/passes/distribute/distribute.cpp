// Walks a program, and builds in its place the function of one thread.
#include <llvm/ADT/TypeSwitch.h>
#include <mlir/IR/TypeUtilities.h>

#include "codegen/passes/distribute/memory.h"
#include "codegen/passes/distribute/reduction.h"
#include "codegen/passes/passes.h"
#include "codegen/spec/arguments.h"

namespace tilecast::tile {
namespace {

using mlir::Operation;
using mlir::func::FuncOp;

/// Names the step of the program that the operations at this location come from.
mlir::Location step(mlir::MLIRContext* context, const llvm::Twine& text) {
  return mlir::NameLoc::get(mlir::StringAttr::get(context, text));
}

std::string name_of(Value argument) {
  if (auto location = llvm::dyn_cast<mlir::NameLoc>(argument.getLoc())) {
    return location.getName().str();
  }
  return "operand" + std::to_string(llvm::cast<mlir::BlockArgument>(argument).getArgNumber());
}

class Distributor {
 public:
  explicit Distributor(FuncOp program)
      : program_(program), b_(step(program.getContext(), "find the tile"), program) {}

  void run() {
    kernel_ = FuncOp::create(b_, program_.getName(), b_.getFunctionType({}, {}));
    kernel_->setDiscardableAttrs(program_->getDiscardableAttrDictionary());
    b_.setInsertionPointToStart(kernel_.addEntryBlock());
    const ScheduleAttr schedule = schedule_of(program_);
    const Value rows = add_parameter("rows", b_.getIntegerType(schedule.getWide() ? 64 : 32),
                                     codegen::rows_argument);
    for (const mlir::BlockArgument argument : program_.getArguments()) bind(argument);

    const Position position = locate_tile(b_, domain_of(program_), schedule, rows);
    lower_block(program_.front(), position);
    for (const Value view : program_.getArguments()) {
      if (llvm::none_of(view.getUsers(), llvm::IsaPred<StoreOp>)) continue;
      b_.setLoc(step(b_.getContext(), "zero the padding of " + name_of(view)));
      zero_padding(b_, position, views_.at(view));
    }
    mlir::func::ReturnOp::create(b_);
  }

 private:
  Value add_parameter(const llvm::Twine& name, mlir::Type type, std::size_t argument,
                      bool settled = false) {
    mlir::NamedAttrList attributes;
    attributes.set(argument_name, b_.getI64IntegerAttr(static_cast<std::int64_t>(argument)));
    if (settled) attributes.set(settled_name, b_.getUnitAttr());
    const unsigned number = kernel_.getNumArguments();
    (void)kernel_.insertArgument(number, type, attributes.getDictionary(b_.getContext()),
                                 step(b_.getContext(), name));
    return kernel_.getArgument(number);
  }

  void bind(mlir::BlockArgument argument) {
    const unsigned number = argument.getArgNumber();
    auto given = program_.getArgAttrOfType<mlir::IntegerAttr>(number, operand_name);
    const std::size_t operand = given ? given.getInt() : number;
    const std::string name = name_of(argument);
    if (auto view = llvm::dyn_cast<ViewType>(argument.getType())) {
      const bool settled = program_.getArgAttr(number, settled_name) != nullptr;
      views_[argument] = {
          view, add_parameter(name, b_.getI64Type(), codegen::value_argument(operand), settled),
          add_parameter(name + "_pitch", b_.getI64Type(), codegen::pitch_argument(operand))};
    } else {
      values_[argument] = {
          add_parameter(name, argument.getType(), codegen::value_argument(operand))};
    }
  }

  void lower_block(mlir::Block& block, const Position& position) {
    for (Operation& op : block.without_terminator()) {
      std::string text = op.getName().stripDialect().str();
      for (const Value operand : op.getOperands()) {
        if (views_.contains(operand)) text += " " + name_of(operand);
      }
      b_.setLoc(step(b_.getContext(), text));
      Registers result =
          llvm::TypeSwitch<Operation*, Registers>(&op)
              .Case<LoadOp, StoreOp, RaiseOp, ExitIfOp, ReduceOp, BroadcastOp, ConvertOp, SweepOp>(
                  [&](auto it) { return lower(it, position); })
              .Default([&](Operation* it) { return lower_elementwise(it); });
      if (op.getNumResults() != 0) values_[op.getResult(0)] = std::move(result);
    }
  }

  Registers lower(LoadOp op, const Position& position) {
    return load_share(b_, position, views_.at(op.getView()), op);
  }

  Registers lower(StoreOp op, const Position& position) {
    store_share(b_, position, views_.at(op.getView()), op.getValue(), values_.at(op.getValue()));
    return {};
  }

  Registers lower(RaiseOp op, const Position& position) {
    raise_to_absmax(b_, position, op.getValue(), values_.at(op.getValue()),
                    views_.at(op.getView()).address);
    return {};
  }

  Registers lower(ExitIfOp op, const Position& /*position*/) {
    const Value flag = b_.read(views_.at(op.getView()).address, b_.integer(0, b_.getI64Type()),
                               b_.truth(), b_.getF32Type(), 1)[0];
    ReturnIfOp::create(
        b_, mlir::arith::CmpFOp::create(b_, mlir::arith::CmpFPredicate::OEQ, flag, b_.real(1)));
    return {};
  }

  Registers lower(ReduceOp op, const Position& position) {
    const Value input = op.getInput();
    return reduce_threads(
        b_, position, op.getCombiner(), input,
        reduce_registers(b_, position, op.getCombiner(), input, values_.at(input), op), op);
  }

  Registers lower(BroadcastOp op, const Position& /*position*/) {
    const Registers& input = values_.at(op.getInput());
    if (input.size() == 1) return Registers(count(layout_of(op).reg), input.front());
    return llvm::map_to_vector(enclosing_registers(op, op.getInput()),
                               [&](std::size_t number) { return input[number]; });
  }

  Registers lower(ConvertOp op, const Position& /*position*/) {
    Registers elements = lower_elementwise(op);
    const mlir::Type type = elements.front().getType();
    if (type.isF32()) return elements;
    // Narrow elements live in words, so that one instruction can round several.
    return b_.unpack(b_.pack(elements), type, std::ssize(elements));
  }

  Registers lower(SweepOp op, const Position& position) {
    const mlir::Location location = b_.getLoc();
    const mlir::Type index = position.block.getType();
    const std::int64_t strip = schedule_of(program_).getStrip();
    const Value result = op.getResult();
    const Value yielded = llvm::cast<YieldOp>(op.getBody()->getTerminator()).getValue();
    const Combiner combiner = op.getCombiner().value_or(Combiner::add);
    const Registers zeros(result ? count(layout_of(result).reg) : 0, b_.real(0));
    Registers parts =
        b_.loop(b_.integer(0, index), b_.integer(position.tile.columns, index),
                b_.integer(strip, index), zeros, [&](Value offset, mlir::ValueRange totals) {
                  const Position inner = locate_strip(b_, position, offset, strip);
                  lower_block(*op.getBody(), inner);
                  if (!result) return Registers();
                  b_.setLoc(location);
                  Registers next =
                      reduce_registers(b_, inner, combiner, yielded, values_.at(yielded), result);
                  for (auto [part, total] : llvm::zip(next, totals))
                    part = combine(b_, combiner, total, part);
                  return next;
                });
    return result ? reduce_threads(b_, position, combiner, yielded, parts, result) : parts;
  }

  Registers lower_elementwise(Operation* op) {
    const Value result = op->getResult(0);
    const bool is_tile = llvm::isa<mlir::RankedTensorType>(result.getType());
    Registers elements(is_tile ? count(layout_of(result).reg) : 1);
    // Registers that a broadcast made equal are computed once.
    std::map<std::vector<const void*>, Value> computed;
    for (const auto [number, element] : llvm::enumerate(elements)) {
      Registers operands;
      std::vector<const void*> key;
      for (const Value operand : op->getOperands()) {
        const Registers& share = values_.at(operand);
        operands.push_back(share[share.size() == 1 ? 0 : number]);
        key.push_back(operands.back().getAsOpaquePointer());
      }
      Value& known = computed[key];
      if (!known) {
        mlir::OperationState state(b_.getLoc(), op->getName(), operands,
                                   mlir::getElementTypeOrSelf(result), op->getAttrs());
        known = b_.OpBuilder::create(state)->getResult(0);
      }
      element = known;
    }
    return elements;
  }

  FuncOp program_;
  FuncOp kernel_;
  ThreadBuilder b_;
  llvm::DenseMap<Value, Registers> values_;
  llvm::DenseMap<Value, BoundView> views_;
};

}  // namespace

mlir::LogicalResult distribute(FuncOp kernel) {
  const mlir::WalkResult checked = kernel.walk([](Operation* op) -> mlir::WalkResult {
    for (const mlir::Type type : op->getResultTypes()) {
      auto tile = llvm::dyn_cast<mlir::RankedTensorType>(type);
      if (tile && !llvm::isa_and_present<LayoutAttr>(tile.getEncoding())) {
        return op->emitError("has no layout; run tile-assign-layouts first");
      }
    }
    return mlir::WalkResult::advance();
  });
  if (checked.wasInterrupted()) return mlir::failure();
  Distributor(kernel).run();
  kernel.erase();
  return mlir::success();
}

}  // namespace tilecast::tile
