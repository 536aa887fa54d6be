// An empty shard must not feed a stale amax into a reduction over several GPUs.
#include <array>

#include "tests/support/device.h"

namespace tilecast::test {
namespace {

class EmptyAmax : public testing::Test {
 protected:
  using Cells = std::array<float, 3>;

  EmptyAmax() {
    input_.set_data(nullptr, TILECAST_DTYPE_BF16, {0, 64});
    output_.set_data(nullptr, TILECAST_DTYPE_E4M3, {0, 64})
        .set_planned_slot(TILECAST_SLOT_AMAX, cell(0))
        .set_planned_slot(TILECAST_SLOT_COLUMNWISE_AMAX, cell(1));
    flag_.set_data(cell(2), TILECAST_DTYPE_FP32, {1});
    current_.set_int(TILECAST_CONFIG_CURRENT_SCALING, 1).set_tensor(TILECAST_CONFIG_NOOP, flag_);
  }

  float* cell(int index) { return static_cast<float*>(memory_.data()) + index; }

  /// Each call that overwrites an amax takes the two amaxes and the no-op flag from one to the
  /// other.
  void expect_change(Cells before, const Cells& after) {
    const TensorList inputs{input_.handle()};
    const TensorList outputs{output_.handle()};
    for (int call = 0; call < 4; ++call) {
      memory_.copy_from(before.data(), sizeof before);
      if (call == 0) compute_amax(input_, output_, current_);
      if (call == 1) quantize(input_, output_, current_);
      if (call == 2) compute_amax_list(inputs, outputs, current_);
      if (call == 3) quantize_list(inputs, outputs, current_);
      Cells found{};
      memory_.copy_to(found.data(), sizeof found);
      EXPECT_EQ(found, after) << call;
    }
  }

  Memory memory_{sizeof(Cells), device()};
  Tensor input_ = make_tensor();
  Tensor output_ = make_tensor();
  Tensor flag_ = make_tensor();
  Config current_;
};

TEST_F(EmptyAmax, IsCleared) { expect_change({5, 6, 0}, {0, 0, 0}); }

TEST_F(EmptyAmax, IsKeptByTheNoopFlag) { expect_change({5, 6, 1}, {5, 6, 1}); }

TEST_F(EmptyAmax, NeedsNoAddress) {
  output_.set_planned_slot(TILECAST_SLOT_AMAX, nullptr).clear_slot(TILECAST_SLOT_COLUMNWISE_AMAX);
  expect_change({5, 6, 0}, {5, 6, 0});
}

}  // namespace
}  // namespace tilecast::test
