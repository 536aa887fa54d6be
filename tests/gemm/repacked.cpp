#include "tests/gemm/repacked.h"

namespace tilecast::test::products {

Tensor repacked_like(const Tensor& standard, tilecast_weight_order order) {
  const Buffer data = standard.slot(TILECAST_SLOT_DATA);
  Tensor tensor = make_tensor();
  for (const auto attribute : {TILECAST_TENSOR_RECIPE, TILECAST_TENSOR_GROUP_SIZE}) {
    tensor.set_attribute(attribute, standard.attribute(attribute));
  }
  tensor.set_attribute(TILECAST_TENSOR_WEIGHT_ORDER, order)
      .set_data(nullptr, data.dtype, data.extents())
      .set_slot(TILECAST_SLOT_SCALE_INV, repacked_scales(standard))
      .set_slot(TILECAST_SLOT_AMAX, standard.slot(TILECAST_SLOT_AMAX));
  return tensor;
}

std::array<DeviceMatrix, 2> fill_repacked(Tensor& repacked, const Tensor& standard) {
  const auto allocate = [&](tilecast_slot slot) {
    const Buffer shape = repacked.slot(slot);
    DeviceMatrix memory =
        DeviceMatrix::input(Matrix::zeros(shape.dtype, shape.rows(), shape.width()));
    repacked.set_slot(slot, memory.buffer(shape.extents()));
    return memory;
  };
  std::array memory{allocate(TILECAST_SLOT_DATA), allocate(TILECAST_SLOT_SCALE_INV)};
  const tilecast_status status = tilecast_repack(standard.handle(), repacked.handle(), nullptr);
  // Tests that only record their calls have no compiler.
  if (status != TILECAST_ERROR_UNAVAILABLE) check(status);
  return memory;
}

const std::vector<NamedFormat>& repackable_formats() {
  static const std::vector<NamedFormat> formats{
      {"Mxfp4", mxfp4_weights},
      {"Nvfp4", nvfp4_weights},
      {"Mxfp8", mxfp8_weights},
      {"Mxfp8E5m2", {e5m2, Scaled::mx}},
      {"Mxfp6", {e2m3, Scaled::mx}},
      {"Int4By32", integer_weights(int4, 32, fp32)},
      {"Int4By64", integer_weights(int4, 64, fp16)},
      {"Int4By128", integer_weights(int4, 128)},
      {"Int4ByRow", integer_weights(int4, whole_row, fp16)},
      {"Uint4By32", integer_weights(uint4, 32, fp16)},
      {"Uint4By64", integer_weights(uint4, 64)},
      {"Uint4By128", integer_weights(uint4, 128, fp16)},
      {"Uint4ByRow", integer_weights(uint4, whole_row, fp32)},
      {"Fp8ByTensor", {e4m3, Scaled::batch}},
      {"Fp8ByRow", {e5m2, Scaled::row}},
      {"Fp8ByBlock", {e4m3, Scaled::blocks}}};
  return formats;
}

std::vector<Format> activations_for(const Format& weights) {
  if (!weights.has_row_blocks()) return {{bf16}, {fp16}};
  return {{bf16}, {fp16}, fp8_rows, fp8_groups, fp8_per_tensor.activations};
}

}  // namespace tilecast::test::products
