#include "tests/reference/scaling.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <stdexcept>

#include "tests/reference/formats.h"

namespace tilecast::reference {
namespace {

constexpr uint32_t mantissa_mask = 0x007FFFFF;
constexpr float largest_float = std::numeric_limits<float>::max();
/// The largest E2M1 times the largest E4M3.
constexpr float nvfp4_range = 6 * 448;

uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }

bool wants_power_of_two(const Scheme& scheme) {
  return scheme.power_of_two || (scheme.recipe != TILECAST_RECIPE_PER_TENSOR &&
                                 scheme.layout == TILECAST_SCALES_PACKED_UE8M0);
}

float round_down_to_power_of_two(float value) {
  return std::bit_cast<float>(bits_of(value) & ~mantissa_mask);
}

float round_up_to_power_of_two(float value) {
  const auto bits = bits_of(value);
  const uint32_t field = (bits >> 23) + ((bits & mantissa_mask) == 0 ? 0 : 1);
  return std::bit_cast<float>(std::clamp(field, 1U, 254U) << 23);
}

float scale_from_amax(float amax, float on_overflow, const Scheme& scheme) {
  if (amax < scheme.amax_epsilon) amax = scheme.amax_epsilon;
  const bool ignores_infinity = scheme.hides_nan || std::isinf(scheme.amax_epsilon);
  if (amax == 0 || std::isnan(amax) || (std::isinf(amax) && ignores_infinity)) return 1;
  float scale = largest(scheme.dtype) / amax;
  if (std::isinf(scale)) scale = on_overflow;
  return wants_power_of_two(scheme) ? round_down_to_power_of_two(scale) : scale;
}

Scaling multiply_by(float scale) { return {.code = bits_of(1 / scale), .multiplier = scale}; }

Scaling group_scaling(float amax, const Scheme& scheme) {
  const float high = std::isinf(scheme.fp8_max) ? largest(scheme.dtype) : scheme.fp8_max;
  const float low = std::isinf(scheme.fp8_min) ? -high : scheme.fp8_min;
  float scale_inv = std::max(amax, scheme.group_epsilon) / high;
  if (wants_power_of_two(scheme)) scale_inv = round_up_to_power_of_two(scale_inv);
  const float divisor = scale_inv == 0 ? std::numeric_limits<float>::denorm_min() : scale_inv;
  return {.code = bits_of(scale_inv),
          .divisor = divisor,
          .clamps = true,
          .low = low,
          .high = high,
          .hides_nan = scheme.hides_nan};
}

uint32_t floor_e8m0(float amax, tilecast_dtype dtype) {
  if (std::isinf(amax)) return 254;
  return std::max(static_cast<int>(bits_of(amax) >> 23) - std::ilogb(largest(dtype)), 0);
}

Scaling mx_scaling(float amax, const Scheme& scheme) {
  if (scheme.scale_carries_nan() && !std::isfinite(amax))
    return {.code = 255, .multiplier = 0x1p-127F};
  const uint32_t code = scheme.mx_floor ? floor_e8m0(amax, scheme.dtype)
                                        : round_up_to_e8m0(amax * (1 / largest(scheme.dtype)));
  return {.code = code, .multiplier = decode(TILECAST_DTYPE_E8M0, 254 - code)};
}

Scaling nvfp4_scaling(float amax, const Scheme& scheme) {
  const float global_amax = scheme.global_amax.value_or(0);
  float global = std::fmin(nvfp4_range / global_amax, largest_float);
  if (global_amax == 0 || global == 0) global = 1;
  const float wanted = scheme.nvfp4_reciprocal ? amax * (global * (1 / 6.0F)) : amax / 6 * global;
  const uint32_t code = encode(
      TILECAST_DTYPE_E4M3, scheme.hides_nan ? std::fmin(wanted, largest_float) : wanted + amax * 0);
  const float step = decode(TILECAST_DTYPE_E4M3, code) * (1 / global);
  return {.code = code, .multiplier = std::fmin(1 / step, largest_float)};
}

}  // namespace

float Scaling::apply(float x) const {
  const float scaled = x * multiplier / divisor;  // One of the two is 1.
  if (zero_point != 0) return scaled + static_cast<float>(zero_point);
  if (!clamps || (std::isnan(scaled) && !hides_nan)) return scaled;
  // `<=` settles a tie of zeros as IEEE 754's maximum does: +0 wins.
  if (std::isnan(scaled) || (std::signbit(scaled) && scaled <= low)) return low;
  return std::min(scaled, high);
}

tilecast_dtype scale_dtype(const Scheme& scheme) {
  if (scheme.is_int4()) return scheme.integer_scales;
  if (scheme.is_mx()) return TILECAST_DTYPE_E8M0;
  return scheme.is_nvfp4() ? TILECAST_DTYPE_E4M3 : TILECAST_DTYPE_FP32;
}

Scaling integer_scaling(float low, float high, const Scheme& scheme) {
  const tilecast_dtype dtype = scheme.integer_scales;
  if (!std::isfinite(low) || !std::isfinite(high)) {
    return {.code = encode(dtype, not_a_number), .divisor = not_a_number};
  }
  float span = scheme.has_zero_points() ? high - low : std::max(high, -low);
  const float steps = scheme.has_zero_points() && !std::isinf(span) ? 15 : 7.5F;
  if (std::isinf(span)) span = high / 2 - low / 2;
  uint32_t code = std::max(encode(dtype, std::min(span / steps, largest(dtype))), 1U);
  const float nearest = decode(dtype, code);
  if (nearest < largest(dtype) && nearest * (steps * 129 / 128) < span) ++code;
  const float scale = decode(dtype, code);
  const float step = span / steps > largest(dtype) ? span / steps : scale;
  return {.code = code,
          .divisor = scale,
          .zero_point = scheme.has_zero_points() ? encode(scheme.dtype, -low / step) : 0};
}

Scaling scaling_of(float amax, tilecast_dtype input_dtype, const Scheme& scheme) {
  switch (scheme.recipe) {
    case TILECAST_RECIPE_PER_TENSOR:
      if (!is_fp8(scheme.dtype)) return multiply_by(1);
      return multiply_by(scheme.current_scaling ? current_scale(amax, scheme)
                                                : scheme.scale.value_or(1));
    case TILECAST_RECIPE_PER_GROUP:
    case TILECAST_RECIPE_PER_ROW:
      return group_scaling(amax, scheme);
    case TILECAST_RECIPE_BLOCK_1X128:
    case TILECAST_RECIPE_BLOCK_128X128:
      return multiply_by(scale_from_amax(amax, largest(input_dtype), scheme));
    case TILECAST_RECIPE_MXFP8:
    case TILECAST_RECIPE_MXFP4:
    case TILECAST_RECIPE_MXFP6:
      return mx_scaling(amax, scheme);
    case TILECAST_RECIPE_NVFP4:
      return nvfp4_scaling(amax, scheme);
    case TILECAST_RECIPE_INT4:
      return integer_scaling(-amax, amax, scheme);
  }
  throw std::invalid_argument("the reference does not know this recipe");
}

float dequantizing_factor(float stored, const Scheme& scheme) {
  if (!scheme.is_nvfp4() || !scheme.global_amax) return stored;
  // Two FP32 products, but with no bound on the first one's exponent.
  const int exponent = std::isfinite(*scheme.global_amax) && *scheme.global_amax > 0x1p64F ? 64 : 0;
  return std::ldexp(stored * std::ldexp(*scheme.global_amax, -exponent) * (1 / nvfp4_range),
                    exponent);
}

float inverse_scale(float amax, tilecast_dtype input_dtype, const Scheme& scheme) {
  const uint32_t code = scaling_of(amax, input_dtype, scheme).code;
  return dequantizing_factor(decode(scale_dtype(scheme), code), scheme);
}

float current_scale(float amax, const Scheme& scheme) {
  return scale_from_amax(amax, largest_float, scheme);
}

uint32_t round_up_to_e8m0(float magnitude) {
  return magnitude <= 0x1p-127F ? 0 : bits_of(round_up_to_power_of_two(magnitude)) >> 23;
}

}  // namespace tilecast::reference
