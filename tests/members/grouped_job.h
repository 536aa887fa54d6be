// A grouped tensor's memory and handles, checked member by member against the reference.
#pragma once

#include <map>

#include "tests/support/cases.h"
#include "tests/support/integers.h"

namespace tilecast::test {

/// Which dims slots and offsets are set, and what they promise.
struct Grouping {
  int64_t members = 3;
  bool first_dims = true;
  bool last_dims = false;
  bool offsets = false;
  int64_t alignment = 1;
};

/// Where the members lie.
struct Partition {
  std::vector<int64_t> rows;
  std::vector<int64_t> widths;
  std::vector<int64_t> offsets;
  /// The shape of the data slots.
  std::vector<int64_t> capacity;
};

/// The case's shape gives the dims that all members share, and the most for those that vary. Some
/// members are empty, and some capacity is spare. With offsets they lie backwards, with gaps.
Partition draw_partition(const Case& c, const Grouping& grouping, Random& random);

class GroupedJob {
 public:
  GroupedJob(const Case& c, const Grouping& grouping, const Partition& partition);

  /// Gives the same buffers other members, and resets the outputs.
  void repartition(const Partition& partition);

  tilecast_status quantize(tilecast_stream stream = nullptr) const;
  tilecast_status dequantize() const;
  tilecast_status compute_amax() const;

  // Whether every slot is as that call leaves it. Given `trusted`, only that many members count,
  // and the guard bytes.
  testing::AssertionResult quantized(std::optional<int64_t> trusted = std::nullopt) const;
  testing::AssertionResult dequantized(std::optional<int64_t> trusted = std::nullopt) const;
  testing::AssertionResult has_amax(std::optional<int64_t> trusted = std::nullopt) const;
  testing::AssertionResult untouched() const;

  Integers first_dims;
  Integers last_dims;
  Integers offsets;
  Tensor input = make_tensor();
  Tensor output;
  Tensor restored = make_tensor();
  /// Gives the config.
  QuantizeOutput plain;

 private:
  struct Member {
    Case description;
    int64_t offset;
    Result result;
  };
  /// A slot's elements, as one row.
  struct Slot {
    Matrix initial;
    DeviceMatrix memory;
  };
  using Contents = std::map<tilecast_slot, Matrix>;

  static Slot make_slot(const Matrix& initial);
  void add_slot(tilecast_slot slot, const Matrix& initial, const std::vector<int64_t>& shape);
  Contents contents(bool initial) const;
  testing::AssertionResult holds(const Contents& expected) const;

  Case case_;
  std::vector<Member> members_;
  Slot wide_;
  Slot restored_;
  std::map<tilecast_slot, Slot> slots_;
};

}  // namespace tilecast::test
