#include "tests/gemm/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace tilecast::test::products {
namespace {

/// The relative error of one operation in FP32.
constexpr double rounding = 0x1p-24;

/// What a sum may be off by, relative to the sum of its terms' magnitudes.
double sum_tolerance(const Product& p) {
  // What is left is the rounding of this reference.
  if (p.exact) return p.rounds() ? 0x1p-45 : 0;
  // FP8 instructions cut each term 13 bits under the largest, until FP32 takes over at 128 of k.
  if (p.has_fp8_operands()) {
    const int64_t runs = p.fast_accumulation ? reference::divide_up(p.k, 128) : 1;
    return 0x1p-10 * static_cast<double>(runs) + weight_rounding(p);
  }
  // The others cut, rather than round, an FP32 sum that wanders as the root of k.
  return (8 + std::sqrt(static_cast<double>(p.k))) * 2 * rounding + weight_rounding(p);
}

/// Writes a row of `k` numbers. `grid_row` is its row of scales.
void dequantize(const ScaledMatrix& operand, int64_t batch, int64_t row, int64_t grid_row,
                double* values) {
  const auto& [data, scales, amax, zero_points, group] = operand;
  const double global =
      amax.codes.empty() ? 1 : double{amax.value(std::min(batch, amax.rows - 1), 0)} / nvfp4_range;
  const int64_t block = operand.block_size();
  for (int64_t start = 0; start < data.width; start += block) {
    const double scale = scales.codes.empty()
                             ? 1
                             : scales.value(std::min(grid_row, scales.rows - 1),
                                            std::min(start / block, scales.width - 1));
    const double zero = zero_points.codes.empty() ? 0 : zero_points.code(row, start / block);
    for (int64_t i = start; i < std::min(start + block, data.width); ++i) {
      values[i] = global * scale * (data.value(row, i) - zero);
    }
  }
}

std::vector<double> weights_of(const Product& p, const Operands& operands, int64_t batch) {
  std::vector<double> values(p.n * p.k);
  for (int64_t j = 0; j < p.n; ++j) {
    int64_t grid_row = batch;
    const Scaled scaled = p.inputs.weights.scaled;
    if (scaled >= Scaled::row) grid_row = batch * p.n + j;
    if (scaled == Scaled::blocks) grid_row = batch * reference::divide_up(p.n, 128) + j / 128;
    dequantize(operands.weights, batch, batch * p.n + j, grid_row, &values[j * p.k]);
  }
  return values;
}

struct Sums {
  double terms;
  double magnitudes;
};

Sums dot(const double* a, const double* w, int64_t k) {
  // Separate sums let the compiler use vectors.
  std::array<double, 4> terms{};
  std::array<double, 4> magnitudes{};
  for (int64_t i = 0; i < k; i += 4) {
#pragma GCC unroll 4
    for (int lane = 0; lane < 4; ++lane) {
      const double term = a[i + lane] * w[i + lane];
      terms[lane] += term;
      magnitudes[lane] += std::fabs(term);
    }
  }
  return {terms[0] + terms[1] + terms[2] + terms[3],
          magnitudes[0] + magnitudes[1] + magnitudes[2] + magnitudes[3]};
}

/// An array with one row gives it to every index.
double entry(const std::optional<Matrix>& values, int64_t row, int64_t column, double absent) {
  return values ? values->value(std::min(row, values->rows - 1), column) : absent;
}

/// A row's `n` results up to the bias.
std::vector<Bounded> linear_row(const Product& p, const Operands& operands, const Role& role,
                                const std::vector<double>& weights) {
  std::vector<double> a(p.k);
  if (role.source) dequantize(operands.activations, 0, *role.source, *role.source, a.data());
  const double token_scale = role.source ? entry(operands.token_scales, *role.source, 0, 1) : 0;
  const double tolerance = sum_tolerance(p);
  std::vector<Bounded> x(p.n);
  for (int64_t j = 0; j < p.n; ++j) {
    const Sums sums = dot(a.data(), &weights[j * p.k], p.k);
    const double scale = token_scale * entry(operands.channel_scales, role.batch, j, 1);
    const double bias = entry(operands.bias, role.batch, j, 0);
    const double size = std::fabs(scale * sums.terms) + std::fabs(bias);
    x[j] = {scale * sums.terms + bias, tolerance * std::fabs(scale) * sums.magnitudes +
                                           (p.rounds() ? 8 * rounding * size : 0)};
  }
  return x;
}

Bounded clamped(Bounded x, double low, double high) {
  const double value = std::clamp(x.value, low, high);
  return {value, std::max(std::clamp(x.value + x.error, low, high) - value,
                          value - std::clamp(x.value - x.error, low, high))};
}

/// No activation's slope passes the larger of 1.2 and twice its argument.
Bounded activated(const reference::Activation& f, Bounded x, Bounded up = {1, 0}) {
  const double size = 1 + std::fabs(x.value) + x.error;
  const double up_size = 1 + std::fabs(up.value) + up.error;
  return {f(x.value, up.value),
          2 * size * up_size * (x.error + 8 * rounding * size) + size * size * up.error};
}

std::vector<Bounded> swiglu_row(const Product& p, const Operands& operands, int64_t batch,
                                const std::vector<Bounded>& x) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const double limit = entry(operands.limit, batch, 0, infinity);
  const double gate_scale = entry(operands.gate_scale, batch, 0, 1);
  const double alpha = entry(operands.alpha, batch, 0, 1);
  const double beta = entry(operands.beta, batch, 0, 0);
  const tilecast_gate_layout layout = *p.epilogue.swiglu;
  const bool halves =
      layout == TILECAST_GATE_HALVES_UP_FIRST || layout == TILECAST_GATE_HALVES_GATE_FIRST;
  const bool up_first =
      layout == TILECAST_GATE_HALVES_UP_FIRST || layout == TILECAST_GATE_INTERLEAVED_UP_FIRST;

  std::vector<Bounded> y(p.width());
  for (int64_t j = 0; j < p.width(); ++j) {
    const Bounded first = x[halves ? j : 2 * j];
    const Bounded second = x[halves ? p.width() + j : 2 * j + 1];
    if (p.epilogue.activation.kind != TILECAST_ACTIVATION_NONE) {
      y[j] = activated(p.epilogue.activation, up_first ? second : first, up_first ? first : second);
      continue;
    }
    const Bounded up = clamped(up_first ? first : second, -limit, limit);
    const Bounded gate = clamped(up_first ? second : first, -infinity, limit);
    const double g = gate.value * gate_scale;
    const double swish = g / (1 + std::exp(-alpha * g));
    // The slope of g * sigmoid(alpha * g) stays under 1.1. The exponential magnifies the rounding
    // of its argument, and far down it leaves the range of FP32.
    double swish_error = 1.1 * gate.error * std::fabs(gate_scale);
    if (p.rounds() || alpha != 0) {
      swish_error += (16 + 4 * std::fabs(alpha * g)) * rounding * std::fabs(swish) + 0x1p-100;
    }
    const double u = up.value + beta;
    y[j] = {u * swish, up.error * (std::fabs(swish) + swish_error) + std::fabs(u) * swish_error};
  }
  return y;
}

}  // namespace

double weight_rounding(const Product& p) {
  const Format& weights = p.inputs.weights;
  const bool integers = weights.scaled == Scaled::integers;
  if (p.exact || !p.decodes_weights()) return 0;
  if (p.has_fp8_operands()) {
    // The product, and before that a wide scale, pass through FP16.
    const bool folds = integers && weights.group < std::min<int64_t>(p.k, 128);
    return folds || weights.scaled == Scaled::nvfp4 ? 0x1p-4 + 0x1p-9 : 0;
  }
  if (!integers && !weights.has_blocks()) return 0;
  const tilecast_dtype operand = p.inputs.activations.dtype == fp16 ? fp16 : bf16;
  const bool narrows_scale =
      integers && weights.scale_dtype != bf16 && weights.scale_dtype != operand;
  return (operand == fp16 ? 0x1p-11 : 0x1p-8) * (narrows_scale ? 2 : 1);
}

Expected multiply(const Product& p, const Operands& operands) {
  Expected expected{roles_of(p, operands.tables), {}};
  expected.rows.resize(expected.roles.size());
  std::vector<double> weights;
  std::optional<int64_t> batch;
  for (size_t row = 0; row < expected.rows.size(); ++row) {
    const Role& role = expected.roles[row];
    if (role.kind != Role::real) continue;
    if (batch != role.batch) weights = weights_of(p, operands, role.batch);
    batch = role.batch;
    std::vector<Bounded> y = linear_row(p, operands, role, weights);
    if (p.epilogue.swiglu) {
      y = swiglu_row(p, operands, role.batch, y);
    } else if (p.epilogue.activation.kind != TILECAST_ACTIVATION_NONE) {
      for (Bounded& each : y) each = activated(p.epilogue.activation, each);
    }
    const double scale = entry(operands.result_scale, role.batch, 0, 1);
    for (Bounded& each : y) each = {each.value * scale, each.error * std::fabs(scale)};
    expected.rows[row] = std::move(y);
  }
  return expected;
}

}  // namespace tilecast::test::products
