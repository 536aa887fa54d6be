/**
 * Options of an operation. Wherever a config is taken, null means the defaults.
 *
 * The threading rules are those of tensors. An option that the operation or the output's recipe
 * does not use is ignored.
 */
#ifndef TILECAST_CONFIG_H
#define TILECAST_CONFIG_H

#include <stdint.h>

#include "tilecast/status.h"
#include "tilecast/tensor.h"

typedef struct tilecast_config_handle* tilecast_config;

/** A gated activation gives f(gate) * up, except where `up` is mentioned. */
TILECAST_ENUM(tilecast_activation){
    TILECAST_ACTIVATION_NONE = 0,
    /** The tanh approximation. */
    TILECAST_ACTIVATION_GELU = 1,
    /** x * sigmoid(alpha * x). */
    TILECAST_ACTIVATION_QGELU = 2,
    TILECAST_ACTIVATION_SILU = 3,
    TILECAST_ACTIVATION_RELU = 4,
    /** ReLU, squared. */
    TILECAST_ACTIVATION_SRELU = 5,
    /** qgelu(min(gate, limit)) * (clamp(up, -limit, limit) + 1), as in gpt-oss. Always gated. */
    TILECAST_ACTIVATION_CLAMPED_SWIGLU = 6,
    /** With erf. */
    TILECAST_ACTIVATION_GELU_EXACT = 7,
    /** min(silu(gate), limit) * clamp(up, -limit, limit). Always gated. */
    TILECAST_ACTIVATION_SWIGLU_STEP = 8,
    /**
     * alpha * tanh(gate / alpha) * sigmoid(gate) * limit * tanh(up / limit). Always gated. By
     * default alpha is 1 and limit is infinite, which leaves `up` as it is.
     */
    TILECAST_ACTIVATION_SITU = 9,
};

TILECAST_ENUM(tilecast_norm){
    TILECAST_NORM_NONE = 0,
    TILECAST_NORM_RMS = 1,
    TILECAST_NORM_LAYER = 2,
};

/** Where a gated GEMM's up (linear) and gate rows lie among a batch's n rows of weights. */
TILECAST_ENUM(tilecast_gate_layout){
    /** Up, gate, up, gate and so on, as in TensorRT-LLM. */
    TILECAST_GATE_INTERLEAVED_UP_FIRST = 0,
    /** As in gpt-oss. */
    TILECAST_GATE_INTERLEAVED_GATE_FIRST = 1,
    /** All the up rows, then all the gate rows. */
    TILECAST_GATE_HALVES_UP_FIRST = 2,
    TILECAST_GATE_HALVES_GATE_FIRST = 3,
};

TILECAST_ENUM(tilecast_main_loop){
    /** The fastest that the device has. */
    TILECAST_MAIN_LOOP_AUTO = 0,
    /** TMA and wgmma: compute capability 9.0, and the emulator. */
    TILECAST_MAIN_LOOP_HOPPER = 1,
    /** mma.sync: every device. */
    TILECAST_MAIN_LOOP_PORTABLE = 2,
};

/** Which operand takes the M side of the tensor core's instruction. Results do not depend on it. */
TILECAST_ENUM(tilecast_orientation){
    TILECAST_ORIENTATION_AUTO = 0,
    TILECAST_ORIENTATION_TOKENS_ON_M = 1,
    /** Swap-AB, TensorRT-LLM's transposeMmaOutput. */
    TILECAST_ORIENTATION_CHANNELS_ON_M = 2,
};

/** What tilecast_moe() makes of the activations of its two products. */
TILECAST_ENUM(tilecast_moe_format){
    /** Follows the weights; docs/c-api.md has the table. */
    TILECAST_MOE_FORMAT_AUTO = 0,
    /** The input's dtype. */
    TILECAST_MOE_FORMAT_UNQUANTIZED = 1,
    /** E4M3, with the scales that the two calibration options give. */
    TILECAST_MOE_FORMAT_FP8_PER_TENSOR = 2,
    TILECAST_MOE_FORMAT_FP8_PER_ROW = 3,
    /** E4M3 in groups of 128. */
    TILECAST_MOE_FORMAT_FP8_PER_GROUP = 4,
    TILECAST_MOE_FORMAT_MXFP8 = 5,
    TILECAST_MOE_FORMAT_NVFP4 = 6,
};

/** What a router makes of its logits. */
TILECAST_ENUM(tilecast_scoring){
    TILECAST_SCORING_SOFTMAX = 0,
    TILECAST_SCORING_SIGMOID = 1,
};

/** Each option has one type, and only that type's setter and getter accept it. */
TILECAST_ENUM(tilecast_config_option){
    /** int, 0 (default) or 1: round inverse scales up to powers of two. */
    TILECAST_CONFIG_POWER_OF_TWO_SCALES = 0,
    /** float, at least 0 (default): the floor on amax in blocks and current scaling. */
    TILECAST_CONFIG_AMAX_EPSILON = 1,
    /** tensor, null by default: one FP32 on the device. If it is 1, a call writes nothing. */
    TILECAST_CONFIG_NOOP = 2,
    /** int, 0 (default) or 1: per-tensor and NVFP4 scaling first compute this input's amax. */
    TILECAST_CONFIG_CURRENT_SCALING = 3,
    /** float, finite and at least 0, 1e-10 by default: the floor on amax in groups and rows. */
    TILECAST_CONFIG_GROUP_EPSILON = 4,
    /** float, at most 0: groups and rows clamp to it. By default -infinity: -FP8_MAX. */
    TILECAST_CONFIG_FP8_MIN = 5,
    /**
     * float, at least 2^-16: what a group's or row's amax is mapped to, and its upper clamp. By
     * default +infinity: the output dtype's largest value. A finite value above that is refused.
     */
    TILECAST_CONFIG_FP8_MAX = 6,

    /** int, 0 (default) or 1: MX scales are the OCP specification's floor, not rounded up. */
    TILECAST_CONFIG_MX_FLOOR_SCALES = 7,
    /** int, 0 (default) or 1: NVFP4 blocks are 16x16. Each of their rows stores the scale. */
    TILECAST_CONFIG_NVFP4_2D = 8,
    /** int, 0 (default) or 1: NVFP4 block scales are a * (S * (1/6)), not (a / 6) * S. */
    TILECAST_CONFIG_NVFP4_RECIPROCAL_ORDER = 9,
    /** int, 0 (default) or 1: E2M1 is rounded stochastically. Refused for any other dtype. */
    TILECAST_CONFIG_STOCHASTIC_ROUNDING = 10,
    /** tensor: INT64 [seed, offset] on the device, which is only read. Null (default) is zeros. */
    TILECAST_CONFIG_RANDOM_STATE = 11,
    /**
     * int, 0 (default) or 1: a quantizer writes the bytes of SGLang and Transformer Engine, which
     * turn some NaNs and infinities into finite values. docs/formats.md lists them.
     */
    TILECAST_CONFIG_HIDE_NAN = 53,
    /**
     * int, 0 (default) or 1: an NVFP4 output may lack its amax, and then has a global scale of 1.
     * For values that were scaled already, as by TILECAST_CONFIG_RESULT_SCALE, to at most 2688.
     */
    TILECAST_CONFIG_NVFP4_PRESCALED = 54,

    /*
     * Fusions, in the order in which they apply. Their tensors are null by default, and use the
     * data slot. Matrices among them have the input's dtype.
     */

    /** tensor: added to the input; the sum is rounded to the input's dtype. */
    TILECAST_CONFIG_RESIDUAL = 12,
    /** tensor: gets that sum. May be exactly the residual, or the input. */
    TILECAST_CONFIG_RESIDUAL_OUTPUT = 13,
    /** int, a tilecast_norm: normalizes each row. */
    TILECAST_CONFIG_NORM = 14,
    /** float, at least 0, 1e-5 by default. */
    TILECAST_CONFIG_NORM_EPSILON = 15,
    /** tensor, [width] in FP32, FP16 or BF16; a norm needs it. */
    TILECAST_CONFIG_GAMMA = 16,
    /** tensor, like gamma; optional. */
    TILECAST_CONFIG_BETA = 17,
    /** int, 0 (default) or 1: the norm multiplies by gamma + 1. */
    TILECAST_CONFIG_ZERO_CENTERED_GAMMA = 18,
    /** tensor, FP32 [rows]; optional: gets LayerNorm's means. */
    TILECAST_CONFIG_MEAN = 19,
    /** tensor, FP32 [rows]; optional: gets the norm's reciprocal deviations. */
    TILECAST_CONFIG_RSIGMA = 20,
    /** int, a tilecast_activation. It is also that of a GEMM's epilogue, and of an MoE layer. */
    TILECAST_CONFIG_ACTIVATION = 21,
    /**
     * int, 0 (default) or 1: the activation is gated, and its result half as wide. A quantizer's
     * rows are then [gate | up], with no residual or norm; a GEMM's follow its gate layout.
     */
    TILECAST_CONFIG_GATED = 22,
    /** float, not NaN: the activation's alpha, by default 1.702 unless it says otherwise. */
    TILECAST_CONFIG_ALPHA = 23,
    /** float, not NaN: the activation's limit, by default 7 unless it says otherwise. */
    TILECAST_CONFIG_LIMIT = 24,
    /**
     * tensor, in the shape of the activation's or the norm's result: selects the backward form of
     * that one, whose output is the input's gradient. Not with both, a residual or beta.
     */
    TILECAST_CONFIG_GRADIENT = 25,
    /**
     * tensor, INT32 [rows of the output]: the row of the input that each one takes. An entry
     * outside the input, such as -1, gives zeros. Not with another fusion.
     */
    TILECAST_CONFIG_GATHER_ROWS = 57,
    /** tensor, [output width] in FP32, FP16 or BF16: gets the column sums of the result. */
    TILECAST_CONFIG_BIAS_GRADIENT = 26,
    /** tensors, likewise: get the gradients of gamma and beta, in a norm's backward form. */
    TILECAST_CONFIG_GAMMA_GRADIENT = 59,
    TILECAST_CONFIG_BETA_GRADIENT = 60,
    /**
     * int, 0 (default) or 1: the columnwise direction is that of the 16-point Hadamard transform
     * down the columns. Rows must be a multiple of 16.
     */
    TILECAST_CONFIG_HADAMARD = 27,
    /** int, 0 (default) to 65,535: bit k negates input k of the transform. */
    TILECAST_CONFIG_HADAMARD_SIGNS = 28,
    /**
     * tensor, dense BF16 [16, 16]: the transform itself, with a row for each input. Kernels take
     * the signs of its first column in place of TILECAST_CONFIG_HADAMARD_SIGNS.
     */
    TILECAST_CONFIG_HADAMARD_MATRIX = 52,

    /**
     * tensor, dense, of any dtype: scratch memory of the bytes that the call's query gives, at
     * any address. By default the library provides it.
     */
    TILECAST_CONFIG_WORKSPACE = 29,

    /** int, 0 (default) or 1: delayed scaling follows the newest amax, not the largest. */
    TILECAST_CONFIG_MOST_RECENT_AMAX = 30,
    /** float, not NaN, 0 by default: delayed scaling leaves a headroom of 2^margin. */
    TILECAST_CONFIG_MARGIN = 31,

    /*
     * The epilogue of a GEMM, in the order in which it applies. Tensors here and below
     * are null by default, use the data slot, and are dense. Those "for each batch" are FP32
     * [batches], or [1] for all.
     */

    /** tensor, FP32, FP16 or BF16 [rows of the activations]: multiplies each row. */
    TILECAST_CONFIG_TOKEN_SCALES = 32,
    /** tensor, FP32 [batches, n]: multiplies each column. */
    TILECAST_CONFIG_CHANNEL_SCALES = 33,
    /** tensor, FP32, FP16 or BF16 [batches, n]: is added to each column. */
    TILECAST_CONFIG_BIAS = 34,
    /**
     * int, 0 (default) or 1: short for a gated TILECAST_ACTIVATION_SILU. Only that activation takes
     * the four tensors below, with which it is (up + beta) * gate * sigmoid(alpha * gate).
     */
    TILECAST_CONFIG_SWIGLU = 35,
    /** int, a tilecast_gate_layout. Channel scales, bias and weight scales follow the weights. */
    TILECAST_CONFIG_GATE_LAYOUT = 36,
    /** tensor, for each batch: SwiGLU first clamps up to +-limit, and gate to at most limit. */
    TILECAST_CONFIG_SWIGLU_LIMIT = 37,
    /** tensor, for each batch: multiplies the clamped gate. TensorRT-LLM's scaleGateC. */
    TILECAST_CONFIG_GATE_SCALE = 38,
    /** tensor, for each batch; 1 by default. */
    TILECAST_CONFIG_SWIGLU_ALPHA = 39,
    /** tensor, for each batch; 0 by default. */
    TILECAST_CONFIG_SWIGLU_BETA = 40,
    /** tensor, for each batch: multiplies the result. TensorRT-LLM's scaleC. */
    TILECAST_CONFIG_RESULT_SCALE = 41,
    /** int, 0 (default) or 1: the result is added to an FP32, FP16 or BF16 output, in FP32. */
    TILECAST_CONFIG_ACCUMULATE = 55,
    /**
     * int, 0 (default) or 1: FP8 tensor cores sum all of k where no scale changes along it, as with
     * cuBLASLt's fast accumulation. They keep about 14 bits, so long sums are less exact.
     */
    TILECAST_CONFIG_FAST_ACCUMULATION = 56,
    /** int, 0 (default) or 1: tilecast_gemm() gives each batch of the tables its own range of k. */
    TILECAST_CONFIG_GROUPED_ALONG_K = 58,
    /** ints, 0 (default) or 1: 16-bit activations are [k, m], and each batch's weights [k, n]. */
    TILECAST_CONFIG_TRANSPOSED_ACTIVATIONS = 61,
    TILECAST_CONFIG_TRANSPOSED_WEIGHTS = 62,

    /* The batches of tilecast_batched_gemm(). */

    /** int, a multiple of 8 from 8 (default) to 256: the rows of a tile, the unit of padding. */
    TILECAST_CONFIG_TILE_SIZE = 42,
    /**
     * tensor, INT32 [rows of the output]: the row of the activations that each one takes. Entries
     * of padding rows are not followed; any other outside the activations gives a row of zeros.
     */
    TILECAST_CONFIG_ROUTE_MAP = 43,
    /** tensor, INT32 [most tiles]: each tile's batch. TensorRT-LLM's ctaIdxXyToBatchIdx. */
    TILECAST_CONFIG_TILE_BATCHES = 44,
    /** tensor, likewise: the row of the output where its real rows end. ctaIdxXyToMnLimit. */
    TILECAST_CONFIG_TILE_LIMITS = 45,
    /** tensor, INT32 [1]: the tiles that are in use. numNonExitingCtas. */
    TILECAST_CONFIG_LIVE_TILES = 46,
    /** tensor, INT32 [1]: their rows, padding included. totalNumPaddedTokens. */
    TILECAST_CONFIG_PADDED_ROWS = 47,
    /**
     * int, 0 (default) or 1: column-major scales of padded rows are [blocks, P] for the P that
     * TILECAST_CONFIG_PADDED_ROWS holds, as in TensorRT-LLM, and their slot's shape is a capacity.
     */
    TILECAST_CONFIG_SCALES_FOLLOW_PADDED_ROWS = 48,

    /* The choice of a product's kernel. */

    /** int, a tilecast_main_loop. */
    TILECAST_CONFIG_MAIN_LOOP = 49,
    /** int, a tilecast_orientation. */
    TILECAST_CONFIG_ORIENTATION = 50,
    /**
     * int: one of tilecast_gemm_schedules(), or -1 (default) for the first of them. A number means
     * the same schedule for every product, device and release.
     */
    TILECAST_CONFIG_GEMM_SCHEDULE = 51,

    /* Mixtures of experts: moe.h. */

    /** int, 0 (default) to 2^31 - 1: the id of this rank's first expert. */
    TILECAST_CONFIG_FIRST_EXPERT = 64,
    /** int, likewise: the experts of all ranks, if not 0. It only steers the default tile size. */
    TILECAST_CONFIG_ALL_EXPERTS = 65,
    /** int, a multiple of 8 up to 256: the layer's tile size. 0 (default) chooses one. */
    TILECAST_CONFIG_MOE_TILE_SIZE = 66,
    /** int, a tilecast_moe_format. */
    TILECAST_CONFIG_MOE_FORMAT = 67,
    /**
     * tensor, one FP32: for the first product's activations, the scale of per-tensor FP8 or the
     * amax of NVFP4. Those formats need it.
     */
    TILECAST_CONFIG_FC1_CALIBRATION = 68,
    /** tensor: likewise for the second product's. */
    TILECAST_CONFIG_FC2_CALIBRATION = 69,
    /** tensor, like TILECAST_CONFIG_BIAS, which is the first product's. */
    TILECAST_CONFIG_FC2_BIAS = 70,
    /** int, like TILECAST_CONFIG_GEMM_SCHEDULE, which is the first product's. */
    TILECAST_CONFIG_FC2_SCHEDULE = 71,

    /*
     * A GEMM's padded operands, whose shapes stay n and k. The padding and its scales may hold
     * anything. Not for transposed or repacked operands, grouping along k, or users' programs.
     */

    /**
     * int: the weights' rows from this one on count as zeros; 0 (default) means n. All of the
     * output is still written. With a gate it is even, and up and gate have half each.
     */
    TILECAST_CONFIG_VALID_N = 72,
    /** int, a multiple of what k is: only so much of k is summed; 0 (default) means k. */
    TILECAST_CONFIG_VALID_K = 73,

    /**
     * int, a tilecast_moe_format: with FP8_PER_ROW or FP8_PER_GROUP, tilecast_gemm() first
     * quantizes its FP32, FP16 or BF16 activations, as tilecast_quantize() would. On compute
     * capability 9.0, up to 4 rows then still take one launch, in groups with FP8 weights.
     */
    TILECAST_CONFIG_ACTIVATION_FORMAT = 74,

    /* A router, for tilecast_moe_top_k() and tilecast_moe_from_logits(). */

    /** int, a tilecast_scoring. */
    TILECAST_CONFIG_SCORING = 75,
    /** int, 0 or 1 (default): divide a token's routing weights by their sum. */
    TILECAST_CONFIG_RENORMALIZE = 76,
    /** float, finite, 1 by default: then multiplies them. */
    TILECAST_CONFIG_ROUTING_SCALE = 77,
    /** tensor, FP32 [experts]: is added to the scores for the choice, but not for the weights. */
    TILECAST_CONFIG_SCORE_BIAS = 78,
    /** int, 1 (default) to 32: the equal runs that the experts fall into. */
    TILECAST_CONFIG_EXPERT_GROUPS = 79,
    /**
     * int: experts are chosen from only so many groups; needed if there are several. A group counts
     * by its best score, or with a bias by the sum of its best two.
     */
    TILECAST_CONFIG_TOP_GROUPS = 80,
    /** int: so many more experts, whose ids follow the router's, take every token with weight 1. */
    TILECAST_CONFIG_SHARED_EXPERTS = 81,
    /** int, 0 (default) or 1: their weights are instead the sigmoids of the logits' last columns.
     */
    TILECAST_CONFIG_GATED_SHARED_EXPERTS = 82,
};

TILECAST_API tilecast_status tilecast_config_create(tilecast_config* config);

/** Null is ignored. */
TILECAST_API tilecast_status tilecast_config_destroy(tilecast_config config);

TILECAST_API tilecast_status tilecast_config_set_int(tilecast_config config,
                                                     tilecast_config_option option, int64_t value);
TILECAST_API tilecast_status tilecast_config_get_int(tilecast_config config,
                                                     tilecast_config_option option, int64_t* value);

TILECAST_API tilecast_status tilecast_config_set_float(tilecast_config config,
                                                       tilecast_config_option option, float value);
TILECAST_API tilecast_status tilecast_config_get_float(tilecast_config config,
                                                       tilecast_config_option option, float* value);

/** Keeps the handle, not a copy: the tensor must be alive whenever the config is used. */
TILECAST_API tilecast_status tilecast_config_set_tensor(tilecast_config config,
                                                        tilecast_config_option option,
                                                        tilecast_tensor value);
TILECAST_API tilecast_status tilecast_config_get_tensor(tilecast_config config,
                                                        tilecast_config_option option,
                                                        tilecast_tensor* value);

#endif
