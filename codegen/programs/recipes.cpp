#include "codegen/programs/recipes.h"

#include <limits>

namespace tilecast::codegen {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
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

Scaled scale_groups(Tile x, Tile amax, const KernelSpec& spec) {
  Program& program = *x.program;
  const Tile epsilon = program.scalar(Operand::epsilon);
  const Tile lowest = program.scalar(Operand::fp8_min);
  const Tile highest = program.scalar(Operand::fp8_max);
  Tile s = max(amax, epsilon) / highest;
  Tile quotient;
  if (spec.power_of_two) {
    s = min(max(from_bits((to_bits(s) + mantissa_bits) & exponent_bits), 0x1p-126F), 0x1p127F);
    quotient = x * (1.0F / s);
  } else {
    quotient = divide(x, max(s, std::numeric_limits<float>::denorm_min()));
  }
  return {min(max(quotient, lowest), highest), s};
}

}  // namespace

float largest_value(Format format) {
  switch (format) {
    case Format::fp32:
      return std::numeric_limits<float>::max();
    case Format::fp16:
      return 65504;
    case Format::bf16:
      return 0x1.FEp127F;
    case Format::e4m3:
      return 448;
    case Format::e5m2:
      return 57344;
  }
  return 0;
}

Tile scale_for(Tile amax, Tile epsilon, float limit, const KernelSpec& spec) {
  const Tile floored = select(amax < epsilon, epsilon, amax);
  const Tile usable = (0.0F < floored) & (floored < infinity);
  // Zero would send the division down its slow path, for a result that is not used.
  const float top = largest_value(spec.output);
  Tile scale = top / select(usable, floored, top);
  scale = select(scale == infinity, limit, scale);
  return spec.power_of_two ? from_bits(to_bits(scale) & ~mantissa_bits) : scale;
}

Scaled scale_blocks(Tile x, Tile amax, const KernelSpec& spec) {
  if (spec.recipe == Recipe::group || spec.recipe == Recipe::row)
    return scale_groups(x, amax, spec);
  const Tile scale =
      scale_for(amax, x.program->scalar(Operand::epsilon), largest_value(spec.input), spec);
  const Tile values = x * scale;
  return {values, 1.0F / scale};
}

}  // namespace tilecast::codegen
