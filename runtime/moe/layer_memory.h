// A layer's sizes and formats, and the tensors that pass between its kernels.
#pragma once

#include "runtime/moe/few_tokens.h"
#include "runtime/moe/formats.h"
#include "runtime/moe/routing.h"
#include "runtime/moe/top_k.h"

namespace tilecast::runtime {

/// The ids and routing weights that a layer works out from logits, at the start of its workspace.
struct Choices {
  Choices(NamedSlot logits, std::int64_t count, const Config& config);

  TopK top_k;
  Tensor ids, weights;
  WorkspaceTensors workspace;
};

/// The arguments of tilecast_moe().
struct LayerRequest {
  NamedTensor input;
  NamedSlot expert_ids;
  NamedSlot routing_weights;
  NamedTensor fc1_weights;
  NamedTensor fc2_weights;
  NamedSlot output;
  const Config& config;
  const Choices* choices = nullptr;  ///< If the ids and routing weights are those.

  [[nodiscard]] std::int64_t all_experts() const {
    return choices != nullptr ? choices->top_k.all_experts() : config.all_experts;
  }
};

/// Allocates nothing, and looks at no address. The tensors lie from `workspace_start`, and those
/// that are not needed stay empty.
class LayerMemory {
 public:
  /// Refuses shapes and formats that do not go together.
  explicit LayerMemory(const LayerRequest& request);

  [[nodiscard]] std::size_t workspace_size() const;

  codegen::Gemm activation;  ///< Has only that of the first GEMM.
  Routing routing;
  std::int64_t tile_size = 0;
  Tensor route_map, tile_batches, tile_limits, live_tiles, padded_rows, inverse_map;
  Tensor quantized_input;
  /// The first GEMM's result, where a row's scale needs more of it than one tile has.
  Tensor unquantized_intermediate;
  Tensor intermediate;
  Tensor expert_outputs;
  /// For MX or NVFP4 activations as BF16, and weights that the call repacks. The GEMMs take turns.
  std::uint64_t converted = 0;
  std::uint64_t routing_scratch = 0;
  FewTokensMemory few_tokens;

 private:
  WorkspaceTensors workspace_;
};

void run_layer(const LayerRequest& request, tilecast_stream stream);

}  // namespace tilecast::runtime
