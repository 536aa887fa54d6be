// What a tilecast_plan stands for: plans that outlive their calls, and the memory that they use.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/plan/plan.h"
#include "tilecast/plan.h"

namespace tilecast::runtime {

/// Owns what steps point to.
class StepStorage {
 public:
  /// Moves the step's addresses, and points it at copies that live as long as this does.
  void adopt(Step& step, const Relocation& relocation);

 private:
  std::deque<std::vector<Buffer>> buffers_;
  std::deque<std::vector<MemberRecord>> members_;
  std::deque<std::vector<std::int32_t>> batch_rows_;
  std::deque<std::vector<Scalar>> scalars_;
};

/// Buffers that meet, as one stretch of memory that can only move whole.
struct Extent {
  std::uint64_t start = 0;
  std::uint64_t bytes = 0;
  std::span<const Buffer> buffers;

  [[nodiscard]] bool has(Access access) const {
    return std::ranges::count(buffers, access, &Buffer::access) != 0;
  }
};

/// Sorts `buffers`, and gives their extents in rising order.
std::vector<Extent> extents_of(std::span<Buffer> buffers);

class KeptPlan {
 public:
  // tilecast/plan.h documents these three. Without `regions`, end() gives null.
  static void begin();
  static std::unique_ptr<KeptPlan> end(std::optional<std::span<const tilecast_region>> regions);
  void run(std::span<const void* const> addresses, std::optional<std::span<const double>> scalars,
           tilecast_stream stream) const;

  /// This thread's, or null.
  static KeptPlan* being_made();
  void add(const Plan& plan, Device& device, const Kernels& kernels, std::span<const Move> moves);

 private:
  struct Operation {
    Plan plan;
    Device* device;
    Kernels kernels;
    std::uint64_t generation;  ///< Of the choices that led to `kernels`.
  };
  struct Piece : Extent {
    std::uint64_t alignment = 1;
    bool written = false;
    /// Those that hold the start of any of its buffers.
    std::vector<std::size_t> regions = {};
  };

  /// The one operation that has scalars, or null.
  [[nodiscard]] const Operation* taker_of_scalars() const;
  void find_pieces(std::span<const tilecast_region> regions);
  [[nodiscard]] Move move_of(const Piece& piece, std::span<const void* const> addresses) const;

  std::deque<Operation> operations_;
  StepStorage storage_;
  std::vector<Buffer> buffers_;
  std::vector<Piece> pieces_;
  std::vector<std::uint64_t> region_starts_;
};

}  // namespace tilecast::runtime
