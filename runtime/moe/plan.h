// A layer's sizes and formats, and the tensors that pass between its kernels.
#pragma once

#include <utility>
#include <vector>

#include "runtime/gemm/planned.h"
#include "runtime/moe/formats.h"
#include "runtime/moe/routing.h"

namespace tilecast::runtime {

/// The arguments of tilecast_moe().
struct LayerRequest {
  NamedTensor input;
  NamedSlot expert_ids;
  NamedSlot routing_weights;
  NamedTensor fc1_weights;
  NamedTensor fc2_weights;
  NamedSlot output;
  const Config& config;
};

/// Allocates nothing, and looks at no address. The tensors that are not needed stay empty.
class LayerPlan {
 public:
  /// Refuses shapes and formats that do not go together.
  explicit LayerPlan(const LayerRequest& request);

  [[nodiscard]] std::size_t workspace_size() const;

  /// Gives the tensors and the scratch memory their addresses.
  void place(char* workspace, tilecast_device device);

  Routing routing;
  std::int64_t tile_size = 0;
  Tensor route_map, tile_batches, tile_limits, live_tiles, padded_rows, inverse_map;
  Tensor quantized_input;
  /// The first product's result, where a row's scale needs more of it than one tile has.
  Tensor unquantized_intermediate;
  Tensor intermediate;
  Tensor expert_outputs;
  const void* routing_scratch = nullptr;
  /// For MX or NVFP4 activations as BF16. The two products take turns.
  const void* dequantized = nullptr;

 private:
  void add(Tensor& tensor, tilecast_slot slot, const tilecast_buffer& shape);
  void add(Tensor& tensor, const ActivationFormat& format, std::int64_t rows, std::int64_t width);

  /// Slots with their offsets in the workspace.
  boost::container::static_vector<std::pair<Slot*, std::size_t>, 12> parts_;
  std::size_t bytes_ = 0;
};

void run_layer(const LayerRequest& request, tilecast_stream stream);

/// What run_layer() would launch for at least one token. Looks at no memory.
std::vector<PlannedKernel> plan_kernels(const LayerRequest& request);

}  // namespace tilecast::runtime
