// tile.assert, which traps.
#include <gmock/gmock.h>

#include "tests/programs/helpers.h"
#include "tests/support/refusal.h"

namespace tilecast::test {
namespace {

/// Has no other effect.
Program asserting_no_negative(int64_t columns) {
  return Program(
      program_text("%in: !tile.view<f32>", 1, columns,
                   fmt::format("%x = tile.load %in : !tile.view<f32> -> tensor<1x{0}xf32>\n"
                               "%zero = arith.constant dense<0.0> : tensor<1x{0}xf32>\n"
                               "%fits = arith.cmpf oge, %x, %zero : tensor<1x{0}xf32>\n"
                               "tile.assert @x_is_not_negative %fits : tensor<1x{0}xi1>",
                               columns)));
}

TEST(Assert, TrapsAtOneFalseElementInRegistersOrInStrips) {
  for (const int64_t width : {256, 1 << 18}) {
    const Program program = asserting_no_negative(width);
    Matrix values = Matrix::zeros(TILECAST_DTYPE_FP32, 2, width);
    const DeviceMatrix good = DeviceMatrix::input(values);
    EXPECT_EQ(try_launch(program, 2, width, {good.buffer()}), TILECAST_OK) << tilecast_last_error();
    // There it would spoil the context. The tests of Transformer Engine's ABI trap in a child.
    if (on_gpu()) continue;
    values.set(1, width - 3, -1);
    const DeviceMatrix bad = DeviceMatrix::input(values);
    EXPECT_TRUE(refused(try_launch(program, 2, width, {bad.buffer()}),
                        {"trapped", "x_is_not_negative"}, TILECAST_ERROR_DEVICE));
  }
}

TEST(Assert, CompilesForGpus) {
  TILECAST_SKIP_WITHOUT_NVRTC();
  EXPECT_THAT(asserting_no_negative(256).emit("width=256 target=sm_80", TILECAST_STAGE_CUBIN),
              testing::HasSubstr("x_is_not_negative"));
}

}  // namespace
}  // namespace tilecast::test
