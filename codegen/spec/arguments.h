// The values that a call hands to its kernels. A launch description picks those that it needs.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tilecast::codegen {

/// The views and scalars of the built-in programs.
enum class Operand : std::uint8_t {
  input,
  output,
  scale_inv,
  scale,
  amax,
  noop,
  epsilon,
  fp8_min,
  fp8_max,
};
inline constexpr std::size_t max_operands = 16;

inline constexpr std::size_t rows_argument = 0;
/// A view's address, or a scalar's bits.
constexpr std::size_t value_argument(std::size_t operand) { return 1 + 2 * operand; }
/// The bytes from one row of a view in memory to the next.
constexpr std::size_t pitch_argument(std::size_t operand) { return 2 + 2 * operand; }

using Arguments = std::array<std::uint64_t, value_argument(max_operands)>;

}  // namespace tilecast::codegen
