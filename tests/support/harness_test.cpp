// The harness must notice what the other tests rely on it to notice.
#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

TEST(Harness, NoticesOneWrongByteAnywhere) {
  const Matrix values = Matrix::zeros(e4m3, 2, 4);
  for (int64_t byte = -8; byte < 18; ++byte) {
    const DeviceMatrix matrix = DeviceMatrix::output(values, {.gap = 2});
    ASSERT_TRUE(matrix.holds(values) && matrix.untouched());
    check(tilecast_memory_fill(device(), static_cast<char*>(matrix.buffer().data) + byte, 1, 1,
                               nullptr));
    EXPECT_FALSE(matrix.holds(values)) << byte;
    EXPECT_FALSE(matrix.untouched()) << byte;
  }
}

TEST(Harness, FailsAJobThatHasNotRun) {
  for (const Scheme& scheme : all_recipes) {
    const Case c{.scheme = scheme, .shape = {3, 200}};
    EXPECT_FALSE(QuantizeJob(c).matches_reference()) << c;
    EXPECT_FALSE(DequantizeJob(c).matches_reference()) << c;
  }
}

}  // namespace
}  // namespace tilecast::test
