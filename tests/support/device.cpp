#include "tests/support/device.h"

namespace tilecast::test {
namespace {

int64_t attribute_of(tilecast_device device, tilecast_device_attribute attribute) {
  int64_t value = 0;
  check(tilecast_device_get_attribute(device, attribute, &value));
  return value;
}

tilecast_device choose_device() {
  int gpus = 0;
  check(tilecast_device_count(&gpus));
  if (gpus == 0) return TILECAST_DEVICE_EMULATOR;
  return static_cast<tilecast_device>(attribute_of(TILECAST_DEVICE_AUTO, TILECAST_DEVICE_ID));
}

}  // namespace

tilecast_device device() {
  static const tilecast_device chosen = choose_device();
  return chosen;
}

bool has_nvrtc() {
  return attribute_of(TILECAST_DEVICE_EMULATOR, TILECAST_DEVICE_NVRTC_VERSION) != 0;
}

bool has_hopper_loop() {
  return !on_gpu() || attribute_of(device(), TILECAST_DEVICE_COMPUTE_CAPABILITY) == 90;
}

bool has_fp8_mma_or_skips() {
  if (!on_gpu() || attribute_of(device(), TILECAST_DEVICE_COMPUTE_CAPABILITY) >= 89) return true;
  if (!testing::Test::IsSkipped()) [] { GTEST_SKIP() << "FP8 activations need sm_89"; }();
  return false;
}

void end_without_fp8_mma() {
  if (has_fp8_mma_or_skips()) return;
  // GoogleTest takes this for a result that is reported already.
  throw testing::AssertionException({testing::TestPartResult::kSkip, __FILE__, __LINE__, ""});
}

Tensor make_tensor(tilecast_recipe recipe) {
  Tensor tensor(recipe);
  // On a GPU the default stays, so that the library finds the device as it does for users.
  if (!on_gpu()) tensor.set_attribute(TILECAST_TENSOR_DEVICE, TILECAST_DEVICE_EMULATOR);
  return tensor;
}

}  // namespace tilecast::test
