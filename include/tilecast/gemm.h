/**
 * Dense and grouped (mixture-of-experts) GEMMs. docs/formats.md gives the arithmetic.
 *
 * The operands are activations [rows, k] and weights [n, k] for each batch, as checkpoints hold
 * them, with rows that start at multiples of 16 bytes. n and k are multiples of 16, and k of 32
 * with 4-bit weights. The operands are one of:
 *
 * - Both BF16, or both FP16. With no gate, TILECAST_CONFIG_TRANSPOSED_WEIGHTS takes weights of
 *   [k, n], and TILECAST_CONFIG_TRANSPOSED_ACTIVATIONS, in tilecast_gemm() only, activations of
 *   [k, m], where m is a multiple of 16.
 * - Both FP8, scaled by the inverse scales that their recipes give them: each per-tensor (optional)
 *   or per-row, or else activations in groups or blocks of 1x128 with weights in those or in blocks
 *   of 128x128.
 * - MX, NVFP4 or INT4 weights with E4M3 activations per-tensor, per-row, or in groups or blocks of
 *   1x128 (W4A8).
 * - Those weights, or FP8 ones in the recipes above, with BF16, FP16, MX or NVFP4 activations. The
 *   last two are first dequantized into TILECAST_CONFIG_WORKSPACE, or the library's own memory.
 *
 * In the last two cases, repack the weights once with tilecast_repack(). A call repacks weights in
 * the standard order into its workspace, but for MX and NVFP4 ones with BF16, MX or NVFP4
 * activations, which it reads as they are.
 *
 * The output is FP32, FP16 or BF16, or is quantized as by tilecast_quantize(): to FP8 per-tensor or
 * in groups or blocks of 1x128, or to MX or NVFP4. Its width is n, or n / 2 with a gated
 * activation.
 *
 * Ordering, threads, graphs, compiling and failure are as in quantize.h.
 */
#ifndef TILECAST_GEMM_H
#define TILECAST_GEMM_H

#include <stddef.h>
#include <stdint.h>

#include "tilecast/config.h"
#include "tilecast/device.h"
#include "tilecast/status.h"
#include "tilecast/tensor.h"

/**
 * Multiplies `activations` [m, k] by the transpose of `weights` [n, k].
 *
 * With TILECAST_CONFIG_GROUPED_ALONG_K it gives experts' weight gradients. k is then the padded
 * rows of the config's four tables, with a tile size of 128 or 256. Each matrix of `output`
 * [batches, m, n] is the sum over all the columns of its batch's tiles, and zero if it has none.
 * TILECAST_CONFIG_GATHER_ROWS makes such operands, with zeros as padding. m is a multiple of 16.
 * Both operands have the same 16-bit dtype or are FP8, but not per-row, and the output is not
 * quantized.
 */
TILECAST_API tilecast_status tilecast_gemm(tilecast_tensor activations, tilecast_tensor weights,
                                           tilecast_tensor output, tilecast_config config,
                                           tilecast_stream stream);

/**
 * Multiplies each batch's rows by its matrix in `weights` [batches, n, k], in one launch.
 *
 * Batches lie back to back in `output`, each rounded up to TILECAST_CONFIG_TILE_SIZE rows. So they
 * do in `activations`, unless TILECAST_CONFIG_ROUTE_MAP picks their rows. Padding rows may hold
 * anything on input, and hold anything on output.
 *
 * `batch_rows` has each batch's real rows, on the host; it is read before the call returns, and
 * takes a launch for each 512. If it is null, the config's four tables give them on the device,
 * where only the kernel reads them, and skips tiles of a batch that does not exist. The output, and
 * activations that are not routed, are refused unless they have the rows of every tile in the
 * tables, and a route map unless it has exactly an entry for each of those rows.
 */
TILECAST_API tilecast_status tilecast_batched_gemm(tilecast_tensor activations,
                                                   tilecast_tensor weights, tilecast_tensor output,
                                                   const int32_t* batch_rows,
                                                   tilecast_config config, tilecast_stream stream);

/*
 * The queries take the arguments of either call: weights of rank 2 mean tilecast_gemm(). They
 * launch and compile nothing, and addresses may be null.
 */

/**
 * Gives the bytes of TILECAST_CONFIG_WORKSPACE needed: 0 unless the call quantizes or dequantizes
 * activations, or repacks weights.
 */
TILECAST_API tilecast_status tilecast_gemm_workspace_size(tilecast_tensor activations,
                                                          tilecast_tensor weights,
                                                          tilecast_tensor output,
                                                          const int32_t* batch_rows,
                                                          tilecast_config config, size_t* bytes);

/**
 * Lists the values of TILECAST_CONFIG_GEMM_SCHEDULE that are worth trying, the default first and
 * the rest by estimated time. Sets `*count` to their number, and writes at most `capacity` of them.
 */
TILECAST_API tilecast_status tilecast_gemm_schedules(tilecast_tensor activations,
                                                     tilecast_tensor weights,
                                                     tilecast_tensor output,
                                                     const int32_t* batch_rows,
                                                     tilecast_config config, int64_t* schedules,
                                                     size_t capacity, size_t* count);

/**
 * Gives the spec of the kernel that multiplies (docs/deployment.md), which tilecast_emit()
 * takes. Free it with tilecast_bytes_free().
 */
TILECAST_API tilecast_status tilecast_gemm_spec(tilecast_tensor activations,
                                                tilecast_tensor weights, tilecast_tensor output,
                                                const int32_t* batch_rows, tilecast_config config,
                                                char** spec);

#endif
