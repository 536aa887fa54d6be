// Walks a program, and builds in its place the function of one thread.
#include <llvm/ADT/TypeSwitch.h>
#include <mlir/IR/TypeUtilities.h>

#include "codegen/dialect/marks.h"
#include "codegen/dialect/signature.h"
#include "codegen/passes/distribute/epilogue.h"
#include "codegen/passes/distribute/exchange.h"
#include "codegen/passes/distribute/members.h"
#include "codegen/passes/distribute/random.h"
#include "codegen/passes/distribute/read_ahead.h"
#include "codegen/passes/distribute/reduction.h"
#include "codegen/passes/passes.h"
#include "codegen/spec/arguments.h"

namespace tilecast::tile {
namespace {

using mlir::Operation;
using mlir::func::FuncOp;

std::string name_of(Value argument) {
  if (auto location = llvm::dyn_cast<mlir::NameLoc>(argument.getLoc())) {
    return location.getName().str();
  }
  return "operand" + std::to_string(llvm::cast<mlir::BlockArgument>(argument).getArgNumber());
}

/// Lane k gets the high byte of row k of a BF16 16x16 matrix, and the other lanes 0.
Value read_first_column(ThreadBuilder& b, const Position& position, Value address) {
  const Value lane = b.rem(position.thread, warp_size);
  const Value offset = b.wide(b.add(b.mul(lane, 2 * hadamard_size), 1));
  return ReadOp::create(b, b.getI32Type(), address, offset, b.less(lane, hadamard_size), 1)
      .getResult(0);
}

/// Bit k is the sign in lane k's byte.
Value collect_signs(ThreadBuilder& b, const Position& position, Value byte) {
  const Value lane = b.rem(position.thread, warp_size);
  return b.run("warp_sum", b.getI32Type(),
               b.call("shift_left", b.getI32Type(), {b.div(byte, 128), lane}));
}

class Distributor {
 public:
  explicit Distributor(FuncOp program) : program_(program), b_(program.getLoc(), program) {}

  void run() {
    b_.begin_step("find the tile");
    auto kernel = FuncOp::create(b_, program_.getName(), b_.getFunctionType({}, {}));
    kernel->setDiscardableAttrs(program_->getDiscardableAttrDictionary());
    // A free program has too much else to do with its registers.
    if (!program_->hasAttr(any_order_name)) {
      program_.walk([&](GatherOp) { kernel->setAttr(gathers_name, b_.getUnitAttr()); });
    }
    b_.setInsertionPointToStart(kernel.addEntryBlock());
    Launch launch(b_, kernel);
    for (const mlir::BlockArgument argument : program_.getArguments()) bind(launch, argument);

    if (program_->hasAttr(epilogue_name)) {
      const bool counts_columns =
          !program_.getOps<IndexOp>().empty() ||
          llvm::any_of(views_, [](const auto& view) { return view.second->type.getWrap() != 0; });
      lower_block(program_.front(), locate_epilogue(b_, launch, kernel, counts_columns));
    } else {
      launch.for_each_matrix([&](const Matrix& matrix) { lower_for(matrix); });
    }
    mlir::func::ReturnOp::create(b_);
  }

 private:
  void lower_for(const Matrix& matrix) {
    const auto locate = [&](const Matrix& own) {
      return locate_tile(b_, domain_of(program_), schedule_of(program_), own,
                         program_->hasAttr(in_bands_name));
    };
    const Position position = locate(matrix);
    if (program_->hasAttr(any_order_name) && fills_an_sm(schedule_of(program_), position)) {
      ahead_ = locate(half_a_wave_later(b_, matrix));
    }
    if (schedule_of(program_).getCross())
      prefetch_scattered(b_, position, views_, program_.front());
    // Read first, so that the input's latency hides it.
    if (sign_matrix_) sign_byte_ = read_first_column(b_, position, sign_matrix_);
    lower_block(program_.front(), position);
    for (const Value view : program_.getArguments()) {
      if (llvm::none_of(view.getUsers(), llvm::IsaPred<StoreOp>)) continue;
      b_.begin_step("zero the padding of " + name_of(view));
      zero_padding(b_, position, *views_.at(view));
    }
  }

  void bind(Launch& launch, mlir::BlockArgument argument) {
    const unsigned number = argument.getArgNumber();
    const std::size_t operand = operand_of(argument);
    if (auto view = llvm::dyn_cast<ViewType>(argument.getType())) {
      const auto is = [&](llvm::StringRef mark) {
        return program_.getArgAttr(number, mark) != nullptr;
      };
      BoundView& bound =
          launch.add_view(name_of(argument), view, operand, is(settled_name), is(shared_name));
      bound.follows_offsets = !is(back_to_back_name);
      if (const mlir::DictionaryAttr marks = program_.getArgAttrDict(number)) {
        bind_marked_view(b_, launch, name_of(argument), marks, bound);
      }
      if (is(slice_name)) bind_slice(launch, name_of(argument), bound);
      views_[argument] = &bound;
    } else if (program_.getArgAttr(number, sign_matrix_name)) {
      sign_matrix_ =
          launch.add_parameter("sign_matrix", b_.getI64Type(), codegen::value_argument(operand));
    } else {
      values_[argument] = {launch.add_parameter(name_of(argument), argument.getType(),
                                                codegen::value_argument(operand))};
    }
  }

  void bind_slice(Launch& launch, const std::string& name, BoundView& view) {
    const auto bytes = [&](const char* suffix, std::size_t argument) {
      return b_.bytes(launch.add_parameter(name + suffix, b_.getI64Type(), argument),
                      view.type.getElement());
    };
    view.skipped = bytes("_start", codegen::value_argument(program_.getNumArguments()));
    view.length = bytes("_length", codegen::pitch_argument(program_.getNumArguments()));
  }

  void lower_block(mlir::Block& block, const Position& position) {
    for (Operation& op : block.without_terminator()) {
      const bool is_step =
          !llvm::isa<BroadcastOp, ConvertOp>(op) && llvm::isa<TileDialect>(op.getDialect());
      std::string text = is_step ? op.getName().stripDialect().str() : "compute";
      for (const Value operand : op.getOperands()) {
        if (views_.contains(operand)) text += " " + name_of(operand);
      }
      if (!llvm::isa<ConvertOp>(op)) b_.begin_step(text);
      Registers result =
          llvm::TypeSwitch<Operation*, Registers>(&op)
              .Case<LoadOp, LoadColumnOp, GatherOp, PickOp, StoreOp, ScatterOp, RaiseOp, ExitIfOp,
                    ExitUnlessOp, LookupOp, SwapOp, ReduceOp, BroadcastOp, ConvertOp, HadamardOp,
                    RelayoutOp, IndexOp, RandomOp, ReserveOp, SweepOp>(
                  [&](auto it) { return lower(it, position); })
              .Default([&](Operation* it) { return lower_elementwise(it); });
      if (op.getNumResults() != 0) values_[op.getResult(0)] = std::move(result);
    }
  }

  Registers lower(LoadOp op, const Position& position) {
    const BoundView& view = *views_.at(op.getView());
    if (view.space == Space::registers) return load_sums(b_, view, op);
    if (fetched_.contains(op)) return fetched_.at(op);
    Registers elements = load_share(b_, position, view, op);
    if (ahead_ && view.type.getPer().rows == 1) prefetch_share(b_, *ahead_, view, op);
    return elements;
  }

  Registers lower(LoadColumnOp op, const Position& position) {
    BoundView view = *views_.at(op.getView());
    const Value column = b_.word(static_cast<std::int64_t>(op.getColumn()));
    view.address =
        b_.add(view.address, view.type.getTransposed() ? b_.mul(b_.wide(column), view.pitch)
                                                       : b_.bytes(column, view.type.getElement()));
    return load_share(b_, position, view, op);
  }

  Registers lower(GatherOp op, const Position& position) {
    const GatheredRows gathered{spread(op.getRows(), op), values_.at(op.getCount())[0]};
    return load_share(b_, position, *views_.at(op.getView()), op, &gathered);
  }

  Registers lower(StoreOp op, const Position& position) {
    const BoundView& view = *views_.at(op.getView());
    if (view.space == Space::registers) {
      store_words(b_, view, values_.at(op.getValue()));
    } else if (view.space == Space::staging) {
      store_staged(b_, position, view, op.getValue(), values_.at(op.getValue()));
    } else {
      store_share(b_, position, view, op.getValue(), values_.at(op.getValue()));
    }
    return {};
  }

  Registers lower(ScatterOp op, const Position& position) {
    const Value tile = op.getValue();
    const GatheredRows rows{spread(op.getRows(), tile), values_.at(op.getCount())[0]};
    store_share(b_, position, *views_.at(op.getView()), tile, values_.at(tile), &rows);
    return {};
  }

  Registers lower(PickOp op, const Position& position) {
    Registers elements =
        pick_share(b_, position, *views_.at(op.getView()), op, values_.at(op.getColumns()));
    // Another thread will overwrite the element.
    if (llvm::any_of(op.getView().getUsers(), writes_view)) b_.run("barrier", {});
    return elements;
  }

  Registers lower(SwapOp op, const Position& position) {
    return swap_columns(b_, position, op, values_.at(op.getInput()),
                        static_cast<std::int64_t>(op.getDistance()));
  }

  Registers lower(LookupOp op, const Position& position) {
    return look_up(b_, position, values_.at(op.getIndex()), op.getTable());
  }

  Registers lower(ExitUnlessOp op, const Position& position) {
    const Registers ones = llvm::map_to_vector(values_.at(op.getMask()), [&](Value mask) {
      return b_.select(mask, b_.real(1), b_.real(0));
    });
    const Value any = block_absmax(b_, position, op.getMask(), ones);
    ReturnIfOp::create(b_, b_.equal(b_.bitcast(any, b_.getI32Type()), 0));
    return {};
  }

  Registers lower(RaiseOp op, const Position& position) {
    const Value amax = block_absmax(b_, position, op.getValue(), values_.at(op.getValue()));
    b_.run("atomic_raise", {},
           {views_.at(op.getView())->address, amax, b_.equal(position.thread, 0)});
    return {};
  }

  Registers lower(ExitIfOp op, const Position& /*position*/) {
    const Value flag = b_.read(views_.at(op.getView())->address, b_.integer(0, b_.getI64Type()),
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

  /// For each register of `fine`, that of `coarse` whose block it lies in.
  Registers spread(Value coarse, Value fine) {
    const Registers& input = values_.at(coarse);
    if (input.size() == 1) return Registers(count(layout_of(fine).reg), input.front());
    return llvm::map_to_vector(enclosing_registers(fine, coarse),
                               [&](std::size_t number) { return input[number]; });
  }

  Registers lower(BroadcastOp op, const Position& /*position*/) {
    return spread(op.getInput(), op);
  }

  Registers lower(ConvertOp op, const Position& /*position*/) {
    Registers elements = lower_elementwise(op);
    const mlir::Type type = elements.front().getType();
    if (type.isF32()) return elements;
    // Narrow elements live in words, so that one instruction can round several.
    return b_.unpack(b_.pack(elements), type, std::ssize(elements));
  }

  Registers lower(HadamardOp op, const Position& position) {
    const Value signs =
        sign_matrix_ ? collect_signs(b_, position, sign_byte_) : values_.at(op.getSigns())[0];
    return hadamard(b_, position, op, values_.at(op.getInput()), signs);
  }

  Registers lower(RelayoutOp op, const Position& position) {
    return relayout(b_, position, op.getInput(), values_.at(op.getInput()), op);
  }

  Registers lower(IndexOp op, const Position& position) {
    Share share(b_, position, op);
    return llvm::map_to_vector(share.registers, [&](Extents offset) {
      return b_.resize(share.place(offset, static_cast<int>(op.getAxis())), b_.getI32Type());
    });
  }

  Registers lower(RandomOp op, const Position& position) {
    return random_numbers(b_, position, op,
                          op.getState() ? views_.at(op.getState())->address : Value());
  }

  Registers lower(ReserveOp op, const Position& position) {
    b_.run("reserve_offsets", {},
           {views_.at(op.getGenerator())->address, values_.at(op.getCount())[0],
            views_.at(op.getState())->address, b_.equal(position.thread, 0)});
    return {};
  }

  Registers lower(SweepOp op, const Position& position) {
    const mlir::Location location = b_.getLoc();
    const mlir::Type index = position.index_type();
    const std::int64_t strip = schedule_of(program_).getStrip();
    const int axis = sweep_axis(schedule_of(program_));
    const Value result = op.getResult();
    const Value yielded = llvm::cast<YieldOp>(op.getBody()->getTerminator()).getValue();
    const Combiner combiner = op.getCombiner().value_or(Combiner::add);
    const Registers zeros(result ? count(layout_of(result).reg) : 0,
                          b_.real(identity_of(combiner)));
    const bool any_order = program_->hasAttr(any_order_name);
    const bool goes_back = any_order && sweeps_++ % 2 == 1;
    const Value length = b_.min(position.matrix.shape[axis], position.tile[axis]);
    const auto strip_at = [&](Value offset) {
      return locate_strip(b_, position, axis, offset, strip);
    };
    const bool reads_ahead = any_order && axis == row_axis && sweeps_ == 1;
    EarlyLoads early(b_, views_, reads_ahead ? op.getBody() : nullptr);
    Registers carried = zeros;
    carried.append(early.fetch(strip_at(b_.integer(0, index))));
    Registers parts =
        b_.loop(b_.integer(0, index), length, b_.integer(strip, index), carried,
                [&](Value offset, mlir::ValueRange before) {
                  if (goes_back) offset = b_.sub(b_.sub(b_.round_up(length, strip), strip), offset);
                  const Position inner = strip_at(offset);
                  early.take(before.drop_front(zeros.size()), fetched_);
                  const Position later = strip_at(b_.add(offset, strip));
                  const Registers words = early.fetch(later);
                  if (reads_ahead && words.empty()) ahead_ = later;
                  lower_block(*op.getBody(), inner);
                  ahead_.reset();
                  b_.setLoc(location);
                  Registers next = result ? reduce_registers(b_, inner, combiner, yielded,
                                                             values_.at(yielded), result)
                                          : Registers();
                  for (auto [part, total] : llvm::zip(next, before))
                    part = combine(b_, combiner, total, part);
                  next.append(words);
                  return next;
                });
    parts.resize(zeros.size());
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
  ThreadBuilder b_;
  llvm::DenseMap<Value, Registers> values_;
  BoundViews views_;
  /// The tile or strip that loads also ask L2 for.
  std::optional<Position> ahead_;
  llvm::DenseMap<Value, Registers> fetched_;  ///< What loads read a strip ago.
  int sweeps_ = 0;
  Value sign_matrix_;
  Value sign_byte_;
};

/// Rejects what the layouts make impossible.
mlir::LogicalResult check_distributable(Operation* op) {
  if (auto transform = llvm::dyn_cast<HadamardOp>(op)) {
    for (const Digit& digit : layout_of(transform).warp) {
      if (digit.axis == row_axis && digit.stride < hadamard_size) {
        return op->emitError("needs each 16 rows in one warp");
      }
    }
  }
  if (auto swap = llvm::dyn_cast<SwapOp>(op)) {
    const Layout layout = layout_of(swap);
    const Digit digit{column_axis, static_cast<std::int64_t>(swap.getDistance()), 2};
    if (!llvm::is_contained(layout.reg, digit) &&
        !llvm::is_contained(layout.thread_digits(), digit)) {
      return op->emitError("swaps columns that the schedule does not pair");
    }
  }
  if (!llvm::isa<LoadOp, GatherOp, StoreOp, ScatterOp, RelayoutOp>(op)) return mlir::success();
  const Value value = writes_view(op) ? op->getOperand(0) : op->getResult(0);
  if (stored_bits(mlir::getElementTypeOrSelf(value)) >= 8) return mlir::success();
  bool paired = false;
  if (auto view = llvm::dyn_cast<ViewType>(
          op->getOperand(writes_view(op) ? op->getNumOperands() - 1 : 0).getType())) {
    const int axis = contiguous_axis(view);
    const Extents align = domain_of(op->getParentOfType<FuncOp>()).getAlign();
    paired = view.getPer()[axis] == 1 &&
             std::min({view.getAlign(), align[axis], layout_of(value).run(axis)}) > 1;
  } else {
    const int axis = staging_axis(op->getOperand(0));
    paired = std::min(layout_of(op->getOperand(0)).run(axis), layout_of(value).run(axis)) > 1;
  }
  return paired ? mlir::success() : op->emitError("needs 4-bit elements in aligned pairs");
}

}  // namespace

mlir::LogicalResult distribute(FuncOp kernel) {
  const mlir::WalkResult checked = kernel.walk([](Operation* op) -> mlir::WalkResult {
    for (const mlir::Type type : op->getResultTypes()) {
      auto tile = llvm::dyn_cast<mlir::RankedTensorType>(type);
      if (tile && !llvm::isa_and_present<LayoutAttr>(tile.getEncoding())) {
        return op->emitError("has no layout; run tile-assign-layouts first");
      }
    }
    return check_distributable(op);
  });
  if (checked.wasInterrupted()) return mlir::failure();
  Distributor(kernel).run();
  kernel.erase();
  return mlir::success();
}

}  // namespace tilecast::tile
