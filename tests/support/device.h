// Where the tests run.
#pragma once

#include <gtest/gtest.h>

#include "tilecast/tilecast.hpp"

namespace tilecast::test {

/// GPU 0 if there is one and TILECAST_DEVICE does not ask for the emulator; else the emulator.
tilecast_device device();

inline bool on_gpu() { return device() != TILECAST_DEVICE_EMULATOR; }

bool has_nvrtc();
bool has_hopper_loop();

/// Whether device() multiplies FP8, as Ampere does not. If not, the test shows as skipped, and may
/// go on with its other cases.
bool has_fp8_mma_or_skips();
/// Likewise, but ends the test, from any depth.
void end_without_fp8_mma();

/// An empty tensor on device().
Tensor make_tensor(tilecast_recipe recipe = TILECAST_RECIPE_PER_TENSOR);

}  // namespace tilecast::test

#define TILECAST_SKIP_WITHOUT_GPU() \
  if (!::tilecast::test::on_gpu()) GTEST_SKIP() << "needs a GPU"

#define TILECAST_SKIP_WITHOUT_NVRTC() \
  if (!::tilecast::test::has_nvrtc()) GTEST_SKIP() << "needs NVRTC"
