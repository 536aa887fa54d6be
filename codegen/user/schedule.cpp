// Finds a schedule for whatever tile and blocks a user's program has.
//
// Each axis is written in digits that end where its blocks end. Odd digits go to registers, and the
// binary ones are dealt out: adjacent elements to registers, then to lanes, and the rest to warps.
#include <fmt/format.h>
#include <mlir/IR/TypeUtilities.h>

#include <bit>
#include <map>

#include "codegen/user/kernel.h"

namespace tilecast::codegen {
namespace {

using mlir::func::FuncOp;
using std::int64_t;
using tile::column_axis;
using tile::Digit;
using tile::Digits;
using tile::Extents;
using tile::Layout;
using tile::row_axis;

/// The elements that a team holds at once: by choice, and when its blocks leave none.
constexpr int64_t usual_held = 16384;
constexpr int64_t max_held = 32768;
constexpr int64_t max_odd_factor = 63;
constexpr int lane_bits = 5;
constexpr int max_thread_bits = 10;

int log2_floor(int64_t value) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value))) - 1;
}

int64_t lowest_bit(int64_t value) { return value & -value; }

/// What a program asks of its layouts.
struct Needs {
  /// Along each axis, the lengths of blocks that are shorter than the tile, and where each is used.
  std::array<std::map<int64_t, TextPlace>, 2> blocks;
  /// The rows that work down each column combines, if a warp can hold them.
  int64_t warp_rows = 1;
  bool pairs = false;
  bool transposes = false;
};

Needs needs_of(FuncOp kernel, Extents tile) {
  Needs needs;
  for (mlir::Operation& op : kernel.front()) {
    const auto add_block = [&](int axis, int64_t length) {
      if (length == tile[axis]) return;
      for (const auto& [other, place] : needs.blocks[axis]) {
        if (other % length == 0 || length % other == 0) continue;
        reject_at(place_of(op.getLoc()),
                  fmt::format("blocks of {} here, and of {} on line {}, do not nest", length, other,
                              place.line));
      }
      needs.blocks[axis].try_emplace(length, place_of(op.getLoc()));
    };
    if (llvm::isa<tile::HadamardOp>(op)) {
      needs.warp_rows = std::max<int64_t>(needs.warp_rows, tile::hadamard_size);
      add_block(row_axis, tile::hadamard_size);
    }
    if (auto swap = llvm::dyn_cast<tile::SwapOp>(op)) {
      add_block(column_axis, 2 * static_cast<int64_t>(swap.getDistance()));
    }
    // Across warps, each column would take a trip through shared memory.
    if (auto reduce = llvm::dyn_cast<tile::ReduceOp>(op)) {
      const Extents block{reduce.getBlock()[0], reduce.getBlock()[1]};
      const bool of_elements = tile::shape_of(reduce.getInput()) == tile;
      if (of_elements && block.columns == 1 && block.rows <= tile::warp_size) {
        needs.warp_rows = std::max(needs.warp_rows, block.rows);
      }
    }
    for (const mlir::Value result : op.getResults()) {
      if (!llvm::isa<mlir::RankedTensorType>(result.getType())) continue;
      for (const int axis : {row_axis, column_axis}) {
        add_block(axis, tile[axis] / tile::shape_of(result)[axis]);
      }
      needs.pairs |= mlir::getElementTypeOrSelf(result).getIntOrFloatBitWidth() == 4;
    }
  }
  for (const mlir::Type type : kernel.getArgumentTypes()) {
    auto view = llvm::dyn_cast<tile::ViewType>(type);
    needs.transposes |= view && view.getTransposed() && has_vector_accesses(view_shape_of(view));
  }
  return needs;
}

/// Covers `extent`, with a power of two of the longest blocks.
Digits digits_along(const Needs& needs, int axis, int64_t extent) {
  Digits digits;
  int64_t stride = 1;
  for (const auto& [length, place] : needs.blocks[axis]) {
    tile::append_digits(digits, axis, stride, length / stride);
  }
  while (stride < extent) tile::append_digits(digits, axis, stride, 2);
  return digits;
}

/// The part of the tile that a team holds at once: all of it, or a strip along one axis.
Extents held_part(const Needs& needs, Extents tile, TextPlace place) {
  const auto cover = [&](int axis, int64_t extent) {
    return tile::count(digits_along(needs, axis, extent));
  };
  const int64_t whole = cover(row_axis, tile.rows) * cover(column_axis, tile.columns);
  if (whole <= usual_held) return tile;
  const int longer = tile.rows >= tile.columns ? row_axis : column_axis;
  for (const int axis : {longer, 1 - longer}) {
    const int64_t across = cover(1 - axis, tile[1 - axis]);
    Extents strip = tile;
    strip[axis] = cover(axis, 1);
    while (2 * strip[axis] * across <= (across == 1 ? 4096 : 8192)) strip[axis] *= 2;
    if (strip[axis] < tile[axis] && strip[axis] * across <= max_held) return strip;
  }
  if (whole <= max_held) return tile;
  reject_at(place, fmt::format("the tile is too large: no strip of whole blocks across it is "
                               "within the limit of {} elements",
                               max_held));
}

class Dealer {
 public:
  Dealer(const Needs& needs, Extents held, TextPlace place) : needs_(needs) {
    for (const int axis : {column_axis, row_axis}) {
      for (const Digit& digit : digits_along(needs, axis, held[axis])) {
        (digit.radix == 2 ? binary_[axis] : odd_).push_back(digit);
      }
    }
    const int64_t odd = tile::count(odd_);
    if (odd > max_odd_factor) {
      reject_at(place, fmt::format("the blocks' sizes have the odd factor {}, over the limit of {}",
                                   odd, max_odd_factor));
    }
    const int bits = static_cast<int>(binary_[0].size() + binary_[1].size());
    // With odd digits, a thread may have up to half as many again as 32 or 16 elements.
    const int64_t most = needs.warp_rows > 1 || needs.transposes || odd << bits > 4096 ? 48 : 24;
    register_bits_ = std::min(
        bits, std::max({log2_floor(most / odd), needs.pairs ? 2 : 0, bits - max_thread_bits}));
  }

  /// The layout in which a thread has up to `vector` adjacent elements along `along`.
  [[nodiscard]] Layout deal(int along, int64_t vector) const {
    Digits near = binary_[along];
    Digits far = binary_[1 - along];
    Layout layout;
    const auto move = [](Digits& from, Digits& to, std::size_t until, auto wanted) {
      while (!from.empty() && to.size() < until && wanted(from.front())) {
        to.push_back(from.front());
        from.erase(from.begin());
      }
    };
    const auto any = [](const Digit&) { return true; };
    const std::size_t registers = register_bits_;
    // 4-bit elements change layouts in pairs, along either axis.
    const bool keeps_pair = needs_.pairs && needs_.transposes && !far.empty();
    move(near, layout.reg, registers - (keeps_pair ? 1 : 0),
         [&](const Digit& it) { return it.stride < vector; });
    move(far, layout.reg, registers, any);
    for (; layout.reg.size() < registers; near.pop_back()) layout.reg.push_back(near.back());
    layout.reg.insert(layout.reg.end(), odd_.begin(), odd_.end());

    const auto combined = llvm::count_if(
        far, [&](const Digit& it) { return it.axis == row_axis && it.stride < needs_.warp_rows; });
    move(near, layout.lane, lane_bits - combined, any);
    move(far, layout.lane, lane_bits, any);
    for (Digits* rest : {&near, &far}) move(*rest, layout.warp, max_thread_bits, any);
    return layout;
  }

 private:
  const Needs& needs_;
  std::array<Digits, 2> binary_;
  Digits odd_;
  int register_bits_ = 0;
};

}  // namespace

void schedule_program(FuncOp kernel, const KernelSpec& spec) {
  mlir::MLIRContext* context = kernel.getContext();
  const TextPlace place = place_of(kernel.getLoc());
  const Extents tile = tile::domain_of(kernel).getTile();
  const Needs needs = needs_of(kernel, tile);
  const Extents held = held_part(needs, tile, place);
  const Extents align{lowest_bit(tile.rows | held.rows | (needs.transposes ? spec.row_align : 1)),
                      lowest_bit(tile.columns | held.columns | spec.align)};

  const Dealer dealer(needs, held, place);
  const int64_t least = needs.pairs ? 2 : 1;
  const Layout walk =
      dealer.deal(column_axis, std::clamp<int64_t>(align.columns, least, held.rows == 1 ? 16 : 8));
  const Layout cross = dealer.deal(row_axis, std::max(align.rows, least));
  const bool crosses = needs.transposes && held.rows > 1 && walk.team() > 1;
  // Each team of a block has its own buffers to cross in.
  const int64_t threads = std::max<int64_t>(walk.team(), crosses ? 128 : 256);
  const int sweep = held.rows < tile.rows ? row_axis : column_axis;
  kernel->setAttr(tile::domain_name, tile::DomainAttr::get(context, tile, spec.width, align,
                                                           tile::Members::one, false, false));
  kernel->setAttr(tile::schedule_name,
                  tile::ScheduleAttr::get(context, tile::LayoutAttr::get(context, walk),
                                          crosses ? tile::LayoutAttr::get(context, cross) : nullptr,
                                          threads, held == tile ? 0 : held[sweep],
                                          static_cast<tile::Axis>(sweep), spec.wide, false));
}

}  // namespace tilecast::codegen
