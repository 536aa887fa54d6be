// The description of any matrix product, from which the harness makes data, calls and a reference.
#pragma once

#include <optional>
#include <ostream>
#include <vector>

#include "tests/reference/activations.h"
#include "tests/support/cases.h"

namespace tilecast::test::products {

/// What an operand has an inverse scale for.
enum class Scaled {
  no,
  tensor,
  /// Per-tensor weights, with a scale for each batch.
  batch,
  row,
  /// TILECAST_RECIPE_PER_GROUP, in groups of 128, for weights too.
  groups,
  /// 1x128 for activations, 128x128 for weights.
  blocks,
  /// MXFP8, MXFP6 or MXFP4, by the dtype.
  mx,
  nvfp4,
  /// The INT4 recipe, with zero points if the dtype is UINT4.
  integers,
};

/// What the amax slot of an NVFP4 operand holds.
enum class Amax { none, one, each_batch };

struct Format {
  tilecast_dtype dtype = bf16;
  Scaled scaled = Scaled::no;
  tilecast_scale_layout layout = TILECAST_SCALES_ROW_MAJOR;
  Placement placement = {};
  Amax amax = Amax::none;
  /// MX and NVFP4 weights: scales lie as if each batch had been quantized by itself.
  bool pads_each_batch = false;
  Placement scale_placement = {};
  // These two are INT4's.
  int64_t group = 128;
  tilecast_dtype scale_dtype = bf16;

  bool is_micro() const { return scaled == Scaled::mx || scaled == Scaled::nvfp4; }
  /// Of weights: whether each row has scales of its own along k.
  bool has_row_blocks() const { return is_micro() || scaled == Scaled::integers; }
  bool has_blocks() const { return scaled == Scaled::groups || scaled == Scaled::blocks; }
};

struct Inputs {
  Format activations = {};
  Format weights = {};
};

inline constexpr Inputs both_bf16{{bf16}, {bf16}};
inline constexpr Inputs both_fp16{{fp16}, {fp16}};
inline constexpr Inputs fp8_per_tensor{{e4m3, Scaled::tensor}, {e4m3, Scaled::batch}};
inline constexpr Inputs fp8_per_row{{e4m3, Scaled::row}, {e4m3, Scaled::row}};
inline constexpr Inputs deepseek{{e4m3, Scaled::groups, TILECAST_SCALES_COLUMN_MAJOR},
                                 {e4m3, Scaled::blocks}};

inline constexpr Inputs both_in_groups{deepseek.activations, deepseek.activations};

inline constexpr auto padded = TILECAST_SCALES_PADDED;
inline constexpr auto swizzled_128x4 = TILECAST_SCALES_SWIZZLED_128X4;
inline constexpr auto swizzled_8x4 = TILECAST_SCALES_SWIZZLED_8X4;

inline constexpr Format mxfp8_weights{e4m3, Scaled::mx, swizzled_128x4};
inline constexpr Format mxfp4_weights{e2m1, Scaled::mx, swizzled_128x4};
inline constexpr Format nvfp4_weights{e2m1, Scaled::nvfp4, swizzled_128x4, {}, Amax::each_batch};

inline constexpr Format fp8_rows = fp8_per_row.activations;
inline constexpr Format fp8_groups = deepseek.activations;

/// A group that is larger than any k.
inline constexpr int64_t whole_row = 1 << 24;

constexpr Format integer_weights(tilecast_dtype dtype, int64_t group,
                                 tilecast_dtype scale_dtype = bf16) {
  return {.dtype = dtype, .scaled = Scaled::integers, .group = group, .scale_dtype = scale_dtype};
}

inline constexpr Inputs both_mxfp8{{e4m3, Scaled::mx, swizzled_8x4}, mxfp8_weights};
inline constexpr Inputs both_nvfp4{{e2m1, Scaled::nvfp4, swizzled_8x4, {}, Amax::one},
                                   nvfp4_weights};
inline constexpr Inputs bf16_by_mxfp4{{bf16}, mxfp4_weights};
inline constexpr Inputs mxfp8_by_mxfp4{{e4m3, Scaled::mx}, mxfp4_weights};
inline constexpr Inputs bf16_by_nvfp4{{bf16}, nvfp4_weights};

/// The elements of a row that share a scale of this dtype, in the recipes that have blocks.
constexpr int64_t block_width(tilecast_dtype scale_dtype) {
  if (scale_dtype == TILECAST_DTYPE_E8M0) return 32;
  return scale_dtype == e4m3 ? 16 : 128;
}

enum class Batches { one, host, device };

/// The result scale and, with SwiGLU, the limit, gate scale, alpha and beta.
enum class Scalars {
  none,
  /// One of each for all batches.
  shared,
  each_batch,
  /// Alpha 1.702, beta 1 and limit 7 only.
  gpt_oss,
};

struct Epilogue {
  std::optional<tilecast_dtype> token_scales = std::nullopt;
  bool channel_scales = false;
  std::optional<tilecast_dtype> bias = std::nullopt;
  std::optional<tilecast_gate_layout> swiglu = std::nullopt;
  Scalars scalars = Scalars::none;
  /// If set, it takes the place of SwiGLU, or without `swiglu` has no gate.
  reference::Activation activation = {};
};

inline constexpr Scheme groups_of_128{.recipe = TILECAST_RECIPE_PER_GROUP,
                                      .layout = TILECAST_SCALES_COLUMN_MAJOR};

/// A main loop and an orientation.
struct Variant {
  tilecast_main_loop loop = TILECAST_MAIN_LOOP_AUTO;
  tilecast_orientation orientation = TILECAST_ORIENTATION_AUTO;
};

struct Product {
  Inputs inputs = both_bf16;
  int64_t n = 80;
  int64_t k = 272;
  Batches batches = Batches::one;
  /// The real rows of each batch.
  std::vector<int32_t> rows = {37};
  int32_t tile_size = 8;
  /// Batches::device: the tiles that tensors and tables have room for beyond the live ones.
  int32_t spare_tiles = 2;
  /// Batches::host: tensors end with the last batch's real rows.
  bool ends_unpadded = false;
  /// The rows of the activations, if a route map picks among them.
  std::optional<int32_t> routed_tokens = std::nullopt;
  bool scales_follow = false;
  Epilogue epilogue = {};
  Scheme output = {.dtype = bf16};
  /// Whether a per-tensor FP8 output has a slot for its inverse scale.
  bool keeps_scale_inv = true;
  Placement output_placement = {};
  Placement scale_placement = {};
  Variant variant = {};
  int64_t schedule = -1;
  /// The weights are repacked for the activations before the call.
  bool repacked = false;
  bool fast_accumulation = false;
  bool transposed_activations = false;
  bool transposed_weights = false;
  /// Small integers and powers of two, whose sums no order of addition rounds.
  bool exact = false;
  uint64_t seed = 1;

  /// A global scale is divided by 2688, which rounds even exact values.
  bool rounds() const {
    return !exact || inputs.activations.amax != Amax::none || inputs.weights.amax != Amax::none;
  }
  /// MX activations become BF16.
  bool has_fp8_operands() const {
    return reference::is_fp8(inputs.activations.dtype) && !inputs.activations.is_micro();
  }
  tilecast_weight_order order() const {
    return has_fp8_operands() ? TILECAST_ORDER_FOR_FP8 : TILECAST_ORDER_FOR_16_BITS;
  }
  bool decodes_weights() const {
    return inputs.weights.has_row_blocks() ||
           (reference::is_fp8(inputs.weights.dtype) && !has_fp8_operands());
  }
  bool has_one_orientation() const {
    return decodes_weights() || output.dtype == e2m1 || transposed_activations ||
           transposed_weights;
  }
  int64_t batch_count() const { return std::ssize(rows); }
  int64_t width() const { return epilogue.swiglu ? n / 2 : n; }
  /// A dense product is one tile.
  int64_t tile_rows() const { return batches == Batches::one ? std::max(rows[0], 1) : tile_size; }
  int64_t output_rows() const;
  int64_t source_rows() const { return routed_tokens ? *routed_tokens : output_rows(); }
};

std::ostream& operator<<(std::ostream& stream, const Product& product);

}  // namespace tilecast::test::products
