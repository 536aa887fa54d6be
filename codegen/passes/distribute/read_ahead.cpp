#include "codegen/passes/distribute/read_ahead.h"

namespace tilecast::tile {
namespace {

constexpr std::int64_t sector_bits = 256;
constexpr std::int64_t most_early_words = 24;

std::int64_t words_of(LoadOp load) {
  const std::int64_t bits = stored_bits(load.getView().getType().getElement());
  return llvm::divideCeilSigned(count(layout_of(load).reg) * bits, 32);
}

}  // namespace

bool fills_an_sm(ScheduleAttr schedule, const Position& position) {
  return schedule.getStrip() == 0 && position.tile.rows == 1 && position.tile.columns > 16384;
}

Matrix half_a_wave_later(ThreadBuilder& b, Matrix matrix) {
  const Value blocks = b.div(b.call("sm_count", b.getI32Type()), 2);
  matrix.block = b.add(matrix.block, b.resize(blocks, matrix.block.getType()));
  return matrix;
}

void prefetch_scattered(ThreadBuilder& b, const Position& position, const BoundViews& views,
                        mlir::Block& body) {
  for (StoreOp store : body.getOps<StoreOp>()) {
    const BoundView& view = *views.at(store.getView());
    const int along = contiguous_axis(view.type);
    const Extents entries = shape_of(store.getValue());
    // Scales of a byte are so many that asking costs more than it saves.
    if (stored_bits(view.type.getElement()) == 32 && view.type.getPacking() == Packing::none &&
        view.type.getPer()[along] > 1 &&
        entries[along] * stored_bits(view.type.getElement()) < sector_bits &&
        entries[1 - along] > 1) {
      prefetch_share(b, position, view, store.getValue());
    }
  }
}

EarlyLoads::EarlyLoads(ThreadBuilder& b, const BoundViews& views, mlir::Block* body)
    : b_(b), views_(views) {
  if (body == nullptr) return;
  std::int64_t words = 0;
  for (LoadOp load : body->getOps<LoadOp>()) {
    // Those are narrowed as they are read, which would wait for them.
    if (load.getView().getType().getElement().isInteger(64)) continue;
    loads_.push_back(load);
    words += words_of(load);
  }
  if (words > most_early_words) loads_.clear();
}

Registers EarlyLoads::fetch(const Position& strip) {
  Registers words;
  for (LoadOp load : loads_) {
    words.append(b_.pack(load_share(b_, strip, *views_.at(load.getView()), load)));
  }
  return words;
}

void EarlyLoads::take(mlir::ValueRange words, llvm::DenseMap<Value, Registers>& elements) {
  for (LoadOp load : loads_) {
    elements[load] =
        b_.unpack(words, load.getView().getType().getElement(), count(layout_of(load).reg));
    words = words.drop_front(words_of(load));
  }
}

}  // namespace tilecast::tile
