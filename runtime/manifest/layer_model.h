// A layer that has shapes but no memory, and the shape of one that has.
#pragma once

#include "runtime/manifest/layer_shape.h"
#include "runtime/moe/plan.h"

namespace tilecast::runtime {

class LayerModel {
 public:
  explicit LayerModel(const LayerShape& shape);

  /// Holds until the next one.
  LayerRequest request(std::int64_t tokens);

  /// Refuses what tilecast_moe() would.
  std::vector<PlannedKernel> kernels(std::int64_t tokens) { return plan_kernels(request(tokens)); }

 private:
  /// The tensors that a config can only name by handles.
  struct Options {
    Options();
    Options(const Options&) = delete;
    Options& operator=(const Options&) = delete;
    ~Options();

    std::array<tilecast_tensor, 4> handles{};
  };

  LayerShape shape_;
  Options options_;
  Config config_;
  Tensor input_, expert_ids_, routing_weights_, fc1_weights_, fc2_weights_, output_;
};

/// As much of a valid request as a LayerShape can say.
LayerShape shape_of(const LayerRequest& request);

}  // namespace tilecast::runtime
