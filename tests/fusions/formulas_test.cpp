// Every activation in the quantizer, and its gradient, against its formula alone.
#include "tests/fusions/fused_input.h"
#include "tests/reference/activations.h"

namespace tilecast::test {
namespace {

/// `input` has a row for each point, with the gate first if it has two columns.
Matrix activated(const reference::Activation& activation, bool sets_numbers, const Matrix& input,
                 bool backward) {
  const auto source = DeviceMatrix::input(input);
  Matrix ones = Matrix::zeros(fp32, input.rows, 1);
  for (int64_t row = 0; row < ones.rows; ++row) ones.set(row, 0, 1);
  const auto gradient_memory = DeviceMatrix::input(ones);
  const auto result = DeviceMatrix::output(fp32, input.rows, backward ? input.width : 1);
  const auto tensor_of = [](const DeviceMatrix& memory) {
    Tensor tensor = make_tensor();
    tensor.set_slot(TILECAST_SLOT_DATA, memory.buffer());
    return tensor;
  };
  const Tensor gradient = tensor_of(gradient_memory);
  Config config;
  config.set_int(TILECAST_CONFIG_ACTIVATION, activation.kind)
      .set_int(TILECAST_CONFIG_GATED, input.width - 1);
  if (backward) config.set_tensor(TILECAST_CONFIG_GRADIENT, gradient);
  if (sets_numbers) {
    config.set_float(TILECAST_CONFIG_ALPHA, static_cast<float>(activation.alpha))
        .set_float(TILECAST_CONFIG_LIMIT, static_cast<float>(activation.limit));
  }
  check(tilecast_quantize(tensor_of(source).handle(), tensor_of(result).handle(), config.handle(),
                          nullptr));
  return result.read();
}

void expect_formula(const reference::Activation& f, bool sets_numbers, bool gated) {
  Random random(1);
  const Matrix input = draw_matrix(fp32, 2000, gated ? 2 : 1, random, 12);
  const Matrix values = activated(f, sets_numbers, input, false);
  const Matrix slopes = activated(f, sets_numbers, input, true);
  constexpr double step = 1e-7;
  for (int64_t row = 0; row < input.rows; ++row) {
    const double x = input.value(row, 0);
    const double up = gated ? input.value(row, 1) : 1;
    const double tolerance = 4e-6 * (1 + std::abs(x)) * (1 + std::abs(up));
    ASSERT_NEAR(values.value(row, 0), f(x, up), tolerance * (1 + std::abs(x))) << x << " " << up;
    // A difference across a corner is no slope.
    if (x == 0 || x == f.limit || std::abs(up) == f.limit) continue;
    ASSERT_NEAR(slopes.value(row, 0), (f(x + step, up) - f(x - step, up)) / (2 * step), tolerance)
        << x << " " << up;
    if (!gated) continue;
    ASSERT_NEAR(slopes.value(row, 1), (f(x, up + step) - f(x, up - step)) / (2 * step), tolerance)
        << x << " " << up;
  }
}

using ActivationFormulas = testing::TestWithParam<tilecast_activation>;
INSTANTIATE_TEST_SUITE_P(, ActivationFormulas, testing::ValuesIn(reference::all_activations));

TEST_P(ActivationFormulas, GiveValuesAndSlopesWithDefaultAndGivenNumbers) {
  const reference::Activation usual{GetParam()};
  if (!usual.always_gated()) expect_formula(usual, false, false);
  expect_formula(usual, false, true);
  expect_formula({GetParam(), 2.5, 3}, true, true);
}

TEST_P(ActivationFormulas, KeepNan) {
  for (const int64_t column : {0, 1}) {
    Matrix input = Matrix::zeros(fp32, 1, 2);
    input.set(0, 1 - column, 1);
    input.set(0, column, not_a_number);
    EXPECT_TRUE(std::isnan(activated({GetParam()}, false, input, false).value(0, 0))) << column;
  }
}

}  // namespace
}  // namespace tilecast::test
