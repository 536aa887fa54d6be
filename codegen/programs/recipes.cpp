#include "codegen/programs/recipes.h"

#include <cmath>
#include <limits>

#include "codegen/formats/formats.h"

namespace tilecast::codegen {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr std::uint32_t sign_bit = 0x80000000;
constexpr std::uint32_t exponent_bits = 0x7F800000;
constexpr std::uint32_t mantissa_bits = 0x007FFFFF;

/// The correctly rounded x / s, for s > 0 and |x / s| < 2^17, where only quotients under 2^-40 may
/// be off. A true division for each element would cost twice the instructions.
Tile divide(Tile x, Tile s) {
  // Keeps the residual clear of underflow, and makes x / infinity the product x * 0.
  const Tile infinite = s == infinity;
  const Tile shift = select(s < 0x1p-40F, 0x1p90F, select(s < 0x1p60F, 1.0F, 0x1p-64F));
  const Tile divisor = select(infinite, 1.0F, s * shift);
  const Tile reciprocal = 1.0F / divisor;
  const Tile dividend = x * select(infinite, 0.0F, shift);
  // One correction by the exact residual is enough. With these signs a zero keeps its own.
  const Tile estimate = dividend * reciprocal;
  const Tile residual = fma(estimate, divisor, -dividend);
  return fma(residual, -reciprocal, estimate);
}

Tile round_up_to_power_of_two(Tile x) {
  return from_bits((to_bits(x) + mantissa_bits) & exponent_bits);
}

/// Rounds to either neighbour in E2M1, the nearer being proportionally more likely.
Tile round_stochastically(Tile x, const KernelSpec& spec, Direction direction) {
  const Tile size = min(abs(x), largest_value(Format::e2m1));
  const Tile binade = to_bits(max(size, 1.0F)) & exponent_bits;
  const Tile steps = size * from_bits(exponent_bits - binade);  // size / (binade / 2)
  const Tile rounded = floor(steps + x.program->random(direction, spec.seeded)) * from_bits(binade);
  // NaN has no sign here.
  const Tile sign = select(x == x, to_bits(x) & sign_bit, std::uint32_t{0});
  return from_bits(to_bits(rounded * 0.5F) | sign);
}

Tile cast(Tile x, const KernelSpec& spec, Direction direction) {
  return convert(spec.stochastic ? round_stochastically(x, spec, direction) : x, spec.output);
}

/// Where the codes have no NaN, a block that holds one gets it as its scale.
bool scale_carries_nan(const KernelSpec& spec) {
  return info(spec.output).has_nan == 0 && !spec.hides_nan;
}

Scaled scale_tensor(Tile x, const KernelSpec& spec) {
  Program& p = *x.program;
  if (spec.scale == ScaleSource::one) return {convert(x, spec.output), p.constant(1), x};
  const Tile scale =
      is_current(spec.scale) ? scale_from_amax(p, spec) : p.cell_value(operands::scale);
  const Tile codes = convert(x * scale, spec.output);
  return {codes, 1.0F / scale, x};
}

Scaled scale_groups(Tile x, Tile amax, const KernelSpec& spec) {
  Program& p = *x.program;
  const float top = largest_value(spec.output);
  const Tile highest = spec.clamp ? p.scalar(operands::fp8_max) : p.constant(top);
  const Tile lowest = spec.clamp ? p.scalar(operands::fp8_min) : p.constant(-top);
  Tile s = max(amax, p.scalar(operands::epsilon)) / highest;
  Tile quotient;
  if (spec.power_of_two) {
    s = min(max(round_up_to_power_of_two(s), 0x1p-126F), 0x1p127F);
    quotient = x * (1.0F / s);
  } else {
    quotient = divide(x, max(s, std::numeric_limits<float>::denorm_min()));
  }
  // The cast saturates at the format's own limits.
  if (spec.hides_nan) {
    quotient = max(quotient, lowest);
  } else if (spec.clamp) {
    quotient = max_or_nan(quotient, lowest);
  }
  return {convert(spec.clamp ? min_or_nan(quotient, highest) : quotient, spec.output), s, amax};
}

Scaled scale_fp8_blocks(Tile x, Tile amax, const KernelSpec& spec) {
  const Tile scale = scale_for(amax, largest_value(spec.input), spec);
  const Tile codes = convert(x * scale, spec.output);
  return {codes, 1.0F / scale, amax};
}

Scaled scale_mx(Tile x, Tile amax, const KernelSpec& spec, Direction direction) {
  constexpr std::uint32_t largest_scale = 254U << 23;
  const float top = largest_value(spec.output);
  const bool carries_nan = scale_carries_nan(spec);
  // For an amax that is not finite.
  const std::uint32_t last_scale = carries_nan ? exponent_bits : largest_scale;
  Tile exponent;
  if (spec.mx_floor) {
    const auto top_exponent = static_cast<std::uint32_t>(std::ilogb(top)) << 23;
    exponent = select(amax < infinity,
                      max(to_bits(amax) & exponent_bits, top_exponent) - top_exponent, last_scale);
  } else {
    const Tile least = amax * (1 / top);
    const Tile bounded = from_bits(min(to_bits(least), last_scale));
    exponent =
        select(least <= 0x1p-127F, std::uint32_t{0}, to_bits(round_up_to_power_of_two(bounded)));
  }
  const Tile reciprocal = max(from_bits(largest_scale - exponent), 0x1p-127F);
  return {cast(x * reciprocal, spec, direction), from_bits(exponent), carries_nan ? x : amax};
}

Scaled scale_nvfp4(Tile x, Tile amax, const KernelSpec& spec, Direction direction) {
  Program& p = *x.program;
  const float most = largest_value(Format::fp32);
  const bool own_amax = direction == Direction::columnwise && spec.columnwise_amax;
  Tile global = p.constant(1);
  if (own_amax || spec.amax) {
    const Tile given = p.cell_value(own_amax ? operands::columnwise_amax : operands::amax);
    global = min(nvfp4_range / given, most);
    global = select((given == 0.0F) | (global == 0.0F), 1.0F, global);
  }
  const Tile wanted = spec.nvfp4_reciprocal ? amax * (global * (1.0F / 6)) : amax / 6.0F * global;
  // The cast would saturate an infinity, so amax * 0 makes NaN of it.
  const Tile scale =
      convert(scale_carries_nan(spec) ? fma(amax, 0.0F, wanted) : min(wanted, most), Format::e4m3);
  const Tile reciprocal = min(1.0F / (convert(scale, Format::fp32) * (1.0F / global)), most);
  return {cast(x * reciprocal, spec, direction), scale, amax};
}

/// The scale, as it is stored, that divides `span` into `steps`. NaN unless `span` is finite.
Tile integer_scale(Tile span, Tile steps, Format format) {
  const tilecast_dtype_info& row = info(format);
  const float least = std::ldexp(1.0F, 2 - (1 << (row.exponent_bits - 1)) - row.mantissa_bits);
  const Tile wanted = min(max(span / steps, least), row.largest);
  const Tile nearest = round_to(wanted, format);
  // Subnormal scales are so coarse that the nearest could clip a third off the largest value.
  const Tile clips = nearest * (steps * (1 + 0x1p-7F)) < span;
  return fma(span, 0.0F, select(clips, nearest + least, nearest));
}

Scaled scale_integers(Tile x, const KernelSpec& spec) {
  const Extents block = scale_block(spec, Direction::rowwise);
  if (spec.output == Format::int4) {
    const Tile scale =
        integer_scale(absmax_or_nan(x, block), x.program->constant(7.5F), spec.integer_scales);
    return {convert(divide(x, scale), spec.output), scale, x};
  }
  const Tile high = max_or_nan(reduce(tile::Combiner::max, x, block), 0.0F);
  const Tile low = min(reduce(tile::Combiner::min, x, block), 0.0F);
  // Finite values may be further apart than FP32 reaches.
  const Tile part = select(high - low < infinity, 1.0F, 0.5F);
  const Tile span = high * part - low * part;
  const Tile steps = 15.0F * part;
  const Tile scale = integer_scale(span, steps, spec.integer_scales);
  // Only an FP16 scale can saturate, and then both signs keep their share of the codes.
  const Tile wanted = span / steps;
  const Tile step = spec.integer_scales == Format::fp16
                        ? select(largest_value(Format::fp16) < wanted, wanted, scale)
                        : scale;
  const Tile zero_point = round_to(divide(-low, step), spec.output);
  return {convert(divide(x, scale) + zero_point, spec.output), scale, x, zero_point};
}

Tile block_amax(Tile x, const KernelSpec& spec, Direction direction) {
  const auto largest = scale_carries_nan(spec) ? absmax_or_nan : absmax;
  const Tile amax = largest(x, scale_block(spec, direction));
  if (!spec.nvfp4_2d) return amax;
  return largest(amax, direction == Direction::rowwise ? Extents{16, 1} : Extents{1, 16});
}

Tile nvfp4_scale_inv(Tile block_scale, Tile global_amax) {
  // A shift by a power of two keeps the first product finite, and changes no bit.
  const Tile moderate = global_amax < 0x1p100F;
  return block_scale * select(moderate, global_amax, global_amax * 0x1p-12F) *
         select(moderate, 1 / nvfp4_range, 0x1p12F / nvfp4_range);
}

/// codes * scale_inv. Rounding to a code can carry the output dtype's largest values out of its
/// range, so a product that is beyond it by no more than that gives the largest finite value.
Tile multiply_within_range(Tile codes, Tile scale_inv, const KernelSpec& spec) {
  // Half a step between codes. E2M1 passes the amax only by its scale's rounding to E4M3.
  const bool coarse = spec.input == Format::e5m2 || spec.recipe == Recipe::int4;
  const float unrounded = coarse ? 7.0F / 8 : 15.0F / 16;
  const Tile product = codes * scale_inv;
  // The probe overflows where the result should, and is otherwise too small to change the sum.
  // That takes one instruction of the busy integer pipe, where comparing would take three.
  const bool fp16 = spec.output == Format::fp16;
  const Tile probe = fp16 ? product * (unrounded * 0x1p112F) : codes * (scale_inv * unrounded);
  return fma(probe, fp16 ? 0x1p-142F : 0x1p-30F,
             clamp_magnitude(product, largest_value(spec.output)));
}

}  // namespace

Tile scale_for(Tile amax, float limit, const KernelSpec& spec) {
  const Tile epsilon = amax.program->scalar(operands::epsilon);
  const Tile floored = select(amax < epsilon, epsilon, amax);
  // An infinite amax gives a scale of 0, under which everything dequantizes to NaN.
  const Tile usable = (0.0F < floored) & ((spec.hides_nan ? floored : epsilon) < infinity);
  // Zero would send the division down its slow path, for a result that is not used.
  const float top = largest_value(spec.output);
  Tile scale = top / select(usable, floored, top);
  scale = select(scale == infinity, limit, scale);
  return spec.power_of_two ? from_bits(to_bits(scale) & ~mantissa_bits) : scale;
}

Tile scale_from_amax(Program& p, const KernelSpec& spec) {
  return scale_for(p.cell_value(operands::amax), largest_value(Format::fp32), spec);
}

Scaled quantize_tile(Tile x, const KernelSpec& spec, Direction direction) {
  switch (info(spec.recipe).scaling) {
    case TILECAST_SCALING_TENSOR:
      break;
    case TILECAST_SCALING_GROUP:
      return scale_groups(x, block_amax(x, spec, direction), spec);
    case TILECAST_SCALING_BLOCK:
      return scale_fp8_blocks(x, block_amax(x, spec, direction), spec);
    case TILECAST_SCALING_MX:
      return scale_mx(x, block_amax(x, spec, direction), spec, direction);
    case TILECAST_SCALING_NVFP4:
      return scale_nvfp4(x, block_amax(x, spec, direction), spec, direction);
    case TILECAST_SCALING_INTEGER:
      return scale_integers(x, spec);
  }
  return scale_tensor(x, spec);
}

Tile dequantize_tile(Tile codes, Tile scale_inv, const KernelSpec& spec) {
  if (spec.amax) scale_inv = nvfp4_scale_inv(scale_inv, codes.program->cell_value(operands::amax));
  return multiply_within_range(codes, scale_inv, spec);
}

Tile exact_in_e8m0(Tile scale_inv) {
  const Tile kept = from_bits(to_bits(scale_inv) & exponent_bits);
  return select((kept == scale_inv) | (scale_inv == 0x1p-127F), kept, infinity);
}

}  // namespace tilecast::codegen
