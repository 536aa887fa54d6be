/**
 * A mixture-of-experts layer, and its parts. docs/formats.md gives the arithmetic.
 *
 * Expert ids, routing weights and inverse maps are [tokens, top_k]. An id counts from
 * TILECAST_CONFIG_FIRST_EXPERT, and one outside this rank's experts, such as -1, is skipped.
 *
 * Only kernels read ids, counts and offsets, so a graph replay follows their new contents.
 * Ordering, threads, graphs, compiling and failure are as in quantize.h.
 */
#ifndef TILECAST_MOE_H
#define TILECAST_MOE_H

#include <stddef.h>
#include <stdint.h>

#include "tilecast/config.h"
#include "tilecast/device.h"
#include "tilecast/status.h"
#include "tilecast/tensor.h"

/**
 * Runs a layer: routes, quantizes `input` [tokens, hidden] if the weights ask for it, multiplies by
 * `fc1_weights` [experts, 2 * intermediate, hidden], applies SwiGLU, multiplies by `fc2_weights`
 * [experts, hidden, intermediate], and sums each token's results by routing weight into `output`
 * [tokens, hidden], which may be exactly the input.
 *
 * TILECAST_CONFIG_ACTIVATION, if it is set, takes the place of SwiGLU. Unless that is gated,
 * `fc1_weights` is [experts, intermediate, hidden].
 *
 * The weights are in any format and order that gemm.h lists. Those from tilecast_repack() decide an
 * automatic TILECAST_CONFIG_MOE_FORMAT: FP8 per row, or unquantized.
 *
 * On compute capability 9.0, up to 8 tokens take two launches, if there are at most 512 experts,
 * and the weights are in 16 bits, or FP8 blocks, or repacked for 16-bit activations.
 */
TILECAST_API tilecast_status tilecast_moe(tilecast_tensor input, tilecast_tensor expert_ids,
                                          tilecast_tensor routing_weights,
                                          tilecast_tensor fc1_weights, tilecast_tensor fc2_weights,
                                          tilecast_tensor output, tilecast_config config,
                                          tilecast_stream stream);

/** Gives the bytes of TILECAST_CONFIG_WORKSPACE that the layer needs. Addresses may be null. */
TILECAST_API tilecast_status tilecast_moe_workspace_size(
    tilecast_tensor input, tilecast_tensor expert_ids, tilecast_tensor routing_weights,
    tilecast_tensor fc1_weights, tilecast_tensor fc2_weights, tilecast_tensor output,
    tilecast_config config, size_t* bytes);

/**
 * The same layer, with the ids and weights that tilecast_moe_top_k() would give. Shared experts are
 * the last of the weights. If those are only a share of the router's experts, there can be none,
 * and TILECAST_CONFIG_ALL_EXPERTS gives the router's count.
 */
TILECAST_API tilecast_status tilecast_moe_from_logits(tilecast_tensor input, tilecast_tensor logits,
                                                      int64_t top_k, tilecast_tensor fc1_weights,
                                                      tilecast_tensor fc2_weights,
                                                      tilecast_tensor output,
                                                      tilecast_config config,
                                                      tilecast_stream stream);

TILECAST_API tilecast_status tilecast_moe_from_logits_workspace_size(
    tilecast_tensor input, tilecast_tensor logits, int64_t top_k, tilecast_tensor fc1_weights,
    tilecast_tensor fc2_weights, tilecast_tensor output, tilecast_config config, size_t* bytes);

/**
 * Chooses each token's `top_k` experts by the config's router, from FP32, FP16 or BF16 `logits`
 * [tokens, experts]. The best comes first, the lower id wins a tie, and NaN counts as the best.
 * `expert_ids` are INT32 or INT64, and `routing_weights` FP32. Their last slots are those of the
 * shared experts. There are at most 1024 experts, and 32 slots.
 */
TILECAST_API tilecast_status tilecast_moe_top_k(tilecast_tensor logits, int64_t top_k,
                                                tilecast_tensor expert_ids,
                                                tilecast_tensor routing_weights,
                                                tilecast_config config, tilecast_stream stream);

/** Gives the tile size that the layer chooses, where `experts` are those of all ranks. */
TILECAST_API tilecast_status tilecast_moe_tile_size(int64_t tokens, int64_t top_k, int64_t experts,
                                                    int64_t* tile_size);

/** Gives a length of the tables that any routing fits in, even if tokens name an expert twice. */
TILECAST_API tilecast_status tilecast_moe_most_tiles(int64_t tokens, int64_t top_k, int64_t experts,
                                                     int64_t tile_size, int64_t* tiles);

/**
 * Sorts INT32 or INT64 `expert_ids` by expert, then token, then slot. Writes the config's route map
 * and four tables for its tile size, as tilecast_batched_gemm() reads them, and to the INT32
 * `inverse_map` each id's row, or -1 if the id is skipped.
 *
 * Tables shorter than tilecast_moe_most_tiles() are refused.
 */
TILECAST_API tilecast_status tilecast_moe_route(tilecast_tensor expert_ids, int64_t experts,
                                                tilecast_tensor inverse_map, tilecast_config config,
                                                tilecast_stream stream);

/** Gives the bytes of TILECAST_CONFIG_WORKSPACE that routing needs: 0 up to 32,768 ids. */
TILECAST_API tilecast_status tilecast_moe_route_workspace_size(tilecast_tensor expert_ids,
                                                               int64_t experts, size_t* bytes);

/**
 * Writes the config's four tables from INT32 or INT64 `counts` [experts]. A negative count is 0,
 * and rows that the tables have no room for are dropped. If the config has a route map, it is
 * written too, for activations in which the experts' rows lie back to back with no padding.
 */
TILECAST_API tilecast_status tilecast_moe_tables_from_counts(tilecast_tensor counts,
                                                             tilecast_config config,
                                                             tilecast_stream stream);

/** The same from `offsets` [experts + 1]: expert e has rows offsets[e] to offsets[e + 1] - 1. */
TILECAST_API tilecast_status tilecast_moe_tables_from_offsets(tilecast_tensor offsets,
                                                              tilecast_config config,
                                                              tilecast_stream stream);

/**
 * Writes to each row of `output` the sum over its slots, in their order and in FP32, of the routing
 * weight times the row of `rows` that `inverse_map` names. A slot that names no row adds nothing.
 * `rows`, `routing_weights` and `output` are each FP32, FP16 or BF16.
 */
TILECAST_API tilecast_status tilecast_moe_combine(tilecast_tensor rows, tilecast_tensor inverse_map,
                                                  tilecast_tensor routing_weights,
                                                  tilecast_tensor output, tilecast_config config,
                                                  tilecast_stream stream);

#endif
