// The one table of element types, recipes and scale layouts. tilecast/formats.h explains the
// columns. The enums here are the public ones in a byte, and name only what the code singles out.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <string>

#include "tilecast/formats.h"

namespace tilecast::codegen {

enum class Format : std::uint8_t {
  uint8 = TILECAST_DTYPE_UINT8,
  int32 = TILECAST_DTYPE_INT32,
  int64 = TILECAST_DTYPE_INT64,
  fp32 = TILECAST_DTYPE_FP32,
  fp16 = TILECAST_DTYPE_FP16,
  bf16 = TILECAST_DTYPE_BF16,
  e4m3 = TILECAST_DTYPE_E4M3,
  e5m2 = TILECAST_DTYPE_E5M2,
  e8m0 = TILECAST_DTYPE_E8M0,
  e2m1 = TILECAST_DTYPE_E2M1,
  int4 = TILECAST_DTYPE_INT4,
  uint4 = TILECAST_DTYPE_UINT4,
};

enum class Recipe : std::uint8_t {
  tensor = TILECAST_RECIPE_PER_TENSOR,
  group = TILECAST_RECIPE_PER_GROUP,
  row = TILECAST_RECIPE_PER_ROW,
  block_1x128 = TILECAST_RECIPE_BLOCK_1X128,
  block_128x128 = TILECAST_RECIPE_BLOCK_128X128,
  mxfp8 = TILECAST_RECIPE_MXFP8,
  nvfp4 = TILECAST_RECIPE_NVFP4,
  int4 = TILECAST_RECIPE_INT4,
};

enum class WeightOrder : std::uint8_t {
  standard = TILECAST_ORDER_STANDARD,
  for_16_bits = TILECAST_ORDER_FOR_16_BITS,
  for_fp8 = TILECAST_ORDER_FOR_FP8,
};

enum class ScaleLayout : std::uint8_t {
  row_major = TILECAST_SCALES_ROW_MAJOR,
  column_major = TILECAST_SCALES_COLUMN_MAJOR,
  packed_ue8m0 = TILECAST_SCALES_PACKED_UE8M0,
  padded = TILECAST_SCALES_PADDED,
  swizzled_128x4 = TILECAST_SCALES_SWIZZLED_128X4,
  swizzled_8x4 = TILECAST_SCALES_SWIZZLED_8X4,
};

inline constexpr std::uint32_t packed_layout = 1U << TILECAST_SCALES_PACKED_UE8M0;
inline constexpr std::uint32_t swizzled_layouts =
    1U << TILECAST_SCALES_SWIZZLED_128X4 | 1U << TILECAST_SCALES_SWIZZLED_8X4;
inline constexpr std::uint32_t fp32_layouts = 1U << TILECAST_SCALES_ROW_MAJOR |
                                              1U << TILECAST_SCALES_COLUMN_MAJOR |
                                              1U << TILECAST_SCALES_PADDED | packed_layout;
inline constexpr std::uint32_t all_layouts = fp32_layouts | swizzled_layouts;

// clang-format off
inline constexpr auto dtype_table = std::to_array<tilecast_dtype_info>({
  {TILECAST_DTYPE_UINT8, TILECAST_KIND_INTEGER,  "uint8", "UINT8", "i8",        "uint8",          "U8",       8, 0,  0, 0, 0},
  {TILECAST_DTYPE_INT16, TILECAST_KIND_INTEGER,  "int16", "INT16", "i16",       "int16",          "I16",     16, 0,  0, 0, 0},
  {TILECAST_DTYPE_INT32, TILECAST_KIND_INTEGER,  "int32", "INT32", "i32",       "int32",          "I32",     32, 0,  0, 0, 0},
  {TILECAST_DTYPE_INT64, TILECAST_KIND_INTEGER,  "int64", "INT64", "i64",       "int64",          "I64",     64, 0,  0, 0, 0},
  {TILECAST_DTYPE_FP32,  TILECAST_KIND_PLAIN,    "fp32",  "FP32",  "f32",       "float32",        "F32",     32, 8, 23, 1, std::numeric_limits<float>::max()},
  {TILECAST_DTYPE_FP16,  TILECAST_KIND_PLAIN,    "fp16",  "FP16",  "f16",       "float16",        "F16",     16, 5, 10, 1, 65504},
  {TILECAST_DTYPE_BF16,  TILECAST_KIND_PLAIN,    "bf16",  "BF16",  "bf16",      "bfloat16",       "BF16",    16, 8,  7, 1, 0x1.FEp127F},
  {TILECAST_DTYPE_E4M3,  TILECAST_KIND_CODE,     "e4m3",  "E4M3",  "f8E4M3FN",  "float8_e4m3fn",  "F8_E4M3",  8, 4,  3, 1, 448},
  {TILECAST_DTYPE_E5M2,  TILECAST_KIND_CODE,     "e5m2",  "E5M2",  "f8E5M2",    "float8_e5m2",    "F8_E5M2",  8, 5,  2, 1, 57344},
  {TILECAST_DTYPE_E8M0,  TILECAST_KIND_EXPONENT, "e8m0",  "E8M0",  "f8E8M0FNU", "float8_e8m0fnu", "F8_E8M0",  8, 8,  0, 1, 0x1p127F},
  {TILECAST_DTYPE_E2M1,  TILECAST_KIND_CODE,     "e2m1",  "E2M1",  "f4E2M1FN",  "float4_e2m1fn",  "F4",       4, 2,  1, 0, 6},
  {TILECAST_DTYPE_E2M3,  TILECAST_KIND_CODE,     "e2m3",  "E2M3",  "f6E2M3FN",  "uint8",          "U8",       8, 2,  3, 0, 7.5F},
  {TILECAST_DTYPE_INT4,  TILECAST_KIND_INTEGER,  "int4",  "INT4",  "i4",        "uint8",          "U8",       4, 0,  0, 0, 0},
  {TILECAST_DTYPE_UINT4, TILECAST_KIND_INTEGER,  "uint4", "UINT4", "ui4",       "uint8",          "U8",       4, 0,  0, 0, 0},
});

inline constexpr auto recipe_table = std::to_array<tilecast_recipe_info>({
  {TILECAST_RECIPE_PER_TENSOR,    TILECAST_SCALING_TENSOR, "fp8-tensor", "tensor",  "per-tensor",    {TILECAST_DTYPE_E4M3, TILECAST_DTYPE_E5M2}, TILECAST_DTYPE_FP32,   0,   0, fp32_layouts, 0},
  {TILECAST_RECIPE_PER_GROUP,     TILECAST_SCALING_GROUP,  "fp8-group",  "group",   "per-group",     {TILECAST_DTYPE_E4M3, TILECAST_DTYPE_E5M2}, TILECAST_DTYPE_FP32,   1, 128, fp32_layouts, 0},
  {TILECAST_RECIPE_PER_ROW,       TILECAST_SCALING_GROUP,  "fp8-row",    "row",     "per-row",       {TILECAST_DTYPE_E4M3, TILECAST_DTYPE_E5M2}, TILECAST_DTYPE_FP32,   1,   0, fp32_layouts, 0},
  {TILECAST_RECIPE_BLOCK_1X128,   TILECAST_SCALING_BLOCK,  "fp8-1x128",  "1x128",   "1x128 block",   {TILECAST_DTYPE_E4M3, TILECAST_DTYPE_E5M2}, TILECAST_DTYPE_FP32,   1, 128, fp32_layouts, 0},
  {TILECAST_RECIPE_BLOCK_128X128, TILECAST_SCALING_BLOCK,  "fp8-block",  "128x128", "128x128 block", {TILECAST_DTYPE_E4M3, TILECAST_DTYPE_E5M2}, TILECAST_DTYPE_FP32, 128, 128, fp32_layouts, 0},
  {TILECAST_RECIPE_MXFP8,         TILECAST_SCALING_MX,     "mxfp8",      "mxfp8",   "MXFP8",         {TILECAST_DTYPE_E4M3, TILECAST_DTYPE_E5M2}, TILECAST_DTYPE_E8M0,   1,  32, all_layouts,  1},
  {TILECAST_RECIPE_MXFP4,         TILECAST_SCALING_MX,     "mxfp4",      "mxfp4",   "MXFP4",         {TILECAST_DTYPE_E2M1, TILECAST_DTYPE_E2M1}, TILECAST_DTYPE_E8M0,   1,  32, all_layouts,  1},
  {TILECAST_RECIPE_NVFP4,         TILECAST_SCALING_NVFP4,  "nvfp4",      "nvfp4",   "NVFP4",         {TILECAST_DTYPE_E2M1, TILECAST_DTYPE_E2M1}, TILECAST_DTYPE_E4M3,   1,  16, all_layouts & ~packed_layout, 1},
  {TILECAST_RECIPE_MXFP6,         TILECAST_SCALING_MX,     "mxfp6",      "mxfp6",   "MXFP6",         {TILECAST_DTYPE_E2M3, TILECAST_DTYPE_E2M3}, TILECAST_DTYPE_E8M0,   1,  32, all_layouts,  1},
  {TILECAST_RECIPE_INT4,          TILECAST_SCALING_INTEGER, "int4",      "int4",    "INT4",          {TILECAST_DTYPE_INT4, TILECAST_DTYPE_UINT4}, TILECAST_DTYPE_BF16,  1, 128, 1U << TILECAST_SCALES_ROW_MAJOR, 1},
});

inline constexpr auto scale_layout_table = std::to_array<tilecast_scale_layout_info>({
  {TILECAST_SCALES_ROW_MAJOR,      "row-major"},
  {TILECAST_SCALES_COLUMN_MAJOR,   "column-major"},
  {TILECAST_SCALES_PACKED_UE8M0,   "packed-ue8m0"},
  {TILECAST_SCALES_PADDED,         "padded"},
  {TILECAST_SCALES_SWIZZLED_128X4, "swizzled-128x4"},
  {TILECAST_SCALES_SWIZZLED_8X4,   "swizzled-8x4"},
});
// clang-format on

/// Whether each row's place is its public number, so that finding one is a single load.
constexpr bool is_indexed_by(const auto& table, auto number) {
  int place = 0;
  return std::ranges::all_of(table, [&](const auto& row) { return row.*number == place++; });
}
static_assert(is_indexed_by(dtype_table, &tilecast_dtype_info::dtype));
static_assert(is_indexed_by(recipe_table, &tilecast_recipe_info::recipe));
static_assert(is_indexed_by(scale_layout_table, &tilecast_scale_layout_info::layout));

constexpr Format format_of(tilecast_dtype dtype) { return static_cast<Format>(dtype); }
constexpr tilecast_dtype dtype_of(Format format) { return static_cast<tilecast_dtype>(format); }
constexpr Recipe recipe_of(tilecast_recipe recipe) { return static_cast<Recipe>(recipe); }
constexpr const tilecast_dtype_info& info(Format format) { return dtype_table[dtype_of(format)]; }
constexpr const tilecast_recipe_info& info(Recipe recipe) {
  return recipe_table[static_cast<std::size_t>(recipe)];
}

constexpr bool is_plain(Format format) { return info(format).kind == TILECAST_KIND_PLAIN; }
constexpr bool is_quantized(Format format) { return !is_plain(format); }
constexpr bool is_fp8(Format format) { return format == Format::e4m3 || format == Format::e5m2; }
/// Whether two elements share a byte.
constexpr bool is_paired(Format format) { return info(format).bits == 4; }
constexpr float largest_value(Format format) { return info(format).largest; }

constexpr bool is_mx(Recipe recipe) { return info(recipe).scaling == TILECAST_SCALING_MX; }
constexpr bool has_byte_scales(Recipe recipe) {
  return info(format_of(info(recipe).scale_dtype)).bits == 8;
}
constexpr Format default_codes(Recipe recipe) { return format_of(info(recipe).codes[0]); }
constexpr bool has_codes(Recipe recipe, Format codes) {
  return std::ranges::count(info(recipe).codes, dtype_of(codes)) != 0;
}
/// "E4M3 or E5M2", in the spelling of a column of the dtypes.
inline std::string codes_text(Recipe recipe, const char* tilecast_dtype_info::* spelling) {
  const auto [first, other] = info(recipe).codes;
  const std::string text = dtype_table[first].*spelling;
  return first == other ? text : text + " or " + dtype_table[other].*spelling;
}
constexpr bool is_among(ScaleLayout layout, std::uint32_t layouts) {
  return (layouts >> static_cast<int>(layout) & 1) != 0;
}
constexpr bool is_swizzled(ScaleLayout layout) { return is_among(layout, swizzled_layouts); }

/// The least amax that the scale of a group or a row follows.
inline constexpr float default_group_epsilon = 1e-10F;

/// The largest E2M1 value times the largest E4M3 one: an amax over this is the global scale.
inline constexpr float nvfp4_range = largest_value(Format::e2m1) * largest_value(Format::e4m3);

}  // namespace tilecast::codegen
