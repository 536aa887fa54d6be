// The kernel that chooses tokens' experts from a router's logits.
#pragma once

#include "codegen/skeletons/top_k.h"
#include "runtime/ops/workspace_tensors.h"

namespace tilecast::runtime {

/// Allocates nothing, and looks at no address: `call.device()` checks them all.
class TopK {
 public:
  TopK(NamedSlot given, std::int64_t top_k, const Config& config);

  [[nodiscard]] std::int64_t all_experts() const { return router.experts + router.shared_experts; }
  [[nodiscard]] std::int64_t slots() const { return router.top_k + router.shared_experts; }

  void bind_results(NamedSlot ids, NamedSlot weights);
  /// Refuses a layer's `experts` unless they are the router's, or a share that the config declares.
  void check_experts(std::int64_t experts, const Config& config) const;
  void add_step(Plan& plan) const;

  const NamedSlot logits;
  const NamedSlot bias;  ///< May have no slot.
  const codegen::Router router;
  Call call;

 private:
  bool int64_ = false;
};

/// With room for `experts`, which count the shared ones.
codegen::KernelSpec top_k_spec(codegen::Format logits, std::int64_t experts, bool int64);

/// That of a step which TopK added.
codegen::Router router_of(const Step& top_k);

}  // namespace tilecast::runtime
