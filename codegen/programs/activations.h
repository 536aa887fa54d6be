// Every activation, once, for the quantizers, the GEMM's epilogue and the MoE layer. The functions
// are generic so that their names and defaults can be read without MLIR.
#pragma once

#include <array>
#include <limits>
#include <numbers>
#include <optional>
#include <tuple>

#include "codegen/formats/formats.h"

namespace tilecast::codegen {

/// A function and its derivative at x. Where `flat` holds, the gradient is 0 even if it is NaN.
template <class Tile>
struct Curve {
  Tile value;
  Tile slope;
  std::optional<Tile> flat = {};
};

// Curves take a tile `x`, and the `site` where they are used, which programs/fusions.h describes.
namespace curves {

inline constexpr float infinity = std::numeric_limits<float>::infinity();

inline constexpr auto identity = [](auto x, auto&) { return Curve{x, x.program->constant(1)}; };

inline constexpr auto gelu_tanh = [](auto x, auto&) {
  const auto t = tanh(0.79788456F * x * (1.0F + 0.044715F * x * x));
  return Curve{
      x * (0.5F + 0.5F * tanh(x * (0.79788456F + 0.03567741F * x * x))),
      0.5F * x * ((1.0F - t * t) * (0.79788456F + 0.1070322243F * x * x)) + 0.5F * (1.0F + t)};
};

inline constexpr auto gelu_exact = [](auto x, auto&) {
  constexpr float root_half = std::numbers::sqrt2_v<float> / 2;
  const auto below = 0.5F + 0.5F * erf(x * root_half);
  const auto density = exp(-0.5F * x * x) * (root_half * std::numbers::inv_sqrtpi_v<float>);
  return Curve{x * below, below + x * density};
};

/// x * sigmoid(rate * x).
constexpr auto swish(auto x, auto rate, auto& site) {
  const auto s = site.sigmoid(x, rate);
  return Curve{x * s, rate * x * (s * (1.0F - s)) + s};
}
inline constexpr auto silu = [](auto x, auto& site) {
  return swish(x, x.program->constant(1), site);
};
inline constexpr auto qgelu = [](auto x, auto& site) { return swish(x, site.alpha(), site); };

inline constexpr auto relu = [](auto x, auto& site) {
  const auto step = select(0.0F < x, 1.0F, 0.0F);
  return site.hides_nan ? Curve{max(x, 0.0F), step}
                        : Curve{max_or_nan(x, 0.0F), max_or_nan(step, -abs(x))};
};

inline constexpr auto squared_relu = [](auto x, auto& site) {
  const auto rectified = relu(x, site).value;
  return Curve{rectified * rectified, 2.0F * rectified};
};

/// Selects, unlike min and max, keep NaN. Below a limit of 0 the bounds cross, and the upper wins.
inline constexpr auto clamped = [](auto x, auto& site) {
  const auto limit = site.limit();
  const auto outside = limit < abs(x);
  return Curve<decltype(x)>{select(outside, select(x < 0.0F, min(-limit, limit), limit), x),
                            x.program->constant(1), outside};
};

inline constexpr auto clamped_plus_one = [](auto x, auto& site) {
  auto curve = clamped(x, site);
  curve.value = curve.value + 1.0F;
  return curve;
};

inline constexpr auto qgelu_of_capped = [](auto x, auto& site) {
  const auto above = site.limit() < x;
  auto curve = qgelu(select(above, site.limit(), x), site);
  curve.flat = above;
  return curve;
};

inline constexpr auto capped_silu = [](auto x, auto& site) {
  auto curve = silu(x, site);
  curve.flat = site.limit() < curve.value;
  curve.value = select(*curve.flat, site.limit(), curve.value);
  return curve;
};

/// cap * tanh(x / cap), which is x where the cap is infinite.
constexpr auto soft_cap(auto x, auto cap) {
  const auto t = tanh(x * (1.0F / cap));
  return Curve{select(cap == infinity, x, cap * t), 1.0F - t * t};
}
inline constexpr auto soft_capped = [](auto x, auto& site) { return soft_cap(x, site.limit()); };

inline constexpr auto situ = [](auto x, auto& site) {
  const auto capped = soft_cap(x, site.alpha());
  const auto s = site.sigmoid(x, x.program->constant(1));
  return Curve{capped.value * s, capped.slope * s + capped.value * (s * (1.0F - s))};
};

}  // namespace curves

/// Its result is f(x), or when it is gated f(gate) * h(up).
template <class F, class H = decltype(curves::identity)>
struct ActivationDefinition {
  tilecast_activation_info info;
  F f;
  H h = curves::identity;
};

// clang-format off
inline constexpr std::tuple activation_definitions{
  ActivationDefinition{{TILECAST_ACTIVATION_NONE,           "none",           0, 0,      0}, curves::identity},
  ActivationDefinition{{TILECAST_ACTIVATION_GELU,           "gelu",           0, 0,      0}, curves::gelu_tanh},
  ActivationDefinition{{TILECAST_ACTIVATION_QGELU,          "qgelu",          0, 1.702F, 0}, curves::qgelu},
  ActivationDefinition{{TILECAST_ACTIVATION_SILU,           "silu",           0, 0,      0}, curves::silu},
  ActivationDefinition{{TILECAST_ACTIVATION_RELU,           "relu",           0, 0,      0}, curves::relu},
  ActivationDefinition{{TILECAST_ACTIVATION_SRELU,          "srelu",          0, 0,      0}, curves::squared_relu},
  ActivationDefinition{{TILECAST_ACTIVATION_CLAMPED_SWIGLU, "clamped-swiglu", 1, 1.702F, 7}, curves::qgelu_of_capped, curves::clamped_plus_one},
  ActivationDefinition{{TILECAST_ACTIVATION_GELU_EXACT,     "gelu-exact",     0, 0,      0}, curves::gelu_exact},
  ActivationDefinition{{TILECAST_ACTIVATION_SWIGLU_STEP,    "swiglu-step",    1, 0,      7}, curves::capped_silu, curves::clamped},
  ActivationDefinition{{TILECAST_ACTIVATION_SITU,           "situ",           1, 1, curves::infinity}, curves::situ, curves::soft_capped},
};
// clang-format on

inline constexpr auto activation_table =
    std::apply([](const auto&... definition) { return std::array{definition.info...}; },
               activation_definitions);
static_assert(is_indexed_by(activation_table, &tilecast_activation_info::activation));

/// The public enum in a byte.
enum class Activation : std::uint8_t {
  none = TILECAST_ACTIVATION_NONE,
  qgelu = TILECAST_ACTIVATION_QGELU,
  silu = TILECAST_ACTIVATION_SILU,
  relu = TILECAST_ACTIVATION_RELU,
  srelu = TILECAST_ACTIVATION_SRELU,
};

constexpr const tilecast_activation_info& info(Activation activation) {
  return activation_table[static_cast<std::size_t>(activation)];
}

}  // namespace tilecast::codegen
