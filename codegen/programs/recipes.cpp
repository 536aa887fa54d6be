#include "codegen/programs/recipes.h"

#include <cmath>
#include <limits>

#include "codegen/spec/formats.h"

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

Scaled scale_tensor(Tile x, const KernelSpec& spec) {
  Program& p = *x.program;
  if (spec.scale == ScaleSource::one) return {convert(x, spec.output), p.constant(1), x};
  const Tile scale =
      is_current(spec.scale) ? scale_from_amax(p, spec) : p.cell_value(Operand::scale);
  const Tile codes = convert(x * scale, spec.output);
  return {codes, 1.0F / scale, x};
}

Scaled scale_groups(Tile x, Tile amax, const KernelSpec& spec) {
  Program& p = *x.program;
  const float top = largest_value(spec.output);
  const Tile highest = spec.clamp ? p.scalar(Operand::fp8_max) : p.constant(top);
  const Tile lowest = spec.clamp ? p.scalar(Operand::fp8_min) : p.constant(-top);
  Tile s = max(amax, p.scalar(Operand::epsilon)) / highest;
  Tile quotient;
  if (spec.power_of_two) {
    s = min(max(round_up_to_power_of_two(s), 0x1p-126F), 0x1p127F);
    quotient = x * (1.0F / s);
  } else {
    quotient = divide(x, max(s, std::numeric_limits<float>::denorm_min()));
  }
  // The cast saturates at the format's own limits, but only this sends NaN to the lower one.
  quotient = max(quotient, lowest);
  return {convert(spec.clamp ? min(quotient, highest) : quotient, spec.output), s, amax};
}

Scaled scale_fp8_blocks(Tile x, Tile amax, const KernelSpec& spec) {
  const Tile scale = scale_for(amax, largest_value(spec.input), spec);
  const Tile codes = convert(x * scale, spec.output);
  return {codes, 1.0F / scale, amax};
}

Scaled scale_mx(Tile x, Tile amax, const KernelSpec& spec, Direction direction) {
  constexpr std::uint32_t largest_scale = 254U << 23;
  const float top = largest_value(spec.output);
  Tile exponent;
  if (spec.mx_floor) {
    const auto top_exponent = static_cast<std::uint32_t>(std::ilogb(top)) << 23;
    exponent = select(amax == infinity, largest_scale,
                      max(to_bits(amax) & exponent_bits, top_exponent) - top_exponent);
  } else {
    const Tile least = amax * (1 / top);
    exponent =
        select(0x1p-127F < least, min(to_bits(round_up_to_power_of_two(least)), largest_scale),
               std::uint32_t{0});
  }
  const Tile reciprocal = max(from_bits(largest_scale - exponent), 0x1p-127F);
  return {cast(x * reciprocal, spec, direction), from_bits(exponent), amax};
}

Scaled scale_nvfp4(Tile x, Tile amax, const KernelSpec& spec, Direction direction) {
  Program& p = *x.program;
  const float most = largest_value(Format::fp32);
  const bool own_amax = direction == Direction::columnwise && spec.columnwise_amax;
  Tile global = p.constant(1);
  if (own_amax || spec.amax) {
    const Tile given = p.cell_value(own_amax ? Operand::columnwise_amax : Operand::amax);
    global = min(nvfp4_range / given, most);
    global = select((given == 0.0F) | (global == 0.0F), 1.0F, global);
  }
  const Tile wanted = spec.nvfp4_reciprocal ? amax * (global * (1.0F / 6)) : amax / 6.0F * global;
  const Tile scale = convert(min(wanted, most), Format::e4m3);
  const Tile reciprocal = min(1.0F / (convert(scale, Format::fp32) * (1.0F / global)), most);
  return {cast(x * reciprocal, spec, direction), scale, amax};
}

Tile block_amax(Tile x, const KernelSpec& spec, Direction direction) {
  const Tile amax = absmax(x, scale_block(spec, direction));
  if (!spec.nvfp4_2d) return amax;
  return absmax(amax, direction == Direction::rowwise ? Extents{16, 1} : Extents{1, 16});
}

}  // namespace

Tile scale_for(Tile amax, float limit, const KernelSpec& spec) {
  const Tile epsilon = amax.program->scalar(Operand::epsilon);
  const Tile floored = select(amax < epsilon, epsilon, amax);
  const Tile usable = (0.0F < floored) & (floored < infinity);
  // Zero would send the division down its slow path, for a result that is not used.
  const float top = largest_value(spec.output);
  Tile scale = top / select(usable, floored, top);
  scale = select(scale == infinity, limit, scale);
  return spec.power_of_two ? from_bits(to_bits(scale) & ~mantissa_bits) : scale;
}

Tile scale_from_amax(Program& p, const KernelSpec& spec) {
  return scale_for(p.cell_value(Operand::amax), largest_value(Format::fp32), spec);
}

Scaled quantize_tile(Tile x, const KernelSpec& spec, Direction direction) {
  if (spec.recipe == Recipe::tensor) return scale_tensor(x, spec);
  const Tile amax = block_amax(x, spec, direction);
  switch (spec.recipe) {
    case Recipe::group:
    case Recipe::row:
      return scale_groups(x, amax, spec);
    case Recipe::mxfp8:
    case Recipe::mxfp4:
      return scale_mx(x, amax, spec, direction);
    case Recipe::nvfp4:
      return scale_nvfp4(x, amax, spec, direction);
    default:
      return scale_fp8_blocks(x, amax, spec);
  }
}

Tile dequantize_tile(Tile codes, Tile scale_inv, const KernelSpec& spec) {
  if (spec.amax)
    scale_inv = scale_inv * codes.program->cell_value(Operand::amax) * (1 / nvfp4_range);
  return codes * scale_inv;
}

}  // namespace tilecast::codegen
