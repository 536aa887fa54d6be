// The kernels that write a grouped GEMM's tables, their sizes, and the kernel that undoes them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "codegen/skeletons/route.h"
#include "runtime/gemm/gemm_call.h"
#include "runtime/ops/job.h"

namespace tilecast::runtime {

/// Refuses a slot that is not [tokens, top_k].
void check_slots(NamedSlot ids);
/// Refuses a slot that has not an entry for each slot of each token in `model`.
void check_like_slots(NamedSlot slot, NamedSlot model);

/// Allocates nothing, and looks at no address: `call.device()` checks them all.
class Routing {
 public:
  /// From expert ids.
  Routing(NamedSlot ids, std::int64_t experts, std::int64_t first_expert);
  /// From counts or offsets.
  Routing(NamedSlot sizes, codegen::RouteSource source);

  /// Of the counts that one step leaves for the next.
  [[nodiscard]] std::size_t scratch_bytes() const;

  void bind_tables(const Tables& tables, std::int64_t tile_size);
  void bind_inverse_map(NamedSlot map);

  void add_steps(Plan& plan, std::uint64_t scratch);

  Call call;

 private:
  void describe(codegen::RouteSource source, std::int64_t experts);

  NamedSlot source_;
  codegen::KernelSpec spec_;
  std::int64_t experts_ = 0;
  /// Ids, or with counts or offsets the table entries to write.
  std::int64_t items_ = 0;
};

codegen::KernelSpec route_spec(codegen::RouteSource source, std::int64_t experts, bool int64);
/// Adds the one or two steps that route so many ids, or write so many entries.
void add_routing(Plan& plan, codegen::KernelSpec spec, std::int64_t items, const Call& call);

/// Refuses a slot that is not [tokens, top_k] with a top_k that combine can take.
void check_top_k(NamedSlot slots);

void prepare_combine(Job& job, NamedSlot rows, NamedSlot inverse_map, NamedSlot routing_weights,
                     NamedSlot output);

struct RoutingShape {
  std::int64_t tokens;
  std::int64_t top_k;
  std::int64_t experts;
};

// tilecast/moe.h documents these two. They refuse sizes that no routing can have.
std::int64_t default_tile_size(const RoutingShape& shape);
std::int64_t most_tiles(const RoutingShape& shape, std::int64_t tile_size);

/// `given` unless it is 0, or else the default for the experts of all ranks.
inline std::int64_t layer_tile_size(RoutingShape shape, std::int64_t all_experts,
                                    std::int64_t given) {
  shape.experts = std::max(shape.experts, all_experts);
  return given != 0 ? given : default_tile_size(shape);
}

}  // namespace tilecast::runtime
