// Buffers that share one allocation.
#include "tests/support/device.h"
#include "tests/support/refusal.h"

namespace tilecast::test {
namespace {

/// Casts BF16 [4, 64], whose rows are 256 bytes apart, to FP16 in the same memory.
tilecast_status cast_within(int64_t input_offset, int64_t output_offset, int64_t output_stride) {
  Memory memory(4096, device());
  memory.fill(0);
  char* const base = static_cast<char*>(memory.data());
  Tensor input = make_tensor();
  Tensor output = make_tensor();
  input.set_data(base + input_offset, TILECAST_DTYPE_BF16, {4, 64}, 128);
  output.set_data(base + output_offset, TILECAST_DTYPE_FP16, {4, 64}, output_stride);
  const tilecast_status status =
      tilecast_quantize(input.handle(), output.handle(), nullptr, nullptr);
  check(tilecast_stream_synchronize(device(), nullptr));
  return status;
}

TEST(Overlap, DifferentColumnsOfOneMatrixAreAccepted) {
  EXPECT_EQ(cast_within(0, 128, 128), TILECAST_OK);
  EXPECT_EQ(cast_within(384, 0, 128), TILECAST_OK);
  EXPECT_EQ(cast_within(0, 896, 64), TILECAST_OK);
}

TEST(Overlap, RowsThatStartInAGapButLeaveItAreRefused) {
  EXPECT_TRUE(refused(cast_within(0, 224, 128), {"overlaps"}));
  EXPECT_TRUE(refused(cast_within(224, 0, 128), {"overlaps"}));
  EXPECT_TRUE(refused(cast_within(0, 128, 96), {"overlaps"}));
  EXPECT_TRUE(refused(cast_within(0, 128, 64), {"overlaps"}));
}

}  // namespace
}  // namespace tilecast::test
