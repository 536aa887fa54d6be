/** C++17 wrappers of moe.h, which states the contract of each call. They throw tilecast::Error. */
#ifndef TILECAST_MOE_HPP
#define TILECAST_MOE_HPP

#include "tilecast/tilecast.hpp"

namespace tilecast {

inline void moe(const Tensor& input, const Tensor& expert_ids, const Tensor& routing_weights,
                const Tensor& fc1_weights, const Tensor& fc2_weights, const Tensor& output,
                const Config& config, tilecast_stream stream = nullptr) {
  check(tilecast_moe(input.handle(), expert_ids.handle(), routing_weights.handle(),
                     fc1_weights.handle(), fc2_weights.handle(), output.handle(), config.handle(),
                     stream));
}

inline size_t moe_workspace_size(const Tensor& input, const Tensor& expert_ids,
                                 const Tensor& routing_weights, const Tensor& fc1_weights,
                                 const Tensor& fc2_weights, const Tensor& output,
                                 const Config& config) {
  size_t bytes = 0;
  check(tilecast_moe_workspace_size(input.handle(), expert_ids.handle(), routing_weights.handle(),
                                    fc1_weights.handle(), fc2_weights.handle(), output.handle(),
                                    config.handle(), &bytes));
  return bytes;
}

inline void moe_from_logits(const Tensor& input, const Tensor& logits, int64_t top_k,
                            const Tensor& fc1_weights, const Tensor& fc2_weights,
                            const Tensor& output, const Config& config,
                            tilecast_stream stream = nullptr) {
  check(tilecast_moe_from_logits(input.handle(), logits.handle(), top_k, fc1_weights.handle(),
                                 fc2_weights.handle(), output.handle(), config.handle(), stream));
}

inline size_t moe_from_logits_workspace_size(const Tensor& input, const Tensor& logits,
                                             int64_t top_k, const Tensor& fc1_weights,
                                             const Tensor& fc2_weights, const Tensor& output,
                                             const Config& config) {
  size_t bytes = 0;
  check(tilecast_moe_from_logits_workspace_size(input.handle(), logits.handle(), top_k,
                                                fc1_weights.handle(), fc2_weights.handle(),
                                                output.handle(), config.handle(), &bytes));
  return bytes;
}

inline void moe_top_k(const Tensor& logits, int64_t top_k, const Tensor& expert_ids,
                      const Tensor& routing_weights, const Config& config,
                      tilecast_stream stream = nullptr) {
  check(tilecast_moe_top_k(logits.handle(), top_k, expert_ids.handle(), routing_weights.handle(),
                           config.handle(), stream));
}

inline int64_t moe_tile_size(int64_t tokens, int64_t top_k, int64_t experts) {
  int64_t tile_size = 0;
  check(tilecast_moe_tile_size(tokens, top_k, experts, &tile_size));
  return tile_size;
}

inline int64_t moe_most_tiles(int64_t tokens, int64_t top_k, int64_t experts, int64_t tile_size) {
  int64_t tiles = 0;
  check(tilecast_moe_most_tiles(tokens, top_k, experts, tile_size, &tiles));
  return tiles;
}

inline void moe_route(const Tensor& expert_ids, int64_t experts, const Tensor& inverse_map,
                      const Config& config, tilecast_stream stream = nullptr) {
  check(tilecast_moe_route(expert_ids.handle(), experts, inverse_map.handle(), config.handle(),
                           stream));
}

inline size_t moe_route_workspace_size(const Tensor& expert_ids, int64_t experts) {
  size_t bytes = 0;
  check(tilecast_moe_route_workspace_size(expert_ids.handle(), experts, &bytes));
  return bytes;
}

inline void moe_tables_from_counts(const Tensor& counts, const Config& config,
                                   tilecast_stream stream = nullptr) {
  check(tilecast_moe_tables_from_counts(counts.handle(), config.handle(), stream));
}

inline void moe_tables_from_offsets(const Tensor& offsets, const Config& config,
                                    tilecast_stream stream = nullptr) {
  check(tilecast_moe_tables_from_offsets(offsets.handle(), config.handle(), stream));
}

inline void moe_combine(const Tensor& rows, const Tensor& inverse_map,
                        const Tensor& routing_weights, const Tensor& output,
                        tilecast_stream stream = nullptr) {
  check(tilecast_moe_combine(rows.handle(), inverse_map.handle(), routing_weights.handle(),
                             output.handle(), nullptr, stream));
}

}  // namespace tilecast

#endif
