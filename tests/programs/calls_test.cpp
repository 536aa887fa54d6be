// Built-in recipes and activations inside a program, and narrow integers.
#include "tests/programs/free_programs.h"
#include "tilecast/formats.h"

namespace tilecast::test {
namespace {

TEST(ProgramCalls, EveryRecipeGivesTheQuantizersBytes) {
  for (const tilecast_recipe_info& recipe : table_rows(tilecast_recipe_table)) {
    SCOPED_TRACE(recipe.name);
    const bool per_tensor = recipe.scaling == TILECAST_SCALING_TENSOR;
    const bool takes_amax = per_tensor || recipe.scaling == TILECAST_SCALING_NVFP4;
    const int64_t rows = std::max(recipe.block_rows, 1);
    const int64_t columns = std::max(recipe.block_columns, 1);
    const std::string text = free_text(
        fmt::format("%in: !data, %given: !tile.view<f32, per = [0, 0]>, %out: !tile.view<{}>, "
                    "%scales: !tile.view<{}, per = [{}, {}]>",
                    dtype_info(recipe.codes[0]).ir_name, dtype_info(recipe.scale_dtype).ir_name,
                    recipe.block_rows, recipe.block_columns),
        fmt::format(R"(%x = tile.load %in : !data -> !x
%amax = tile.load %given : !tile.view<f32, per = [0, 0]> -> tensor<1x1xf32>
%q, %s = tile.quantize @{0}{1} %x {2} : !x -> tensor<{3}x{4}x{5}>, tensor<{6}x{7}x{8}>
tile.store %q, %out : tensor<{3}x{4}x{5}> -> !tile.view<{5}>
tile.store %s, %scales : tensor<{6}x{7}x{8}> -> !tile.view<{8}, per = [{9}, {10}]>)",
                    recipe.scaling == TILECAST_SCALING_BLOCK ? "block_" : "", recipe.spec_name,
                    takes_amax ? "amax %amax" : "", 2 * rows, 2 * columns,
                    dtype_info(recipe.codes[0]).ir_name, recipe.block_rows == 0 ? 1 : 2,
                    recipe.block_columns == 0 ? 1 : 2, dtype_info(recipe.scale_dtype).ir_name,
                    recipe.block_rows, recipe.block_columns),
        rows, columns);
    Matrix x = matrix_of(130, 272, [](int64_t row, int64_t column) {
      return std::sin(static_cast<double>(row * 272 + column)) * static_cast<double>(row % 7);
    });
    x.set(0, 0, 9);
    const auto input = DeviceMatrix::input(x);
    const auto amax = DeviceMatrix::output(Matrix::scalar(9));
    const auto codes = DeviceMatrix::output(recipe.codes[0], 130, 272);
    const auto scales =
        DeviceMatrix::output(recipe.scale_dtype, per_tensor ? 1 : reference::divide_up(130, rows),
                             recipe.block_columns == 0 ? 1 : reference::divide_up(272, columns));
    Tensor output = make_tensor(recipe.recipe);
    output.set_slot(TILECAST_SLOT_DATA, codes.buffer())
        .set_slot(TILECAST_SLOT_SCALE_INV, scales.buffer());
    if (takes_amax) output.set_slot(TILECAST_SLOT_AMAX, amax.buffer());
    quantize(make_tensor().set_slot(TILECAST_SLOT_DATA, input.buffer()), output,
             Config().set_int(TILECAST_CONFIG_CURRENT_SCALING, per_tensor ? 1 : 0));
    expect_results(text, {x, Matrix::scalar(9)}, {codes.read(), scales.read()});
  }
}

TEST(ProgramCalls, Int4TakesItsGroupAndScaleDtypeFromTheScales) {
  const Matrix x = matrix_of(5, 80, [](int64_t row, int64_t column) {
    return std::sin(static_cast<double>(row * 80 + column));
  });
  const Quantized expected = reference::quantize(x, {.recipe = TILECAST_RECIPE_INT4,
                                                     .dtype = TILECAST_DTYPE_INT4,
                                                     .group_size = 32,
                                                     .integer_scales = TILECAST_DTYPE_FP16});
  expect_results(
      free_text("%in: !data, %out: !tile.view<i4>, %scales: !tile.view<f16, per = [1, 32]>",
                R"(%x = tile.load %in : !data -> !x
%q, %s = tile.quantize @int4 %x : !x -> tensor<2x64xi4>, tensor<2x2xf16>
tile.store %q, %out : tensor<2x64xi4> -> !tile.view<i4>
tile.store %s, %scales : tensor<2x2xf16> -> !tile.view<f16, per = [1, 32]>)",
                1, 32),
      {x}, {expected.data, expected.scale_inv});
}

TEST(ProgramCalls, EveryActivationGivesTheQuantizersValues) {
  const Matrix both = matrix_of(3, 80, [](int64_t row, int64_t column) {
    return 9 * std::sin(static_cast<double>(row * 80 + column));
  });
  const auto half = [&](int64_t start) {
    return matrix_of(3, 40, [&](int64_t row, int64_t i) { return both.value(row, start + i); });
  };
  for (const tilecast_activation_info& activation : table_rows(tilecast_activation_table)) {
    if (activation.activation == TILECAST_ACTIVATION_NONE) continue;
    SCOPED_TRACE(activation.name);
    const auto input = DeviceMatrix::input(both);
    const auto output = DeviceMatrix::output(TILECAST_DTYPE_FP32, 3, 40);
    quantize(make_tensor().set_slot(TILECAST_SLOT_DATA, input.buffer()),
             make_tensor().set_slot(TILECAST_SLOT_DATA, output.buffer()),
             Config()
                 .set_int(TILECAST_CONFIG_ACTIVATION, activation.activation)
                 .set_int(TILECAST_CONFIG_GATED, 1)
                 .set_float(TILECAST_CONFIG_ALPHA, 1.5F)
                 .set_float(TILECAST_CONFIG_LIMIT, 4));
    std::string name = activation.name;
    std::ranges::replace(name, '-', '_');
    expect_results(free_text("%gates: !data, %ups: !data, %out: !data",
                             fmt::format(R"(%gate = tile.load %gates : !data -> !x
%up = tile.load %ups : !data -> !x
%y = tile.activate @{} %gate times %up [1.5, 4.0] : !x
tile.store %y, %out : !x -> !data)",
                                         name)),
                   {half(0), half(40)}, {output.read()});
  }
}

TEST(ProgramCalls, NarrowIntegersRoundToEvenAndSaturate) {
  const Matrix x = matrix_of(5, 260, [](int64_t row, int64_t column) {
    return row == 4 ? std::array{not_a_number, infinite, -infinite}[column % 3]
                    : static_cast<float>((column - 130) * row * row) / 4;
  });
  for (const auto& [type, low, high] :
       {std::tuple{"i8", -128.0F, 127.0F}, {"ui8", 0, 255}, {"i4", -8, 7}, {"ui4", 0, 15}}) {
    SCOPED_TRACE(type);
    Matrix expected = x;
    for (int64_t i = 0; i < x.rows * x.width; ++i) {
      const float value = x.value(0, i);
      expected.set(0, i,
                   std::isnan(value) ? 0 : std::clamp(std::nearbyint(value), low, high) + 0.0F);
    }
    expect_results(
        free_text("%in: !data, %out: !data", fmt::format(R"(%x = tile.load %in : !data -> !x
%q = tile.convert %x : !x -> tensor<2x2x{0}>
%y = tile.convert %q : tensor<2x2x{0}> -> !x
tile.store %y, %out : !x -> !data)",
                                                         type)),
        {x}, {expected});
  }
}

TEST(ProgramCalls, SineAndCosineHoldForLargeAngles) {
  const Matrix x = matrix_of(4, 100, [](int64_t row, int64_t column) {
    return static_cast<double>(column - 50) * std::pow(50, row - 1);
  });
  const auto input = DeviceMatrix::input(x);
  const std::array outputs{DeviceMatrix::output(x), DeviceMatrix::output(x)};
  check(try_launch(Program(free_text("%in: !data, %sines: !data, %cosines: !data",
                                     R"(%x = tile.load %in : !data -> !x
%sine = math.sin %x : !x
%cosine = math.cos %x : !x
tile.store %sine, %sines : !x -> !data
tile.store %cosine, %cosines : !x -> !data)")),
                   4, 100, {input.buffer(), outputs[0].buffer(), outputs[1].buffer()}));
  const std::array results{outputs[0].read(), outputs[1].read()};
  for (int64_t i = 0; i < x.rows * x.width; ++i) {
    EXPECT_NEAR(results[0].value(0, i), std::sin(double{x.value(0, i)}), 2e-7);
    EXPECT_NEAR(results[1].value(0, i), std::cos(double{x.value(0, i)}), 2e-7);
  }
}

}  // namespace
}  // namespace tilecast::test
