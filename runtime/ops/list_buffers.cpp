// Sorting by address parts most buffers. Those that still interleave can be apart only as columns
// of one matrix, so they are sorted again by column. Only what is left is compared in pairs.
#include "runtime/ops/list_buffers.h"

#include <algorithm>

#include "runtime/support/error.h"

namespace tilecast::runtime {

void ListBuffers::add(const Call& call, std::size_t member) {
  const bool is_first = buffers_.empty();
  for (const Buffer& buffer : call.buffers()) {
    // The config's tensors are only read, and each member's own call has them.
    const bool own = buffer.operand < codegen::member_operands;
    if (own)
      intervals_.push_back({buffer.address, buffer.address + buffer.span, buffers_.size(), member});
    if (own || is_first) buffers_.push_back(buffer);
  }
}

/// Visits each run of intervals that are linked by overlaps, if any of its buffers is written.
template <class Visit>
void ListBuffers::for_each_written_run(std::span<Interval> intervals, Visit visit) const {
  std::ranges::sort(intervals, {}, &Interval::start);
  const auto is_written = [&](const Interval& interval) {
    return buffers_[interval.buffer].access == Access::write;
  };
  while (!intervals.empty()) {
    std::size_t count = 1;
    for (std::uint64_t end = intervals[0].end;
         count < intervals.size() && intervals[count].start < end; ++count) {
      end = std::max(end, intervals[count].end);
    }
    const std::span<Interval> run = intervals.first(count);
    if (count > 1 && std::ranges::any_of(run, is_written)) visit(run);
    intervals = intervals.subspan(count);
  }
}

/// Returns false, and spoils the intervals, unless the buffers are all parts of one matrix.
bool ListBuffers::measure_in_columns(std::span<Interval> run) const {
  const Buffer& first = buffers_[run.front().buffer];
  for (Interval& interval : run) {
    const Buffer& bound = buffers_[interval.buffer];
    interval.start = (bound.address - first.address) % first.pitch;
    interval.end = interval.start + bound.row_bytes;
    const bool one_row = bound.span == bound.row_bytes;
    if (interval.end > first.pitch || (!one_row && bound.pitch != first.pitch)) return false;
  }
  return true;
}

void ListBuffers::check_pairs(std::span<Interval> run) const {
  const auto address_of = [&](const Interval& interval) {
    return buffers_[interval.buffer].address;
  };
  std::ranges::sort(run, {}, address_of);
  for (auto low = run.begin(); low != run.end(); ++low) {
    const Buffer& one = buffers_[low->buffer];
    const std::uint64_t end = one.address + one.span;
    for (auto high = low + 1; high != run.end() && address_of(*high) < end; ++high) {
      const Buffer& other = buffers_[high->buffer];
      const bool written = one.access == Access::write || other.access == Access::write;
      if (written && low->member != high->member && one.overlaps(other)) {
        const auto [earlier, later] = std::ranges::minmax(*low, *high, {}, &Interval::member);
        refuse("list member {}: {} overlaps {} of member {}, but what a member writes is its own",
               later.member, buffers_[later.buffer].name(), buffers_[earlier.buffer].name(),
               earlier.member);
      }
    }
  }
}

void ListBuffers::check_apart() {
  for_each_written_run({intervals_.data(), intervals_.size()}, [&](std::span<Interval> run) {
    if (!measure_in_columns(run)) return check_pairs(run);
    for_each_written_run(run, [&](std::span<Interval> column) { check_pairs(column); });
  });
}

}  // namespace tilecast::runtime
