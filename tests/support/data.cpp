#include "tests/support/data.h"

#include <algorithm>
#include <cmath>

namespace tilecast::test {
namespace {

using reference::decode;
using reference::encode;
using reference::largest;

uint32_t largest_code(tilecast_dtype dtype) { return encode(dtype, largest(dtype)); }

/// In [1, 2), with every mantissa bit random.
float significand(Random& random) { return 1 + static_cast<float>(random.bits() >> 41) * 0x1p-23F; }

float power_of_two(Random& random, int low, int high) {
  return decode(TILECAST_DTYPE_FP32, static_cast<uint32_t>(random.between(low, high) + 127) << 23);
}

/// Draws the codes of one block after another.
class BlockSource {
 public:
  BlockSource(tilecast_dtype dtype, const Scheme& scheme, Random& random)
      : dtype_(dtype), scheme_(scheme), random_(random), may_saturate_(!scheme.current_scaling) {
    // Some blocks will have this peak, and none a higher one.
    if (scheme.current_scaling) scheme_.global_amax = 300;
  }

  void start_block(Values kind) {
    kind_ = kind;
    peak_ = std::min(draw_peak(), largest_code(dtype_));
    peak_value_ = decode(dtype_, peak_);
    scale_inv_ = reference::inverse_scale(peak_value_, dtype_, scheme_);
  }

  /// The element that decides the block's amax.
  uint32_t peak() {
    if (kind_ == Values::all_nan) return with_sign(draw_nan());
    return with_sign(kind_ == Values::some_infinite ? infinity_code_ : peak_);
  }

  /// Any other. It stays under the peak, so that a reduction that misses the peak shows.
  uint32_t element() {
    const bool has_nans = kind_ == Values::some_nan || kind_ == Values::mixed;
    if (kind_ == Values::all_nan || (has_nans && random_.one_in(16))) return with_sign(draw_nan());
    if (kind_ == Values::some_infinite && random_.one_in(64)) return peak();
    if (peak_ == 0 || random_.one_in(32)) return with_sign(0);
    const bool has_ties = kind_ == Values::ties || kind_ == Values::extreme_ties ||
                          kind_ == Values::under_power_of_two || kind_ == Values::mixed;
    const uint32_t code = has_ties ? draw_tie() : draw_ordinary();
    return with_sign(std::min(code < peak_ ? code : draw_ordinary(), peak_ - 1));
  }

 private:
  uint32_t with_sign(uint32_t code) { return random_.one_in(2) ? code | sign_bit_ : code; }

  /// Quiet or signalling, with any payload.
  uint32_t draw_nan() { return random_.between(infinity_code_ + 1, sign_bit_ - 1); }

  uint32_t draw_ordinary() {
    return encode(dtype_, peak_value_ * (significand(random_) * power_of_two(random_, -20, -1)));
  }

  uint32_t draw_tie() {
    const auto below = static_cast<uint32_t>(random_.between(0, output_codes_ - 1));
    const double tie =
        (double{decode(scheme_.dtype, below)} + decode(scheme_.dtype, below + 1)) / 2;
    const int64_t code = encode(dtype_, static_cast<float>(tie * scale_inv_));
    return std::max<int64_t>(code + random_.pick({-2, -1, -1, 0, 0, 0, 1, 1, 2}), 0);
  }

  uint32_t draw_peak() {
    switch (kind_) {
      case Values::zeros:
        return 0;
      case Values::subnormal:
        // As many subnormals as NaNs. The shift reaches the smallest ones too.
        return std::max<int64_t>(
            random_.between(1, sign_bit_ - infinity_code_ - 1) >> random_.pick({0, 0, 4, 12}), 1);
      case Values::tiny:
        return std::max(encode(dtype_, 1e-35F), 1U);
      case Values::largest:
        return largest_code(dtype_);
      case Values::extreme_ties:
        return random_.between(1, largest_code(dtype_));
      case Values::under_power_of_two:
        return encode(dtype_,
                      random_.one_in(2) ? draw_exact_peak() : power_of_two(random_, -8, 8)) -
               1;
      default:
        return encode(dtype_, draw_usual_peak());
    }
  }

  /// Gives a scale that is a power of two, under which narrow inputs reach exact ties too.
  float draw_exact_peak() {
    return (scheme_.is_int4() ? 7.5F : largest(scheme_.dtype)) * power_of_two(random_, -20, 0);
  }

  /// Across the range of the block scales, and often where those are rounding ties themselves.
  float draw_nvfp4_peak() {
    const float global = std::fmin(scheme_.global_amax.value_or(2688), 1e38F);
    if (random_.one_in(16)) return global * (may_saturate_ ? significand(random_) : 1);
    const auto below = static_cast<uint32_t>(random_.between(0, 0x7D));
    const double low = decode(TILECAST_DTYPE_E4M3, below);
    const double high = decode(TILECAST_DTYPE_E4M3, below + 1);
    const double share = random_.one_in(2) ? 0.5 : significand(random_) - 1;
    return static_cast<float>((low + share * (high - low)) * global / 448);
  }

  float draw_usual_peak() {
    if (scheme_.is_nvfp4()) return draw_nvfp4_peak();
    if (scheme_.recipe == TILECAST_RECIPE_PER_TENSOR && !scheme_.current_scaling) {
      // The scale is fixed: go somewhat past saturation.
      return largest(scheme_.dtype) / scheme_.scale.value_or(1) * significand(random_);
    }
    if (random_.one_in(4)) return draw_exact_peak();
    const int reach = dtype_ == TILECAST_DTYPE_FP16 ? 14 : 40;
    const float peak = significand(random_);
    return peak * power_of_two(random_, -reach, reach);
  }

  tilecast_dtype dtype_;
  Scheme scheme_;
  Random& random_;
  bool may_saturate_;
  uint32_t sign_bit_ = encode(dtype_, -0.0F);
  uint32_t infinity_code_ = encode(dtype_, infinity);
  uint32_t output_codes_ = largest_code(scheme_.dtype);
  Values kind_ = Values::ordinary;
  uint32_t peak_ = 0;
  float peak_value_ = 0;
  float scale_inv_ = 1;
};

Values draw_kind(Values values, bool only_block, Random& random) {
  using enum Values;
  if (values == hostile) {
    return random.pick({ordinary, ties, extreme_ties, zeros, subnormal, tiny, largest,
                        under_power_of_two, some_nan, some_infinite, all_nan});
  }
  if (values != mixed || only_block) return values;
  if (random.one_in(4)) {
    return random.pick({zeros, subnormal, tiny, under_power_of_two, some_nan, all_nan});
  }
  return random.pick({ordinary, ties});
}

uint32_t draw_scale(Random& random) {
  if (random.one_in(4)) return static_cast<uint32_t>(random.bits() >> 33);
  const float scale = significand(random);
  return encode(TILECAST_DTYPE_FP32, scale * power_of_two(random, -24, 8));
}

Matrix make_rows(tilecast_dtype dtype, int64_t rows, int64_t width, const Scheme& scheme,
                 Values values, uint64_t seed) {
  Matrix matrix = Matrix::zeros(dtype, rows, width);
  Random random(seed);
  BlockSource source(dtype, scheme, random);
  const reference::Block block = reference::block_of(scheme, rows, width);
  const bool only_block = block.rows >= rows && block.width >= width;
  for (int64_t top = 0; top < rows; top += block.rows) {
    for (int64_t left = 0; left < width; left += block.width) {
      const int64_t bottom = std::min(top + block.rows, rows);
      const int64_t right = std::min(left + block.width, width);
      source.start_block(draw_kind(values, only_block, random));
      for (int64_t row = top; row < bottom; ++row) {
        for (int64_t column = left; column < right; ++column) {
          matrix.code(row, column) = source.element();
        }
      }
      const int64_t peak_row = random.between(top, bottom - 1);
      const int64_t peak_column = random.between(left, right - 1);
      matrix.code(peak_row, peak_column) = source.peak();
    }
  }
  return matrix;
}

}  // namespace

Matrix make_input(tilecast_dtype dtype, int64_t rows, int64_t width, const Scheme& scheme,
                  Values values, uint64_t seed) {
  const bool by_columns = scheme.has_columnwise() && (!scheme.rowwise || seed % 2 == 0);
  return by_columns ? make_rows(dtype, width, rows, scheme, values, seed).transposed()
                    : make_rows(dtype, rows, width, scheme, values, seed);
}

Quantized make_quantized(int64_t rows, int64_t width, const Scheme& scheme, uint64_t seed) {
  Random random(seed);
  Result blank = reference::blank_result(rows, width, scheme);
  Quantized result = std::move(scheme.rowwise ? blank.rowwise : blank.columnwise);
  randomize(result.data, random);
  for (uint32_t& code : result.zero_point.codes) code = random.between(0, 15);
  if (result.scale_inv.dtype == TILECAST_DTYPE_FP32) {
    for (uint32_t& code : result.scale_inv.codes) code = draw_scale(random);
  } else {
    randomize(result.scale_inv, random);
  }
  return result;
}

void randomize(Matrix& matrix, Random& random) {
  const int64_t bits = 4 * reference::bytes_of(matrix.dtype, 2);
  for (uint32_t& code : matrix.codes) code = static_cast<uint32_t>(random.bits() >> (64 - bits));
}

}  // namespace tilecast::test
