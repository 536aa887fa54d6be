// The kernels that write a batched product's tables.
#pragma once

#include <boost/container/static_vector.hpp>
#include <span>

#include "codegen/moe/routing.h"
#include "runtime/gemm/product.h"

namespace tilecast::runtime {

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

  /// Takes a kernel for each of `specs`.
  void launch(std::span<const Kernel* const> kernels, const void* scratch, tilecast_stream stream);

  boost::container::static_vector<codegen::KernelSpec, 2> specs;
  Call call;

 private:
  /// Binds the source, and adds the spec of a single step.
  void describe(codegen::RouteSource source, std::int64_t experts);
  std::uint64_t bind(NamedSlot slot, tilecast_dtype dtype, std::int64_t count, Access access);

  NamedSlot source_;
  codegen::RouteArguments arguments_{};
  std::int64_t blocks_ = 1;
};

// tilecast/moe.h documents these.
void route(NamedSlot ids, std::int64_t experts, NamedSlot inverse_map, const Config& config,
           tilecast_stream stream);
std::size_t route_workspace_size(NamedSlot ids, std::int64_t experts);
void make_tables(NamedSlot sizes, codegen::RouteSource source, const Config& config,
                 tilecast_stream stream);

}  // namespace tilecast::runtime
