#include "codegen/passes/distribute/reduction.h"

#include <llvm/ADT/MapVector.h>

#include <limits>

namespace tilecast::tile {
namespace {

/// Whether a value is sure to be zero past the edge, so that reducing it needs no mask.
bool is_zero_outside(Value tile) {
  if (auto convert = tile.getDefiningOp<ConvertOp>()) {
    const bool has_zero = !llvm::isa<mlir::Float8E8M0FNUType>(
        llvm::cast<mlir::ShapedType>(convert.getInput().getType()).getElementType());
    return has_zero && is_zero_outside(convert.getInput());
  }
  if (auto relayout = tile.getDefiningOp<RelayoutOp>()) return is_zero_outside(relayout.getInput());
  if (auto load = tile.getDefiningOp<LoadOp>()) {
    const Extents per = load.getView().getType().getPer();
    const unsigned number = llvm::cast<mlir::BlockArgument>(load.getView()).getArgNumber();
    return per.rows != 0 && per.columns != 0 && load.getView().getType().getWrap() == 0 &&
           !load->getParentOfType<mlir::func::FuncOp>().getArgAttr(number, sums_name);
  }
  auto reduce = tile.getDefiningOp<ReduceOp>();
  return reduce && identity_of(reduce.getCombiner()) == 0;
}

Value combine_all(ThreadBuilder& b, Combiner combiner, llvm::ArrayRef<Value> values) {
  if (values.size() == 1) return values.front();
  const std::size_t half = values.size() / 2;
  const Value first = combine_all(b, combiner, values.take_front(half));
  return combine(b, combiner, first, combine_all(b, combiner, values.drop_front(half)));
}

Value reduce_run(ThreadBuilder& b, Combiner combiner, llvm::ArrayRef<Value> run) {
  if (!takes_magnitudes(combiner)) return combine_all(b, combiner, run);
  return AbsMaxOp::create(b, b.getF32Type(), run, combiner == Combiner::absmax_or_nan);
}

/// Elements, by whether they are inside the domain.
using MaskedRuns = llvm::MapVector<Value, Registers>;

Value reduce_runs(ThreadBuilder& b, Combiner combiner, MaskedRuns runs) {
  if (combiner == Combiner::logsumexp) {
    // One maximum and one logarithm serve all of a thread's elements.
    const mlir::Type f32 = b.getF32Type();
    const Value largest = reduce_runs(b, Combiner::max, runs);
    for (auto& [inside, run] : runs) {
      for (Value& x : run) x = b.call("exp_of_difference", f32, {x, largest});
    }
    return b.call("log_of_scaled", f32, {reduce_runs(b, Combiner::add, runs), largest});
  }
  Registers parts;
  for (const auto& [inside, run] : runs) {
    parts.push_back(b.select(inside, reduce_run(b, combiner, run), b.real(identity_of(combiner))));
  }
  return combine_all(b, combiner, parts);
}

/// Reduces `elements` to `count` values; element i goes to `targets[i]`.
Registers reduce_into(ThreadBuilder& b, const Position& position, Combiner combiner, Value input,
                      const Registers& elements, llvm::ArrayRef<std::size_t> targets,
                      std::size_t count) {
  Share share(b, position, input);
  const Value always = identity_of(combiner) == 0 && is_zero_outside(input) ? b.truth() : Value();
  // Elements that are inside or outside together are reduced first and masked once.
  std::vector<MaskedRuns> runs(count);
  for (const auto [offset, element, target] : llvm::zip(share.registers, elements, targets)) {
    runs[target][always ? always : share.inside(offset)].push_back(element);
  }
  return llvm::map_to_vector(runs,
                             [&](const MaskedRuns& own) { return reduce_runs(b, combiner, own); });
}

/// `lanes` has a bit for each lane digit to reduce over.
Value reduce_lanes(ThreadBuilder& b, Combiner combiner, Value part, unsigned lanes) {
  if (combiner == Combiner::logsumexp && lanes != 0) {
    const mlir::Type f32 = b.getF32Type();
    const Value largest = reduce_lanes(b, Combiner::max, part, lanes);
    const Value share = b.call("exp_of_difference", f32, {part, largest});
    return b.call("log_of_scaled", f32, {reduce_lanes(b, Combiner::add, share, lanes), largest});
  }
  if (lanes == warp_size - 1) {
    if (takes_magnitudes(combiner)) return b.run("warp_max", b.getF32Type(), part);
    if (combiner == Combiner::max) return b.run("warp_signed_max", b.getF32Type(), part);
    if (combiner == Combiner::min) return b.run("warp_signed_min", b.getF32Type(), part);
  }
  for (unsigned bit = 1; bit < warp_size; bit *= 2) {
    if ((lanes & bit) == 0) continue;
    part = combine(b, combiner, part, b.run("shuffle_xor", b.getF32Type(), {part, b.word(bit)}));
  }
  return part;
}

/// Where the warps leave their parts of `results` results, `warps` parts for each.
struct Exchange {
  Exchange(ThreadBuilder& builder, std::int64_t results, std::int64_t warp_count)
      : b(builder),
        warps(warp_count),
        slots(warps <= 2 ? warps : llvm::divideCeilSigned(warps, 4) * 4),
        buffer(SharedOp::create(b, b.getI32Type(), results * slots * 4)) {}

  void leave(Value result, Value warp, Value writes, Value part) const {
    b.write(buffer, b.mul(b.add(b.mul(result, slots), warp), 4), writes, part);
  }

  [[nodiscard]] Value collect(Combiner combiner, Value result) const {
    const Registers parts =
        b.read(buffer, b.mul(result, slots * 4), b.truth(), b.getF32Type(), slots);
    const Registers own(parts.begin(), parts.begin() + warps);
    if (combiner != Combiner::logsumexp) return combine_all(b, combiner, own);
    MaskedRuns runs;
    runs[b.truth()] = own;
    return reduce_runs(b, combiner, runs);
  }

  /// The same with one part in each lane, where all of a warp want the one result.
  [[nodiscard]] Value collect_by_lanes(Combiner combiner, Value result, Value lane) const {
    const Value slot = b.add(b.mul(result, slots), b.min(lane, b.word(warps - 1)));
    const Value part = b.read(buffer, b.mul(slot, 4), b.truth(), b.getF32Type(), 1).front();
    const Value own = b.select(b.less(lane, b.word(warps)), part, b.real(identity_of(combiner)));
    return reduce_lanes(b, combiner, own, warp_size - 1);
  }

  ThreadBuilder& b;
  std::int64_t warps;
  std::int64_t slots;
  Value buffer;
};

}  // namespace

std::vector<std::size_t> enclosing_registers(Value fine, Value coarse) {
  const std::vector<Extents> candidates = layout_of(coarse).registers();
  const Extents fine_shape = shape_of(fine);
  const Extents shape = shape_of(coarse);
  std::vector<std::size_t> numbers;
  for (Extents offset : layout_of(fine).registers()) {
    for (const int axis : {row_axis, column_axis}) {
      offset[axis] = shape[axis] == 1 ? 0 : offset[axis] / (fine_shape[axis] / shape[axis]);
    }
    numbers.push_back(llvm::find(candidates, offset) - candidates.begin());
  }
  return numbers;
}

float identity_of(Combiner combiner) {
  if (combiner == Combiner::add || takes_magnitudes(combiner)) return 0;
  return (combiner == Combiner::min ? 1.0F : -1.0F) * std::numeric_limits<float>::infinity();
}

Value combine(ThreadBuilder& b, Combiner combiner, Value first, Value second) {
  switch (combiner) {
    case Combiner::add:
      return mlir::arith::AddFOp::create(b, first, second);
    case Combiner::absmax:
      return mlir::arith::MaxNumFOp::create(b, first, second);
    case Combiner::absmax_or_nan:
    case Combiner::max:
      return mlir::arith::MaximumFOp::create(b, first, second);
    case Combiner::min:
      return mlir::arith::MinimumFOp::create(b, first, second);
    case Combiner::logsumexp:
      return b.call("log_add_exp", b.getF32Type(), {first, second});
    case Combiner::argmax:
      break;
  }
  return {};
}

Registers reduce_registers(ThreadBuilder& b, const Position& position, Combiner combiner,
                           Value input, const Registers& elements, Value result) {
  return reduce_into(b, position, combiner, input, elements, enclosing_registers(input, result),
                     count(layout_of(result).reg));
}

Registers reduce_threads(ThreadBuilder& b, const Position& position, Combiner combiner, Value input,
                         Registers parts, Value result) {
  const Layout layout = layout_of(result);
  const Digits before = layout_of(input).thread_digits();
  const Digits after = layout.thread_digits();
  unsigned lanes = 0;
  std::int64_t warps = 1;
  std::vector<std::int64_t> warp_weights(after.size());
  for (std::size_t i = 0; i < after.size(); ++i) {
    if (before[i].stride == 0 || after[i].stride != 0) continue;
    if (i < layout.lane.size()) {
      lanes |= 1U << i;
    } else {
      warp_weights[i] = warps;
      warps *= after[i].radix;
    }
  }
  for (Value& part : parts) part = reduce_lanes(b, combiner, part, lanes);
  if (warps == 1) return parts;

  const Extents cover = layout.cover();
  const std::int64_t teams = position.threads / layout.team();
  const Exchange exchange(b, teams * cover.rows * cover.columns, warps);
  const auto weigh = [&](auto weight) { return weigh_digits(b, position.thread, after, weight); };
  Value first = weigh([&](std::size_t i) {
    return after[i].stride * (after[i].axis == row_axis ? cover.columns : 1);
  });
  if (teams > 1) {
    first = b.add(first, b.mul(b.div(position.thread, layout.team()), cover.rows * cover.columns));
  }
  const Value warp = weigh([&](std::size_t i) { return warp_weights[i]; });
  const Value copy = weigh([&](std::size_t i) {
    return after[i].stride == 0 && warp_weights[i] == 0 ? std::int64_t{1} << i : 0;
  });
  const Registers numbers = llvm::map_to_vector(layout.registers(), [&](Extents offset) {
    return b.add(first, offset.rows * cover.columns + offset.columns);
  });
  for (const auto [number, part] : llvm::zip(numbers, parts)) {
    exchange.leave(number, warp, b.equal(copy, 0), part);
  }
  // Sums and magnitudes take one instruction a part, which is less than their shuffles would.
  const bool by_lanes = lanes == warp_size - 1 && warps > 8 && identity_of(combiner) != 0;
  return llvm::map_to_vector(numbers, [&](Value n) {
    return by_lanes ? exchange.collect_by_lanes(combiner, n, b.rem(position.thread, warp_size))
                    : exchange.collect(combiner, n);
  });
}

Value block_absmax(ThreadBuilder& b, const Position& position, Value input,
                   const Registers& elements) {
  const std::vector<std::size_t> targets(elements.size(), 0);
  Value amax = reduce_into(b, position, Combiner::absmax, input, elements, targets, 1).front();
  amax = reduce_lanes(b, Combiner::absmax, amax, warp_size - 1);
  if (position.threads > warp_size) {
    const Exchange exchange(b, 1, position.threads / warp_size);
    exchange.leave(b.word(0), b.div(position.thread, warp_size),
                   b.equal(b.rem(position.thread, warp_size), 0), amax);
    amax = exchange.collect(Combiner::absmax, b.word(0));
  }
  return amax;
}

}  // namespace tilecast::tile
