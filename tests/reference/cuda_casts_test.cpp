// The reference's casts against those that CUDA's headers implement for the host.
#include <gtest/gtest.h>

#ifdef TILECAST_HAS_CUDA_CASTS

#include <cuda_fp4.h>
#include <cuda_fp6.h>
#include <cuda_fp8.h>

#include <bit>
#include <cmath>

#include "tests/reference/formats.h"
#include "tests/reference/scaling.h"

namespace tilecast::reference {
namespace {

void expect_same_casts(float x) {
  ASSERT_EQ(encode(TILECAST_DTYPE_E4M3, x), __nv_cvt_float_to_fp8(x, __NV_SATFINITE, __NV_E4M3));
  ASSERT_EQ(encode(TILECAST_DTYPE_E5M2, x), __nv_cvt_float_to_fp8(x, __NV_SATFINITE, __NV_E5M2));
  ASSERT_EQ(encode(TILECAST_DTYPE_E2M3, x), __nv_cvt_float_to_fp6(x, __NV_E2M3, cudaRoundNearest));
  ASSERT_EQ(encode(TILECAST_DTYPE_E2M1, x), __nv_cvt_float_to_fp4(x, __NV_E2M1, cudaRoundNearest));
  ASSERT_EQ(encode(TILECAST_DTYPE_FP16, x), __half_raw(__float2half_rn(x)).x);
  ASSERT_EQ(encode(TILECAST_DTYPE_BF16, x), __nv_bfloat16_raw(__float2bfloat16_rn(x)).x);
  if (std::isnan(x)) return;  // No amax is NaN.
  ASSERT_EQ(round_up_to_e8m0(std::fabs(x)),
            __nv_cvt_float_to_e8m0(std::fabs(x), __NV_SATFINITE, cudaRoundPosInf));
}

TEST(CudaCasts, AgreeWithTheReference) {
  for (uint32_t code = 0; code < 1U << 16; ++code) {
    // Each BF16 value, its neighbours in FP32, and the ties of FP16 and BF16 above it.
    for (const uint32_t low : {0x0000, 0x0001, 0x1000, 0x3000, 0x8000, 0xFFFF}) {
      const uint32_t bits = code << 16 | low;
      ASSERT_NO_FATAL_FAILURE(expect_same_casts(std::bit_cast<float>(bits))) << std::hex << bits;
    }
  }
}

}  // namespace
}  // namespace tilecast::reference

#else

TEST(CudaCasts, AgreeWithTheReference) { GTEST_SKIP() << "needs a complete cuda_fp4.h"; }

#endif
