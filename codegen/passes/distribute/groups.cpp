// Finds a block's member of a grouped tensor. Sizes come from the device and are not trusted: no
// value makes a kernel leave its buffers.
#include <functional>

#include "codegen/passes/distribute/members.h"

namespace tilecast::tile {
namespace {

bool is_cell(ViewType view) {
  return view.getPer() == Extents{0, 0} && view.getPad() == Extents{1, 1};
}

class MemberFinder {
 public:
  MemberFinder(ThreadBuilder& b, mlir::func::FuncOp kernel, const Group& group)
      : b_(b), kernel_(kernel), group_(group), index_(group.bound[0].getType()) {
    const auto first = llvm::find_if(group.views, std::mem_fn(&BoundView::follows_offsets));
    // A kernel on scales alone has no offsets, so it needs the capacity only if both dims vary.
    capacity_ = first == group.views.end()
                    ? b.wide(group.bound[0])
                    : b.div(b.mul((*first)->pitch, 8), stored_bits((*first)->type.getElement()));
  }

  /// A member, and the sums of sizes() over those before it.
  struct Found {
    Value member;
    Registers before;
  };

  /// Gives the member count for a block past the last member's.
  Found find(Value block) {
    if (group_.dims[0] || group_.dims[1] || group_.offsets) return scan(block);
    const Registers each = sizes(group_.bound);
    const Value member = b_.div(block, each.front());
    return {b_.resize(member, b_.getI32Type()),
            llvm::map_to_vector(each, [&](Value size) { return b_.mul(size, member); })};
  }

  void visit(Value block, Launch::Body body) {
    const Found found = find(block);
    Value usable = b_.less(found.member, group_.members);
    const Point shape = shape_of_member(found.member, usable);
    const Registers size = sizes(shape);
    const Extents align = domain_of(kernel_).getAlign();
    for (const int axis : {row_axis, column_axis}) {
      usable = b_.both(usable, b_.equal(b_.rem(shape[axis], align[axis]), 0));
    }
    for (const auto [i, view] : llvm::enumerate(group_.views)) {
      const mlir::Type element = view->type.getElement();
      if (is_cell(view->type)) {
        view->address = b_.add(view->address, b_.bytes(found.member, element));
        continue;
      }
      const bool placed = group_.offsets && view->follows_offsets;
      const Value start =
          placed ? entry(group_.offsets, found.member, usable) : b_.wide(found.before[i + 1]);
      const std::int64_t run = std::min(view->type.getAlign(), align[contiguous_axis(view->type)]);
      const Value end = b_.bytes(b_.add(start, b_.wide(size[i + 1])), element);
      usable =
          b_.both(usable, b_.both(b_.equal(b_.rem(start, run), 0), b_.at_most(end, view->pitch)));
      view->address = b_.add(view->address, b_.bytes(start, element));
      view->pitch = b_.bytes(line_length(view->type, shape), element);
    }
    b_.when(usable, [&] { body({shape, b_.sub(block, found.before[0]), size[0], found.member}); });
  }

 private:
  Value entry(Value table, Value member, Value exists) {
    return b_.read_i64(table, b_.mul(b_.wide(member), 8), exists);
  }

  /// No rows if the member does not exist, or cannot fit.
  Point shape_of_member(Value member, Value exists) {
    Point shape;
    Value fits = exists;
    for (const int axis : {row_axis, column_axis}) {
      shape[axis] = b_.wide(group_.bound[axis]);
      if (!group_.dims[axis]) continue;
      const Value given = entry(group_.dims[axis], member, exists);
      fits = b_.both(fits, b_.at_most(given, shape[axis]));
      shape[axis] = given;
    }
    if (group_.dims[0] && group_.dims[1]) {
      fits = b_.both(fits, b_.at_most(shape[0], b_.div(capacity_, b_.max(shape[1], 1))));
    }
    if (group_.offsets) {
      const Value start = entry(group_.offsets, member, exists);
      const Value end = b_.add(start, b_.mul(shape[0], shape[1]));
      fits = b_.both(fits, b_.both(b_.at_most(start, capacity_), b_.at_most(end, capacity_)));
    }
    if (group_.dims[1]) fits = b_.both(fits, b_.less(b_.integer(0, b_.getI64Type()), shape[1]));
    const Value zero = b_.integer(0, index_);
    const Value width =
        group_.dims[1] ? b_.select(fits, b_.resize(shape[1], index_), zero) : group_.bound[1];
    return {b_.select(fits, b_.resize(shape[0], index_), zero), width};
  }

  Value line_length(ViewType view, Point shape) {
    const Point entries = entries_of(b_, view, shape, true);
    const int axis = contiguous_axis(view);
    return view.getPacking() == Packing::words ? b_.mul(entries[1 - axis], 4) : entries[axis];
  }

  /// A member's blocks, then its entries in each view.
  Registers sizes(Point shape) {
    Registers all{blocks_for(b_, kernel_, shape)};
    const Value zero = b_.integer(0, index_);
    for (const BoundView* view : group_.views) {
      const Point entries = entries_of(b_, view->type, shape, true);
      const Value size = b_.mul(entries[0], entries[1]);
      const bool spans_rows = view->type.getPer().rows == 0;
      all.push_back(spans_rows ? b_.select(b_.equal(shape[0], 0), zero, size) : size);
    }
    return all;
  }

  /// Each lane takes every 32nd member, and adds up those that end before `block`.
  Found scan(Value block) {
    const Value lane = b_.rem(b_.call("thread_index", b_.getI32Type()), warp_size);
    const Value zero = b_.integer(0, index_);
    // Carried: the blocks of the earlier rounds, the members passed, and the sums of their sizes.
    const Registers totals = b_.loop(
        b_.word(0), group_.members, b_.word(warp_size), Registers(3 + group_.views.size(), zero),
        [&](Value first, mlir::ValueRange carried) {
          const Value member = b_.add(first, lane);
          const Value exists = b_.less(member, group_.members);
          Registers added = sizes(shape_of_member(member, exists));
          const Value end = b_.add(carried[0], b_.run("warp_prefix_sum", index_, added[0]));
          const Value passed = b_.both(exists, b_.at_most(end, block));
          added.insert(added.begin(), b_.integer(1, index_));
          Registers next{b_.run("from_lane_wide", index_, {end, b_.word(warp_size - 1)})};
          for (const auto [sum, size] : llvm::zip(carried.drop_front(), added)) {
            next.push_back(b_.add(sum, b_.select(passed, size, zero)));
          }
          return next;
        });
    Registers sums;
    for (const auto [i, part] : llvm::enumerate(llvm::drop_begin(totals))) {
      const bool unused = i >= 2 && is_cell(group_.views[i - 2]->type);
      sums.push_back(unused ? zero : b_.run("warp_sum", index_, part));
    }
    return {b_.resize(sums.front(), b_.getI32Type()), Registers(llvm::drop_begin(sums))};
  }

  ThreadBuilder& b_;
  mlir::func::FuncOp kernel_;
  const Group& group_;
  mlir::Type index_;
  Value capacity_;  ///< In elements.
};

}  // namespace

void find_in_group(ThreadBuilder& b, mlir::func::FuncOp kernel, const Group& group, Value block,
                   Value blocks, Launch::Body body) {
  MemberFinder finder(b, kernel, group);
  // With one width the host knows a tight bound on the blocks.
  if (!group.dims[column_axis]) return finder.visit(block, body);
  const Value needed = finder.find(b.integer(-1, block.getType())).before.front();
  b.loop(block, needed, blocks, {}, [&](Value next, mlir::ValueRange) {
    finder.visit(next, body);
    return Registers();
  });
}

}  // namespace tilecast::tile
