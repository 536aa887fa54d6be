#include "tests/gemm/operands.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/reference/scaling.h"

namespace tilecast::test::products {
namespace {

using reference::divide_up;

int32_t garbage(Random& random) {
  constexpr int32_t most = std::numeric_limits<int32_t>::max();
  return random.pick({-1, 0, 1, most, -most - 1, static_cast<int32_t>(random.bits())});
}

uint32_t code_of(tilecast_dtype dtype, float value) {
  if (dtype != TILECAST_DTYPE_E8M0) return reference::encode(dtype, value);
  return std::isnan(value) ? 0xFF : reference::round_up_to_e8m0(value);
}

class Source {
 public:
  explicit Source(const Product& product) : exact_(product.exact), random_(product.seed) {}

  /// Of either sign and under 4.
  float element() {
    if (exact_) return static_cast<float>(random_.between(-3, 3));
    constexpr std::array binades{0.125F, 0.25F, 0.5F, 1.0F, 2.0F};
    return (random_.one_in(2) ? 1.0F : -1.0F) * significand() * random_.pick(binades);
  }

  /// Near 1.
  float factor() { return random_.pick({0.5F, 1.0F, 2.0F}) * (exact_ ? 1 : 0.75F * significand()); }

  template <typename Draw>
  static Matrix matrix(tilecast_dtype dtype, int64_t rows, int64_t width, Draw draw) {
    Matrix result = Matrix::zeros(dtype, rows, width);
    for (uint32_t& code : result.codes) code = code_of(dtype, draw());
    return result;
  }

  /// Dequantizes to elements times `gain`. Scaled codes use the top of E4M3's range.
  ScaledMatrix operand(const Format& format, int64_t batches, int64_t rows, int64_t k,
                       int64_t scale_rows, float gain) {
    if (format.is_micro()) return micro_operand(format, batches, rows, k, gain);
    if (format.scaled == Scaled::integers) return integer_operand(format, rows, k, gain);
    const float spread = format.scaled == Scaled::no ? gain : 64;
    const int64_t blocks = format.has_blocks() ? divide_up(k, 128) : 1;
    return {matrix(format.dtype, rows, k, [&] { return element() * spread; }),
            matrix(fp32, scale_rows, blocks, [&] { return factor() * gain / spread; })};
  }

  void spoil_row(Matrix& values, int64_t row) {
    Matrix junk = Matrix::zeros(values.dtype, 1, values.width);
    randomize(junk, random_);
    junk.code(0, random_.between(0, junk.width - 1)) =
        code_of(junk.dtype, std::numeric_limits<float>::quiet_NaN());
    std::ranges::copy(junk.codes, &values.code(row, 0));
  }

 private:
  /// E2M1 and E2M3 take all their codes, even among exact values.
  ScaledMatrix micro_operand(const Format& format, int64_t batches, int64_t rows, int64_t k,
                             float gain) {
    const float spread = reference::is_fp8(format.dtype) ? 64 : 2;
    ScaledMatrix result{Matrix::zeros(format.dtype, rows, k), {}};
    if (!reference::is_fp8(format.dtype)) {
      randomize(result.data, random_);
    } else {
      result.data = matrix(format.dtype, rows, k, [&] { return element() * spread; });
    }
    float scale = gain / spread;
    if (format.amax != Amax::none) {
      constexpr float stored = 64;
      result.amax = matrix(fp32, format.amax == Amax::one ? 1 : batches, 1,
                           [&] { return factor() * nvfp4_range * scale / stored; });
      scale = stored;
    }
    const tilecast_dtype dtype = format.scaled == Scaled::mx ? TILECAST_DTYPE_E8M0 : e4m3;
    // E8M0 rounds up.
    if (format.scaled == Scaled::mx && !exact_) scale *= 0.7F;
    result.scales =
        matrix(dtype, rows, divide_up(k, block_width(dtype)), [&] { return factor() * scale; });
    return result;
  }

  /// Checkpoints have scales of either sign.
  ScaledMatrix integer_operand(const Format& format, int64_t rows, int64_t k, float gain) {
    const int64_t groups = divide_up(k, format.group);
    const auto scale = [&] { return (random_.one_in(4) ? -0.25F : 0.25F) * factor() * gain; };
    ScaledMatrix result{.data = Matrix::zeros(format.dtype, rows, k),
                        .scales = matrix(format.scale_dtype, rows, groups, scale),
                        .group = format.group};
    randomize(result.data, random_);
    if (format.dtype != uint4) return result;
    result.zero_points = Matrix::zeros(TILECAST_DTYPE_UINT8, rows, groups);
    for (uint32_t& code : result.zero_points.codes) code = random_.between(0, 15);
    return result;
  }

  float significand() { return 1 + static_cast<float>(random_.bits() >> 41) * 0x1p-23F; }

  bool exact_;
  Random random_;
};

int64_t scale_rows(Scaled scaled, int64_t batches, int64_t rows, int64_t block_rows) {
  switch (scaled) {
    case Scaled::no:
      return 0;
    case Scaled::tensor:
      return 1;
    case Scaled::batch:
      return batches;
    case Scaled::row:
    case Scaled::groups:
      return batches * rows;
    default:
      return batches * divide_up(rows, block_rows);
  }
}

void draw_scalars(const Product& p, Source& source, Operands& operands) {
  if (p.epilogue.scalars == Scalars::none) return;
  if (p.epilogue.scalars == Scalars::gpt_oss) {
    operands.alpha = Matrix::scalar(1.702F);
    operands.beta = Matrix::scalar(1);
    operands.limit = Matrix::scalar(7);
    return;
  }
  const int64_t count = p.epilogue.scalars == Scalars::shared ? 1 : p.batch_count();
  const auto scalars = [&](auto draw) { return Source::matrix(fp32, count, 1, draw); };
  operands.result_scale = scalars([&] { return source.factor(); });
  if (!p.epilogue.swiglu) return;
  operands.limit = scalars([&] { return 4 * source.factor(); });
  operands.gate_scale = scalars([&] { return source.factor(); });
  // With an alpha of 0 the sigmoid is exact too.
  operands.alpha = scalars([&] { return p.exact ? 0 : source.factor(); });
  operands.beta = scalars([&] { return source.element(); });
}

}  // namespace

Tables make_tables(const Product& p) {
  Random random(p.seed + 1000);
  Tables tables;
  for (int32_t batch = 0; batch < p.batch_count(); ++batch) {
    const int32_t end = tables.padded_rows + p.rows[batch];
    while (tables.padded_rows < end) {
      tables.padded_rows += static_cast<int32_t>(p.tile_rows());
      tables.tile_batches.push_back(batch);
      tables.tile_limits.push_back(std::min(end, tables.padded_rows));
      ++tables.live_tiles;
    }
  }
  for (int32_t tile = 0; p.batches == Batches::device && tile < p.spare_tiles; ++tile) {
    // The first looks like a live tile, so that running it shows.
    tables.tile_batches.push_back(tile == 0 ? 0 : garbage(random));
    tables.tile_limits.push_back(tile == 0 ? tables.padded_rows + p.tile_size : garbage(random));
  }
  for (int64_t row = 0; p.routed_tokens && row < p.output_rows(); ++row) {
    const bool real = row < tables.padded_rows && row < tables.tile_limits[row / p.tile_size];
    tables.route_map.push_back(real ? static_cast<int32_t>(random.between(0, *p.routed_tokens - 1))
                                    : garbage(random));
  }
  return tables;
}

Operands::Operands(const Product& p) : tables(make_tables(p)) {
  Source source(p);
  const auto& [activation_format, weight_format] = p.inputs;
  const int64_t rows = p.source_rows();
  const int64_t batches = p.batch_count();
  // Keeps the sums at a few units, where SwiGLU bends and clamps, and no output saturates.
  const float gain = std::ldexp(1.0F, -std::ilogb(static_cast<float>(2 * p.k)) / 2);
  activations = source.operand(activation_format, 1, rows, p.k,
                               scale_rows(activation_format.scaled, 1, rows, 1), 1);
  weights = source.operand(weight_format, batches, batches * p.n, p.k,
                           scale_rows(weight_format.scaled, batches, p.n, 128), gain);

  const Epilogue& e = p.epilogue;
  const auto factor = [&] { return source.factor(); };
  if (e.token_scales) token_scales = Source::matrix(*e.token_scales, rows, 1, factor);
  if (e.channel_scales) channel_scales = Source::matrix(fp32, batches, p.n, factor);
  if (e.bias) bias = Source::matrix(*e.bias, batches, p.n, [&] { return source.element(); });
  draw_scalars(p, source, *this);

  if (p.routed_tokens) return;
  const std::vector<Role> roles = roles_of(p, tables);
  for (int64_t row = 0; row < rows; ++row) {
    if (roles[row].kind == Role::real) continue;
    source.spoil_row(activations.data, row);
    if (activation_format.scaled >= Scaled::row) source.spoil_row(activations.scales, row);
    if (token_scales) source.spoil_row(*token_scales, row);
  }
}

std::vector<Role> roles_of(const Product& p, const Tables& tables) {
  std::vector<Role> roles(p.output_rows());
  for (int64_t row = 0; row < std::ssize(roles); ++row) {
    const int64_t tile = row / p.tile_rows();
    if (tile >= tables.live_tiles || tile >= std::ssize(tables.tile_batches)) break;
    const int64_t batch = tables.tile_batches[tile];
    if (batch < 0 || batch >= p.batch_count()) continue;
    roles[row] = {row < tables.tile_limits[tile] ? Role::real : Role::padding, batch};
    const int64_t source = p.routed_tokens ? tables.route_map[row] : row;
    if (source >= 0 && source < p.source_rows()) roles[row].source = source;
  }
  return roles;
}

}  // namespace tilecast::test::products
