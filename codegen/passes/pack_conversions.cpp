#include <llvm/ADT/MapVector.h>
#include <mlir/IR/Iterators.h>

#include "codegen/passes/distribute/thread_builder.h"
#include "codegen/passes/passes.h"

namespace tilecast::tile {
namespace {

Value widen(ThreadBuilder& b, mlir::Type format, Value word, std::uint64_t position) {
  return b.call((narrow_format_name(format) + "_widen").str(), b.getF32Type(),
                {word, b.word(static_cast<std::int64_t>(position))});
}

/// Compares 16-bit floats two at a time, before they are widened.
Value lower(ThreadBuilder& b, AbsMaxOp op) {
  const std::string absmax = op.getOrNan() ? "absmax_or_nan" : "absmax";
  llvm::MapVector<std::pair<Value, mlir::Type>, unsigned> halves_of_word;
  Registers candidates;
  for (const Value input : op.getInputs()) {
    auto convert = input.getDefiningOp<ConvertOp>();
    auto extract = convert ? convert.getInput().getDefiningOp<ExtractOp>() : nullptr;
    if (extract && stored_bits(extract.getType()) == 16) {
      halves_of_word[{extract.getWord(), extract.getType()}] |= 1U << extract.getPosition();
    } else {
      candidates.push_back(input);
    }
  }
  llvm::MapVector<std::pair<mlir::Type, unsigned>, Value> largest;
  for (const auto& [source, halves] : halves_of_word) {
    const auto [word, format] = source;
    Value& so_far = largest[{format, halves}];
    const std::string of_pairs = (narrow_format_name(format) + "_" + absmax + "_pairs").str();
    so_far = so_far ? b.call(of_pairs, b.getI32Type(), {so_far, word}) : word;
  }
  for (const auto& [kind, word] : largest) {
    for (const unsigned half : {0U, 1U}) {
      if ((kind.second >> half & 1U) != 0) candidates.push_back(widen(b, kind.first, word, half));
    }
  }
  Value result = b.real(0);
  for (const Value candidate : candidates) {
    result = b.call(absmax, b.getF32Type(), {result, candidate});
  }
  return result;
}

Value gather_nibbles(ThreadBuilder& b, mlir::ValueRange elements) {
  Value word = b.word(0);
  for (const Value element : llvm::reverse(elements)) {
    auto extract = element.getDefiningOp<ExtractOp>();
    const Value nibble =
        b.rem(b.div(extract.getWord(), std::int64_t{1} << 4 * extract.getPosition()), 16);
    word = b.add(b.mul(word, 16), nibble);
  }
  return word;
}

/// A word whose lowest elements are `elements`, which come from any words, by byte permutes.
Value gather(ThreadBuilder& b, mlir::ValueRange elements) {
  auto head = elements.front().getDefiningOp<ExtractOp>();
  const std::int64_t bytes = stored_bits(head.getType()) / 8;
  const auto source_of = [&](mlir::ValueRange part) -> std::pair<Value, std::int64_t> {
    if (part.size() > 1) return {gather(b, part), 0};
    auto extract = part.front().getDefiningOp<ExtractOp>();
    return {extract.getWord(), static_cast<std::int64_t>(extract.getPosition()) * bytes};
  };
  const bool in_place = llvm::all_of(llvm::enumerate(elements), [&](auto entry) {
    auto extract = entry.value().template getDefiningOp<ExtractOp>();
    return extract.getWord() == head.getWord() && extract.getPosition() == entry.index();
  });
  if (in_place) return head.getWord();
  if (bytes == 0) return gather_nibbles(b, elements);

  const std::size_t half = (elements.size() + 1) / 2;
  const auto [low, low_byte] = source_of(elements.take_front(half));
  const auto [high, high_byte] =
      source_of(elements.take_back(std::max<std::size_t>(elements.size() - half, 1)));
  const std::int64_t split = static_cast<std::int64_t>(half) * bytes;
  std::int64_t selector = 0;
  for (std::int64_t i = 0; i < 4; ++i) {
    selector |= (i < split ? low_byte + i : 4 + (high_byte + i - split) % 4) << (4 * i);
  }
  return b.call("permute_bytes", b.getI32Type(), {low, high, b.word(selector)});
}

Value lower(ThreadBuilder& b, PackOp op) {
  const mlir::ValueRange elements = op.getElements();
  if (elements.front().getDefiningOp<ExtractOp>()) return gather(b, elements);
  const mlir::Type format = elements.front().getType();
  Registers inputs = llvm::map_to_vector(
      elements, [](Value element) { return element.getDefiningOp<ConvertOp>().getInput(); });
  inputs.resize(32 / stored_bits(format), b.real(0));
  return b.call((narrow_format_name(format) + "_narrow").str(), b.getI32Type(), inputs);
}

Value lower(ThreadBuilder& b, ConvertOp op) {
  auto extract = op.getInput().getDefiningOp<ExtractOp>();
  return extract ? widen(b, extract.getType(), extract.getWord(), extract.getPosition()) : Value();
}

template <class Op>
void lower_each(mlir::func::FuncOp kernel) {
  kernel.walk([](Op op) {
    ThreadBuilder b(op.getLoc(), op);
    if (const Value replacement = lower(b, op)) op.replaceAllUsesWith(replacement);
  });
}

/// Moves a widening down to its first use, so that data waits for a reduction in its packed form.
void sink_widening(CallOp call) {
  if (!call.getPrimitive().ends_with("_widen")) return;
  mlir::Operation* first = nullptr;
  for (mlir::Operation* user : call->getUsers()) {
    user = call->getBlock()->findAncestorOpInBlock(*user);
    if (first == nullptr || user->isBeforeInBlock(first)) first = user;
  }
  call->moveBefore(first);
  call->setLoc(first->getLoc());
}

}  // namespace

mlir::LogicalResult pack_conversions(mlir::func::FuncOp kernel) {
  lower_each<AbsMaxOp>(kernel);
  lower_each<PackOp>(kernel);
  lower_each<ConvertOp>(kernel);
  kernel.walk<mlir::WalkOrder::PostOrder, mlir::ReverseIterator>([](mlir::Operation* op) {
    if (op->getNumResults() != 0 && mlir::isOpTriviallyDead(op)) op->erase();
  });
  llvm::SmallVector<CallOp> calls;
  kernel.walk([&](CallOp call) { calls.push_back(call); });
  llvm::for_each(calls, sink_widening);
  return mlir::success();
}

}  // namespace tilecast::tile
