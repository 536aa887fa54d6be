// Each call whose arguments or meaning changed since Transformer Engine 2.11, made as it was then.
#include <transformer_engine/hadamard_transform.h>
#include <transformer_engine/swizzle.h>

#include "tests/nvte/harness.h"

namespace tilecast::test {
namespace {

/// The function as a program with older headers has declared it.
template <class Older, class Current>
Older* as_declared(Current* function) {
  return reinterpret_cast<Older*>(reinterpret_cast<void (*)()>(function));
}

TEST(NvteOlderCallers, AreRefusedByTheGroupedParams) {
  const GroupedTensorWrapper group(2, Shape{2, 2});
  NVTEGroupedTensor handle = group.data();
  const NVTEBasicTensor slot{&handle, kNVTEFloat32, {{4}, 1}};
  auto* set = as_declared<void(NVTEGroupedTensor*, NVTEGroupedTensorParam, const NVTEBasicTensor*)>(
      nvte_set_grouped_tensor_param);
  EXPECT_TRUE(throws([&] { set(&handle, kNVTEGroupedRowwiseData, &slot); }, {"2.21's headers"}));
  EXPECT_EQ(group.get_rowwise_data().data_ptr, nullptr);
#ifdef __x86_64__
  auto* get = as_declared<NVTEBasicTensor(NVTEGroupedTensor, NVTEGroupedTensorParam)>(
      nvte_get_grouped_tensor_param);
  for (NVTEGroupedTensor asked : {handle, NVTEGroupedTensor{}}) {
    EXPECT_TRUE(throws([&] { get(asked, kNVTEGroupedAmax); }, {"2.21's headers"}));
  }
#endif
}

TEST(NvteOlderCallers, AreRefusedByTheTransformThatGainedAWorkspace) {
  const Matrix x = draw(bf16, 128, width);
  const Handle output = output_for(x, nvfp4);
  NVTETensor only = output;
  const size_t split = 128;
  int queue = 0;
  for (void* stream : {static_cast<void*>(nullptr), static_cast<void*>(&queue)}) {
    EXPECT_TRUE(throws(
        [&] {
          nvte_group_hadamard_transform_cast_fusion(Handle(x), &only, transform_matrix(signs),
                                                    &split, 1, nullptr, stream, nullptr);
        },
        {"workspace", "2.21's headers"}));
  }
  EXPECT_TRUE(output.untouched());
}

TEST(NvteOlderCallers, CannotAskForCompactScalesOrLeaveSwizzledOnesUnmarked) {
  const QuantizationConfigWrapper config;
  const auto compact = transformer_engine::Float8BlockScaleTensorFormat::COMPACT;
  EXPECT_TRUE(throws(
      [&] {
        nvte_set_quantization_config_attribute(
            config, kNVTEQuantizationConfigFloat8BlockScaleTensorFormat, &compact, sizeof compact);
      },
      {"only GEMM_READY"}));

  const Matrix x = draw(bf16, rows, width);
  const Handle output = output_for(x, nvfp4_rows);
  EXPECT_TRUE(
      throws([&] { nvte_swizzle_scaling_factors(output_for(x, nvfp4_rows), output, nullptr); },
             {"output must have with_gemm_swizzled_scales set"}));
}

}  // namespace
}  // namespace tilecast::test
