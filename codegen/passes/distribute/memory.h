// Loads and stores, as each thread's accesses to device memory.
#pragma once

#include "codegen/passes/distribute/position.h"

namespace tilecast::tile {

enum class Space : std::uint8_t { device, registers, staging };

/// A view with its run-time arguments.
struct BoundView {
  ViewType type;
  Value address;
  Value pitch;  ///< Bytes from one row in memory to the next.
  /// In a grouped tensor, data does; scales lie back to back.
  bool follows_offsets = false;
  Space space = Space::device;
  /// In a slice: the bytes of the domain that come before `address`, and those that follow it.
  Value skipped = {};
  Value length = {};
};

/// The row of a view that each of a thread's registers takes. Those from `count` on are zeros.
struct GatheredRows {
  Registers rows;
  Value count;
};

/// The axis of the domain that runs along the view's rows in memory.
inline int contiguous_axis(ViewType view) { return view.getTransposed() ? row_axis : column_axis; }

/// How many entries the view has over `matrix` along each axis, with or without its padding.
Point entries_of(ThreadBuilder& b, ViewType view, Point matrix, bool padded);

Registers load_share(ThreadBuilder& b, const Position& position, const BoundView& view, Value tile,
                     const GatheredRows* gathered = nullptr);

/// Asks L2 for the entries that the thread's share of `tile` has in the view.
void prefetch_share(ThreadBuilder& b, const Position& position, const BoundView& view, Value tile);

void store_share(ThreadBuilder& b, const Position& position, const BoundView& view, Value tile,
                 const Registers& elements, const GatheredRows* scattered = nullptr);
/// For each of a thread's rows of `tile`, the element in that row's one of `columns`.
Registers pick_share(ThreadBuilder& b, const Position& position, const BoundView& view, Value tile,
                     const Registers& columns);

/// Zeroes the view's padding, which is shared out among all the threads whatever their tiles.
void zero_padding(ThreadBuilder& b, const Position& position, const BoundView& view);

}  // namespace tilecast::tile
