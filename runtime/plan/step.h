// One kernel of a plan, with all that it is launched with.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "codegen/skeletons/gemm/arguments.h"
#include "runtime/plan/call.h"
#include "runtime/plan/domain.h"

namespace tilecast::runtime {

/// The start of a list member's own arguments.
using MemberRecord = std::array<std::uint64_t, codegen::record_words>;

struct Step {
  /// As the call asks for it. It has a schedule only if the caller named one.
  codegen::KernelSpec spec;
  Domain domain;  ///< Of a tile program, or of routing.
  Arguments arguments;
  /// What its addresses point into, but for the workspace's parts that no tensor describes.
  std::span<const Buffer> buffers = {};
  std::span<const MemberRecord> members = {};
  /// Of a GEMM, for all its launches. A dense one has a tile for each row.
  codegen::GemmSizes sizes = {};
  std::span<const std::int32_t> batch_rows = {};
  std::span<const Scalar> scalars = {};

  [[nodiscard]] bool is_gemm() const { return spec.operation == codegen::Operation::gemm; }
};

/// Says that the memory at `start` is `distance` bytes further on, modulo 2^64.
struct Move {
  std::uint64_t start = 0;
  std::uint64_t bytes = 0;
  std::uint64_t distance = 0;

  [[nodiscard]] bool holds(std::uint64_t address) const { return address - start < bytes; }
};

/// From the addresses that steps were bound to, to those that they run on.
struct Relocation {
  std::span<const Move> moves;  ///< Apart, and in rising order.
  Move workspace = {};

  [[nodiscard]] std::uint64_t operator()(std::uint64_t address) const {
    if (workspace.holds(address)) return address + workspace.distance;
    const auto after = std::ranges::upper_bound(moves, address, {}, &Move::start);
    const bool moved = after != moves.begin() && after[-1].holds(address);
    return moved ? address + after[-1].distance : address;
  }
  void apply(Arguments& arguments) const;
  void apply(MemberRecord& record) const;
};

}  // namespace tilecast::runtime
