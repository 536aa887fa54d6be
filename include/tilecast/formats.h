/**
 * The library's tables of element types, recipes, scale layouts and activations.
 *
 * Each function gives row `index` of its table, or null past the last. Rows live as long as the
 * process. Later releases may add rows, and fields at the end of a row.
 */
#ifndef TILECAST_FORMATS_H
#define TILECAST_FORMATS_H

#include <stddef.h>
#include <stdint.h>

#include "tilecast/config.h"
#include "tilecast/status.h"
#include "tilecast/tensor.h"

TILECAST_ENUM(tilecast_dtype_kind){
    TILECAST_KIND_INTEGER = 0,
    /** Holds values without scales. */
    TILECAST_KIND_PLAIN = 1,
    /** Holds the codes of a recipe. */
    TILECAST_KIND_CODE = 2,
    /** Holds only scales, and has no sign. */
    TILECAST_KIND_EXPONENT = 3,
};

typedef struct tilecast_dtype_info {
  tilecast_dtype dtype;
  tilecast_dtype_kind kind;
  const char* name;             /**< In specs, Python and the command: "e4m3". */
  const char* label;            /**< In messages: "E4M3". */
  const char* ir_name;          /**< In tile programs: "f8E4M3FN". */
  const char* array_name;       /**< Of the NumPy or PyTorch dtype that stores it. */
  const char* safetensors_name; /**< Likewise in safetensors files. */
  int32_t bits;                 /**< That an element takes in memory. */
  int32_t exponent_bits;
  int32_t mantissa_bits;
  int32_t has_nan;
  float largest; /**< 0 for integers. */
} tilecast_dtype_info;

/** How a recipe derives its scales, and so which options of a config it uses. */
TILECAST_ENUM(tilecast_scaling){
    /** Given, or from the tensor's amax. */
    TILECAST_SCALING_TENSOR = 0,
    /** Values are divided by amax / largest, as in SGLang. */
    TILECAST_SCALING_GROUP = 1,
    /** Values are multiplied by largest / amax, as in Transformer Engine. */
    TILECAST_SCALING_BLOCK = 2,
    /** A power of two. */
    TILECAST_SCALING_MX = 3,
    /** Narrow block scales, under a global one that follows from the amax slot. */
    TILECAST_SCALING_NVFP4 = 4,
    /** Values are divided by the step between two integer codes. */
    TILECAST_SCALING_INTEGER = 5,
};

typedef struct tilecast_recipe_info {
  tilecast_recipe recipe;
  tilecast_scaling scaling;
  const char* name;      /**< In Python and the command: "fp8-block". */
  const char* spec_name; /**< In specs and manifests: "128x128". */
  const char* label;     /**< In messages: "128x128 block". */
  /** The default dtype of its codes, and the other one; the same twice if there is no other. */
  tilecast_dtype codes[2];
  tilecast_dtype scale_dtype;
  /** The elements that share a scale; 0 is a whole axis. Groups have their default size. */
  int32_t block_rows;
  int32_t block_columns;
  /** Bit n is set if it can have the tilecast_scale_layout n. */
  uint32_t scale_layouts;
  /** Whether a GEMM decodes such weights to BF16, rather than multiply their codes. */
  int32_t decoded;
} tilecast_recipe_info;

typedef struct tilecast_scale_layout_info {
  tilecast_scale_layout layout;
  const char* name; /**< "row-major". */
} tilecast_scale_layout_info;

typedef struct tilecast_activation_info {
  tilecast_activation activation;
  const char* name; /**< "silu". */
  int32_t always_gated;
  /** The defaults of TILECAST_CONFIG_ALPHA and TILECAST_CONFIG_LIMIT; 0 for one that it ignores. */
  float alpha;
  float limit;
} tilecast_activation_info;

TILECAST_API const tilecast_dtype_info* tilecast_dtype_table(size_t index);
TILECAST_API const tilecast_recipe_info* tilecast_recipe_table(size_t index);
TILECAST_API const tilecast_scale_layout_info* tilecast_scale_layout_table(size_t index);
TILECAST_API const tilecast_activation_info* tilecast_activation_table(size_t index);

#endif
