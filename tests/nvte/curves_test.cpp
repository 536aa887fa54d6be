// The activations that are tile programs, against their formulas and differences of those in FP64.
#include <transformer_engine/activation.h>

#include <cmath>

#include "tests/fusions/reference.h"
#include "tests/nvte/harness.h"

namespace tilecast::test {
namespace {

using Formula = double (*)(double gate, double up);

// No drawn value is near this limit, where the slope jumps.
constexpr float cap = 3.0005F;
constexpr float rate = 1.25F;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double glu(double gate, double up) { return logistic(gate) * up; }
double swiglu(double gate, double up) { return gate * glu(gate, up); }
double squared_relu(double x, double) { return x > 0 ? x * x : 0; }
double situ(double gate, double up) {
  return 4 * std::tanh(gate / 4) * logistic(gate) * 2.5 * std::tanh(up / 2.5);
}
template <int quarters>
double clamped(double gate, double up) {
  const double capped = std::min<double>(gate, cap);
  return capped * logistic(rate * capped) * (std::clamp<double>(up, -cap, cap) + quarters / 4.0);
}

struct CurveCase {
  Formula formula;
  bool gated = true;
  bool scaled = false;
  int64_t interleave = 0;
  tilecast_dtype dtype = fp32;
  int64_t half = width;
};

struct CurveTensors {
  Handle x;
  Handle grad;
  Handle scales;
  Handle y;
  Handle dx;
  Handle dscales;
};

Estimate roughly(double value) { return {value, 2e-5 * (1 + std::abs(value))}; }

/// `calls` runs the forward and the backward form.
void expect_curve(const CurveCase& c, const std::function<void(const CurveTensors&)>& calls) {
  constexpr int64_t tokens = 35;
  const int64_t parts = c.gated ? 2 : 1;
  const Matrix x = draw(c.dtype, tokens, parts * c.half);
  const Matrix grad = draw(c.dtype, tokens, c.half, 2);
  const Matrix scales = draw(fp32, 1, tokens, 3);
  Estimates y;
  Estimates dx(x.codes.size());
  Estimates dscales(tokens, {0, 0});
  const int64_t chunk = c.interleave == 0 ? c.half : c.interleave;
  for (int64_t i = 0; i < tokens; ++i) {
    for (int64_t j = 0; j < c.half; ++j) {
      constexpr double h = 1e-7;
      const int64_t at = j / chunk * parts * chunk + j % chunk;
      const double gate = x.value(i, at);
      const double up = c.gated ? x.value(i, at + chunk) : 0;
      const double scale = c.scaled ? scales.value(0, i) : 1;
      const double d = grad.value(i, j) * scale / (2 * h);
      y.push_back(roughly(scale * c.formula(gate, up)));
      const auto slope = [&](double change) {
        return Estimate{d * change, roughly(d * change).error + 1e-3};
      };
      dx[i * x.width + at] = slope(c.formula(gate + h, up) - c.formula(gate - h, up));
      if (c.gated)
        dx[i * x.width + at + chunk] = slope(c.formula(gate, up + h) - c.formula(gate, up - h));
      const double term = grad.value(i, j) * c.formula(gate, up);
      dscales[i] = {dscales[i].value + term, dscales[i].error + 2e-6 * (1 + std::abs(term))};
    }
  }
  const CurveTensors t{Handle(x),
                       Handle(grad),
                       Handle(scales, {tokens}),
                       Handle::expecting(grad),
                       Handle::expecting(x),
                       Handle::expecting(scales, {tokens})};
  calls(t);
  EXPECT_TRUE(within_bounds(t.y.read(), y));
  EXPECT_TRUE(within_bounds(t.dx.read(), dx));
  EXPECT_TRUE(c.scaled ? within_bounds(t.dscales.read(), dscales) : t.dscales.untouched());
}

TEST(NvteCurves, Gated) {
  expect_curve({glu}, [](const auto& t) {
    nvte_glu(t.x, t.y, nullptr);
    nvte_dglu(t.grad, t.x, t.dx, nullptr);
  });
  expect_curve({situ}, [](const auto& t) {
    nvte_situglu(t.x, t.y, 4, 2.5F, nullptr);
    nvte_dsituglu(t.grad, t.x, t.dx, 4, 2.5F, nullptr);
    EXPECT_TRUE(throws([&] { nvte_situglu(t.x, t.y, 0, 1, nullptr); }, {"beta1", "above 0"}));
  });
  for (const float offset : {1.0F, 0.25F}) {
    expect_curve(
        {.formula = offset == 1 ? clamped<4> : clamped<1>, .dtype = bf16, .half = 45},
        [&](const auto& t) {
          nvte_clamped_swiglu_v2(t.x, t.y, cap, rate, offset, nullptr);
          nvte_clamped_dswiglu_v2(t.grad, t.x, t.dx, cap, rate, offset, nullptr);
          EXPECT_TRUE(throws([&] { nvte_clamped_swiglu_v2(t.x, t.y, NAN, rate, offset, nullptr); },
                             {"NaN"}));
        });
  }
}

TEST(NvteCurves, AreQuantizedAsTheirValuesWouldBe) {
  const Handle x(draw(fp32, rows + 3, 2 * width));
  const Handle grad(draw(fp32, rows + 3, width, 2));
  for (const bool backward : {false, true}) {
    const auto run = [&](const Handle& y) {
      backward ? nvte_dglu(grad, x, y, nullptr) : nvte_glu(x, y, nullptr);
    };
    const Handle values = Handle::expecting((backward ? x : grad).read());
    run(values);
    for (const Scheme& scheme : {per_tensor, backward ? swizzled(mxfp8) : mxfp8}) {
      const Handle output = output_for(values.read(), scheme);
      run(output);
      EXPECT_TRUE(output.as_expected()) << name_of(scheme.recipe) << backward;
    }
    EXPECT_TRUE(throws([&] { run(output_for(values.read(), squares)); }, {"per-tensor or MXFP8"}));
  }
}

TEST(NvteCurves, TimesAScaleForEachToken) {
  expect_curve({.formula = squared_relu, .gated = false, .scaled = true, .half = 45},
               [](const auto& t) {
                 nvte_scaled_srelu(t.x, t.scales, t.y, nullptr);
                 nvte_scaled_dsrelu(t.grad, t.x, t.scales, t.dx, t.dscales, nullptr);
               });
  for (const int64_t chunk : {0, 32}) {
    expect_curve({swiglu, true, true, chunk, bf16, 2880}, [&](const auto& t) {
      nvte_scaled_swiglu(t.x, t.scales, t.y, chunk, nullptr);
      nvte_scaled_dswiglu(t.grad, t.x, t.scales, t.dx, t.dscales, chunk, nullptr);
      EXPECT_TRUE(throws([&] { nvte_scaled_swiglu(t.x, t.scales, t.y, 128, nullptr); },
                         {"interleave is 128"}));
      EXPECT_TRUE(
          throws([&] { nvte_scaled_swiglu(t.x, t.grad, t.y, 0, nullptr); }, {"scales.data"}));
    });
  }
  expect_curve({situ, true, true, 32}, [](const auto& t) {
    nvte_scaled_situglu(t.x, t.scales, t.y, 4, 2.5F, 32, nullptr);
    nvte_scaled_dsituglu(t.grad, t.x, t.scales, t.dx, t.dscales, 4, 2.5F, 32, nullptr);
  });
  expect_curve({clamped<1>, true, true}, [](const auto& t) {
    nvte_scaled_clamped_swiglu(t.x, t.scales, t.y, cap, rate, 0.25F, 0, nullptr);
    nvte_scaled_clamped_dswiglu(t.grad, t.x, t.scales, t.dx, t.dscales, cap, rate, 0.25F, 0,
                                nullptr);
    const Handle alone = Handle::expecting(t.dx.read());
    nvte_scaled_clamped_dswiglu(t.grad, t.x, t.scales, alone, nullptr, cap, rate, 0.25F, 0,
                                nullptr);
    EXPECT_TRUE(alone.as_expected());
  });
}

}  // namespace
}  // namespace tilecast::test
