// The memory of all the members of a list, which run side by side and in no order.
#pragma once

#include <boost/container/small_vector.hpp>
#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/plan/call.h"

namespace tilecast::runtime {

/// Allocates nothing for a list of one launch.
class ListBuffers {
 public:
  /// `call` has been checked by itself.
  void add(const Call& call, std::size_t member);

  /// Refuses a buffer that one member writes, and that overlaps any of another's.
  void check_apart();
  [[nodiscard]] std::span<const Buffer> all() const { return {buffers_.data(), buffers_.size()}; }

 private:
  /// Where a buffer lies along one axis: first among addresses, then among columns.
  struct Interval {
    std::uint64_t start;
    std::uint64_t end;
    std::size_t buffer;
    std::size_t member;
  };

  template <class Visit>
  void for_each_written_run(std::span<Interval> intervals, Visit visit) const;
  bool measure_in_columns(std::span<Interval> run) const;
  void check_pairs(std::span<Interval> run) const;

  static constexpr std::size_t room =
      codegen::max_list_members * codegen::member_operands + codegen::max_operands;

  boost::container::small_vector<Buffer, room> buffers_;
  boost::container::small_vector<Interval, room> intervals_;
};

}  // namespace tilecast::runtime
