// The bare pointers of a job, as BatchedGemmRunner takes them.
#pragma once

#include "tests/gemm/job.h"
#include "tilecast/batched_gemm_runner.hpp"

namespace tilecast::test::products {

using Options = BatchedGemmRunnerOptions;

inline Options options_for(Options options) {
  const auto is_fp8 = [](Dtype dtype) { return dtype == Dtype::E4m3 || dtype == Dtype::E5m2; };
  if (is_fp8(options.dtypeA) && is_fp8(options.dtypeB)) end_without_fp8_mma();
  options.queryDevice = device();
  return options;
}

/// What a caller of the runner holds.
struct Pointers {
  explicit Pointers(const Job& loaded) : job(loaded) {}

  template <class T>
  const T* option(tilecast_config_option which) const {
    tilecast_buffer buffer{};
    if (tilecast_tensor tensor = job.tensor_of(which)) {
      check(tilecast_tensor_get_slot(tensor, TILECAST_SLOT_DATA, &buffer));
    }
    return static_cast<const T*>(buffer.data);
  }

  void run_general(const BatchedGemmRunner& runner) const {
    runner.run(0, n, k, {}, tokens, batches, tiles, a, sf_a, b, sf_b,
               option<void>(TILECAST_CONFIG_TOKEN_SCALES),
               option<void>(TILECAST_CONFIG_CHANNEL_SCALES), scale_c, scale_gate, bias, alpha, beta,
               limit, c, sf_c, route_map, padded_rows, tile_batches, tile_limits, live_tiles,
               workspace, nullptr, device(), -1);
  }

  const Job& job;
  int32_t n = job.product.n;
  int32_t k = job.product.k;
  int32_t tokens = job.product.routed_tokens.value_or(1);
  int32_t batches = job.product.batch_count();
  int32_t tiles = job.product.output_rows() / job.product.tile_size;
  const void* a = job.activations.slot(TILECAST_SLOT_DATA).data;
  const void* sf_a = job.activations.slot(TILECAST_SLOT_SCALE_INV).data;
  const void* b = job.weights.slot(TILECAST_SLOT_DATA).data;
  const void* sf_b = job.weights.slot(TILECAST_SLOT_SCALE_INV).data;
  void* c = job.output.slot(TILECAST_SLOT_DATA).data;
  void* sf_c = job.output.slot(TILECAST_SLOT_SCALE_INV).data;
  const float* scale_c = option<float>(TILECAST_CONFIG_RESULT_SCALE);
  const float* scale_gate = option<float>(TILECAST_CONFIG_GATE_SCALE);
  const float* bias = option<float>(TILECAST_CONFIG_BIAS);
  const float* alpha = option<float>(TILECAST_CONFIG_SWIGLU_ALPHA);
  const float* beta = option<float>(TILECAST_CONFIG_SWIGLU_BETA);
  const float* limit = option<float>(TILECAST_CONFIG_SWIGLU_LIMIT);
  const int32_t* route_map = option<int32_t>(TILECAST_CONFIG_ROUTE_MAP);
  const int32_t* padded_rows = option<int32_t>(TILECAST_CONFIG_PADDED_ROWS);
  const int32_t* tile_batches = option<int32_t>(TILECAST_CONFIG_TILE_BATCHES);
  const int32_t* tile_limits = option<int32_t>(TILECAST_CONFIG_TILE_LIMITS);
  const int32_t* live_tiles = option<int32_t>(TILECAST_CONFIG_LIVE_TILES);
  void* workspace = nullptr;
};

}  // namespace tilecast::test::products
