// Seeded test data, shaped to the blocks of the scheme that will quantize it.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>

#include "tests/reference/quantize.h"

namespace tilecast::test {

using reference::Columnwise;
using reference::infinity;
using reference::Matrix;
using reference::not_a_number;
using reference::Quantized;
using reference::Result;
using reference::Scheme;

/// Avoids the standard distributions, whose results differ between libraries.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t bits() { return engine_(); }
  /// Both ends are included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(bits() % static_cast<uint64_t>(high - low + 1));
  }
  bool one_in(int64_t count) { return between(1, count) == 1; }

  template <typename Range>
  auto pick(const Range& choices) {
    return std::data(choices)[between(0, std::ssize(choices) - 1)];
  }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return pick<std::initializer_list<T>>(choices);
  }

 private:
  std::mt19937_64 engine_;
};

/// What the blocks of an input hold.
enum class Values {
  /// Each block is of a kind below, but none is infinite or `largest`, which would hide a wrong
  /// amax. A tensor that is one block gets ties, zeros and a few NaNs.
  mixed,
  /// Each block is of any kind below.
  hostile,
  /// Both signs over 20 binades, under a peak that differs from block to block.
  ordinary,
  /// At, and up to two ulps beside, the values that scale to a rounding tie of the output.
  ties,
  /// The same, with peaks from the whole range of the input's dtype.
  extreme_ties,
  /// Of both signs.
  zeros,
  subnormal,
  /// The peak is 1e-35, or the least that the dtype has.
  tiny,
  /// The peak is the dtype's largest value.
  largest,
  /// Ties, with a peak one ulp under a power of two, or under that times the output's largest.
  under_power_of_two,
  some_nan,
  some_infinite,
  all_nan,
};

/// With both directions, an even seed follows the columnwise blocks and an odd one the rowwise.
Matrix make_input(tilecast_dtype dtype, int64_t rows, int64_t width, const Scheme& scheme,
                  Values values, uint64_t seed);

/// Arbitrary codes and scales, which no quantization need have produced. The scales' padding is
/// arbitrary too. The direction is the one that dequantizing reads.
Quantized make_quantized(int64_t rows, int64_t width, const Scheme& scheme, uint64_t seed);

/// Gives every element any code of its dtype.
void randomize(Matrix& matrix, Random& random);

}  // namespace tilecast::test
