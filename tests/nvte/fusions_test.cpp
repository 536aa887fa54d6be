// Activations and norms, with and without quantizing.
#include <transformer_engine/activation.h>
#include <transformer_engine/cast.h>
#include <transformer_engine/normalization.h>
#include <transformer_engine/transpose.h>

#include <cmath>

#include "tests/fusions/reference.h"
#include "tests/nvte/harness.h"

namespace tilecast::test {
namespace {

/// The calls of one activation.
struct Family {
  tilecast_activation activation;
  decltype(&nvte_gelu) forward;
  decltype(&nvte_dgelu) backward;
  std::array<decltype(&nvte_quantize_dbias_dgelu), 2> with_sums;
  decltype(&nvte_geglu) gated;
  std::array<decltype(&nvte_dgeglu), 2> gated_backward;
};

const std::array<Family, 5> families{{
    {TILECAST_ACTIVATION_GELU,
     nvte_gelu,
     nvte_dgelu,
     {nvte_quantize_dbias_dgelu, nvte_cast_transpose_dbias_dgelu},
     nvte_geglu,
     {nvte_dgeglu, nvte_dgeglu_cast_transpose}},
    {TILECAST_ACTIVATION_SILU,
     nvte_silu,
     nvte_dsilu,
     {nvte_quantize_dbias_dsilu, nvte_cast_transpose_dbias_dsilu},
     nvte_swiglu,
     {nvte_dswiglu, nvte_dswiglu_cast_transpose}},
    {TILECAST_ACTIVATION_RELU,
     nvte_relu,
     nvte_drelu,
     {nvte_quantize_dbias_drelu, nvte_cast_transpose_dbias_drelu},
     nvte_reglu,
     {nvte_dreglu, nvte_dreglu_cast_transpose}},
    {TILECAST_ACTIVATION_QGELU,
     nvte_qgelu,
     nvte_dqgelu,
     {nvte_quantize_dbias_dqgelu, nvte_cast_transpose_dbias_dqgelu},
     nvte_qgeglu,
     {nvte_dqgeglu, nvte_dqgeglu_cast_transpose}},
    {TILECAST_ACTIVATION_SRELU,
     nvte_srelu,
     nvte_dsrelu,
     {nvte_quantize_dbias_dsrelu, nvte_cast_transpose_dbias_dsrelu},
     nvte_sreglu,
     {nvte_dsreglu, nvte_dsreglu_cast_transpose}},
}};

/// The FP32 result of `call(grad, input, output)`, checked against FP64.
template <class Call>
Matrix activate(const Fusion& fusion, Call call, bool in_place = false) {
  const Operands operands{.input = draw(fp32, rows, fusion.input_width(width)),
                          .gradient = draw(fp32, rows, fusion.gradient_width(width), 2)};
  const Handle grad(operands.gradient);
  const Handle input(operands.input);
  const Handle separate = Handle::expecting(Matrix::zeros(fp32, rows, width));
  const Handle& output = !in_place ? separate : fusion.backward ? grad : input;
  call(grad, input, output);
  EXPECT_TRUE(within_bounds(output.read(), estimate_activation(fusion, operands))) << fusion;
  return output.read();
}

/// `call(output, dbias, workspace)` first asks for memory, and then quantizes and sums `values`.
template <class Call>
void expect_codes_and_sums(const Matrix& values, Call call) {
  const Handle output = output_for(values, per_tensor);
  const Handle dbias = Handle::expecting(Matrix::zeros(fp32, 1, width), {width});
  TensorWrapper workspace;
  call(output, dbias, workspace.data());
  EXPECT_TRUE(output.untouched() && dbias.untouched());
  EXPECT_EQ(std::tuple(workspace.dtype(), workspace.ndim(), workspace.size(1)),
            std::tuple(DType::kFloat32, 2, width));
  const Memory memory = provide(workspace);
  call(output, dbias, workspace.data());
  EXPECT_TRUE(output.as_expected());
  EXPECT_TRUE(within_bounds(dbias.read(), estimate_column_sums(values)));
}

class NvteActivation : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, NvteActivation, testing::Range(0, 5));

TEST_P(NvteActivation, EveryForm) {
  const Family& family = families.at(GetParam());
  const tilecast_activation f = family.activation;
  Matrix gradient;
  for (const bool in_place : {false, true}) {
    activate(
        {.activation = f}, [&](auto&, auto& x, auto& y) { family.forward(x, y, nullptr); },
        in_place);
    gradient = activate(
        {.activation = f, .backward = true},
        [&](auto& d, auto& x, auto& y) { family.backward(d, x, y, nullptr); }, in_place);
  }
  activate({.activation = f, .gated = true},
           [&](auto&, auto& x, auto& y) { family.gated(x, y, nullptr); });
  for (const auto call : family.gated_backward) {
    activate({.activation = f, .gated = true, .backward = true},
             [&](auto& d, auto& x, auto& y) { call(d, x, y, nullptr); });
  }
  const Handle input(draw(fp32, rows, width));
  const Handle grad(draw(fp32, rows, width, 2));
  for (const auto call : family.with_sums) {
    expect_codes_and_sums(gradient, [&](auto& y, auto& dbias, NVTETensor workspace) {
      call(grad, input, y, dbias, workspace, nullptr);
    });
  }
}

TEST(NvteActivations, ClampedSwigluAndPlainSums) {
  Fusion clamped{.activation = TILECAST_ACTIVATION_CLAMPED_SWIGLU, .alpha = 1.25F, .limit = 3};
  activate(clamped, [](auto&, auto& x, auto& y) { nvte_clamped_swiglu(x, y, 3, 1.25F, nullptr); });
  clamped.backward = true;
  activate(clamped,
           [](auto& d, auto& x, auto& y) { nvte_clamped_dswiglu(d, x, y, 3, 1.25F, nullptr); });

  const Matrix x = draw(fp32, 80, width);
  for (const auto call : {nvte_quantize_dbias, nvte_cast_transpose_dbias}) {
    expect_codes_and_sums(x, [&](auto& y, auto& dbias, NVTETensor workspace) {
      call(Handle(x), y, dbias, workspace, nullptr);
    });
  }
}

TEST(NvteActivations, ANegativeLimitAndAnInfiniteAlpha) {
  const Matrix x = draw(fp32, rows, 2 * width);
  const auto expect_result = [&](float limit, float alpha, auto formula) {
    const Handle y = Handle::expecting(Matrix::zeros(fp32, rows, width));
    nvte_clamped_swiglu(Handle(x), y, limit, alpha, nullptr);
    const Matrix found = y.read();
    for (int64_t i = 0; i < rows * width; ++i) {
      const float u = x.value(i / width, i % width);
      if (u == 0) continue;  // Times an infinite alpha, it is NaN.
      ASSERT_FLOAT_EQ(found.value(i / width, i % width),
                      formula(u, x.value(i / width, width + i % width)));
    }
  };
  // The sigmoid is a half, and every gate is the limit plus 1.
  expect_result(-3, 0, [](float u, float) { return -std::min(u, -3.0F); });
  expect_result(INFINITY, INFINITY, [](float u, float g) { return std::max(u, 0.0F) * (g + 1); });
}

TEST(NvteActivations, AQueryLooksAtNoScaleAndNoAddress) {
  const Matrix x = draw(bf16, rows, width);
  const Handle input(x);
  const Handle dbias = Handle::expecting(Matrix::zeros(fp32, 1, width), {width});
  float dummy = 0;
  const auto query = [&](const Scheme& scheme) {
    Handle sketch(mode_of(scheme));
    for (const NVTETensorParam param : {kNVTERowwiseData, kNVTEColumnwiseData}) {
      const bool transposed =
          param == kNVTEColumnwiseData && scheme.columnwise == Columnwise::transposed;
      sketch.declare(param, &dummy, scheme.dtype,
                     transposed ? Shape{width, rows} : Shape{rows, width});
    }
    sketch.declare(kNVTERowwiseScaleInv, &dummy, fp32, {1})
        .declare(kNVTEColumnwiseScaleInv, &dummy, fp32, {1});
    TensorWrapper workspace;
    nvte_quantize_dbias(input, sketch, dbias, workspace.data(), nullptr);
    return workspace;
  };
  TensorWrapper workspace = query(mxfp8);
  for (const Scheme& scheme : {per_tensor, gemm_ready, squares, nvfp4})
    EXPECT_EQ(shape_of(query(scheme).shape()), shape_of(workspace.shape()));
  const Memory memory = provide(workspace);
  const Handle output = output_for(x, mxfp8);
  nvte_quantize_dbias(input, output, dbias, workspace.data(), nullptr);
  EXPECT_TRUE(output.as_expected());
  EXPECT_TRUE(within_bounds(dbias.read(), estimate_column_sums(x)));
}

TEST(NvteActivations, GatedBackwardInPlace) {
  // Wide enough that the two halves of a row are in different tiles.
  constexpr int64_t half = 4099;
  const Handle grad(draw(bf16, 3, half, 2));
  Handle x(draw(bf16, 3, 2 * half));
  Handle apart = Handle::expecting(x.read());
  for (Handle* output : {&apart, &x}) {
    nvte_dswiglu(grad, x, output->give(kNVTEAmax, Matrix::scalar(0)), nullptr);
  }
  x.ends_with(kNVTERowwiseData, apart.read()).ends_with(kNVTEAmax, apart.read(kNVTEAmax));
  EXPECT_TRUE(x.as_expected());
}

TEST(NvteActivations, GatedMxfp8LeavesTheAmax) {
  const Matrix x = draw(bf16, rows, 2 * width);
  Matrix result = Matrix::zeros(bf16, rows, width);
  for (int64_t i = 0; i < rows * width; ++i) {
    const float u = x.value(i / width, i % width);
    result.set(i / width, i % width, (u > 0 ? u : 0) * x.value(i / width, width + i % width));
  }
  Handle output = output_for(result, mxfp8);
  output.give(kNVTEAmax, Matrix::scalar(0));
  nvte_reglu(Handle(x), output, nullptr);
  EXPECT_TRUE(output.as_expected());
}

void expect_norm(const Fusion& fusion, const Scheme& scheme) {
  const Operands operands{.input = draw(bf16, rows, width),
                          .gamma = draw(bf16, 1, width, 2),
                          .beta = draw(bf16, 1, width, 3)};
  const Handle x(operands.input);
  const Handle gamma(operands.gamma, {width});
  const Handle beta(operands.beta, {width});
  const Handle mu(Matrix::zeros(fp32, 1, rows), {rows});
  const Handle rsigma = Handle::expecting(Matrix::zeros(fp32, 1, rows), {rows});
  TensorWrapper workspace;
  const auto run = [&](NVTETensor y) {
    if (fusion.norm == TILECAST_NORM_LAYER) {
      nvte_layernorm_fwd(x, gamma, beta, fusion.epsilon, y, mu, rsigma, workspace.data(), 132,
                         fusion.zero_centered, nullptr);
    } else {
      nvte_rmsnorm_fwd(x, gamma, fusion.epsilon, y, rsigma, workspace.data(), 132,
                       fusion.zero_centered, nullptr);
    }
  };
  const Handle first = output_for(operands.input, scheme);
  run(first);
  EXPECT_TRUE(first.untouched());
  ASSERT_EQ(std::tuple(workspace.dtype(), workspace.ndim()), std::tuple(DType::kByte, 1));
  const Memory memory = provide(workspace);
  run(first);
  const NormEstimates estimates = estimate_norm(fusion, operands);
  EXPECT_TRUE(within_bounds(rsigma.read(), estimates.rsigma));
  EXPECT_TRUE(within_bounds(mu.read(), estimates.mean));

  // Given the statistics, the rest is exact.
  const Matrix y = normalize(fusion, operands, mu.read(), rsigma.read());
  const Handle second = output_for(scheme.dtype == bf16 ? y.rounded_to(bf16) : y, scheme);
  run(second);
  EXPECT_TRUE(second.as_expected()) << fusion;

  Handle misaligned = output_for(y, scheme);
  misaligned.declare(kNVTEAmax, static_cast<char*>(misaligned.pointer(kNVTEAmax)) + 1, fp32, {1});
  EXPECT_TRUE(throws([&] { run(misaligned); }, {"aligned"}));
  EXPECT_TRUE(misaligned.untouched());
}

TEST(NvteNorms, MatchWhateverTheSwitchesSay) {
  for (const bool on : {true, false}) {
    nvte_enable_cudnn_norm_fwd(on);
    nvte_enable_zero_centered_gamma_in_weight_dtype(on);
    expect_norm({.norm = TILECAST_NORM_LAYER, .epsilon = 0.25F, .beta = true}, per_tensor);
    expect_norm({.norm = TILECAST_NORM_RMS, .epsilon = 0, .zero_centered = true}, {.dtype = bf16});
  }
}

struct NormBackward {
  bool layer;
  bool adds;
  tilecast_dtype dtype;
  int64_t rows;
  int64_t width;
};

void expect_norm_gradients(const NormBackward& c) {
  const bool zero_centered = c.adds;
  const Matrix x = draw(c.dtype, c.rows, c.width);
  const Matrix dy = draw(c.dtype, c.rows, c.width, 2);
  const Matrix add = draw(c.dtype, c.rows, c.width, 3);
  const Matrix gamma = draw(fp32, 1, c.width, 4);
  // Not those of x, so that a kernel which computed its own would fail.
  const Matrix mu = c.layer ? draw(fp32, 1, c.rows, 5) : Matrix::zeros(fp32, 1, c.rows);
  const Matrix rsigma = draw(fp32, 1, c.rows, 6);

  Estimates of_x;
  Estimates of_gamma(c.width, {0, 0});
  const auto add_term = [](Estimate& sum, double term) {
    sum = {sum.value + term, sum.error + 2e-6 * std::abs(term)};
  };
  for (int64_t i = 0; i < c.rows; ++i) {
    const double scale = rsigma.value(0, i);
    const auto z = [&](int64_t j) { return scale * (double{x.value(i, j)} - mu.value(0, i)); };
    const auto g = [&](int64_t j) {
      return (gamma.value(0, j) + (zero_centered ? 1.0 : 0.0)) * dy.value(i, j);
    };
    Estimate along{0, 0};
    Estimate mean{0, 0};
    for (int64_t j = 0; j < c.width; ++j) {
      add_term(along, g(j) * z(j) / double(c.width));
      if (c.layer) add_term(mean, g(j) / double(c.width));
      add_term(of_gamma[j], dy.value(i, j) * z(j));
    }
    for (int64_t j = 0; j < c.width; ++j) {
      Estimate dx{0, std::abs(scale) * (std::abs(z(j)) * along.error + mean.error +
                                        1e-6 * std::abs(dy.value(i, j)))};
      for (const double term : {g(j), -z(j) * along.value, -mean.value}) add_term(dx, scale * term);
      if (c.adds) add_term(dx, add.value(i, j));
      of_x.push_back(dx);
    }
  }

  const Handle dx = Handle::expecting(x);
  const Handle dgamma = Handle::expecting(gamma, {size_t(c.width)});
  const Handle dbeta = Handle::expecting(gamma, {size_t(c.width)});
  TensorWrapper workspace;
  const auto run = [&] {
    if (c.layer) {
      nvte_layernorm_bwd(Handle(dy), Handle(x), Handle(mu), Handle(rsigma), Handle(gamma), dx,
                         dgamma, dbeta, workspace.data(), 132, zero_centered, nullptr);
    } else if (c.adds) {
      nvte_rmsnorm_bwd_add(Handle(dy), Handle(x), Handle(add), Handle(rsigma), Handle(gamma), dx,
                           dgamma, workspace.data(), 132, zero_centered, nullptr);
    } else {
      nvte_rmsnorm_bwd(Handle(dy), Handle(x), Handle(rsigma), Handle(gamma), dx, dgamma,
                       workspace.data(), 132, zero_centered, nullptr);
    }
  };
  run();
  EXPECT_TRUE(dx.untouched() && dgamma.untouched());
  const Memory memory = provide(workspace);
  run();
  EXPECT_TRUE(within_bounds(dx.read(), of_x));
  EXPECT_TRUE(within_bounds(dgamma.read(), of_gamma));
  EXPECT_TRUE(c.layer ? within_bounds(dbeta.read(), estimate_column_sums(dy)) : dbeta.untouched());
}

TEST(NvteNorms, BackwardFromTheGivenStatistics) {
  nvte_enable_cudnn_norm_bwd(true);
  for (const NormBackward& c : {NormBackward{true, false, bf16, 300, width},
                                {true, false, bf16, 0, width},
                                {false, false, fp32, 7, 45},
                                {false, true, fp16, 35, 7168}}) {
    SCOPED_TRACE(c.width);
    expect_norm_gradients(c);
  }
}

TEST(NvteNorms, AnInfiniteEpsilonLeavesOnlyBeta) {
  expect_norm({.norm = TILECAST_NORM_LAYER, .epsilon = INFINITY, .beta = true}, per_tensor);
}

}  // namespace
}  // namespace tilecast::test
