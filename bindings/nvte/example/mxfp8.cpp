// Quantizes one block to MXFP8 through Transformer Engine's ABI. Its memory is the host's, so run
// it with TILECAST_DEVICE=emulator.
#include <transformer_engine/cast.h>

#include <cstdint>
#include <cstdio>
#include <vector>

int main() {
  using transformer_engine::DType;
  using transformer_engine::TensorWrapper;
  const std::vector<size_t> shape{1, 32};
  float values[32] = {1, -2.5F, 0.375F, 7.5F};
  uint8_t codes[32] = {};
  uint8_t scales[128][4] = {};

  const TensorWrapper input(values, shape, DType::kFloat32);
  TensorWrapper output(NVTE_MXFP8_1D_SCALING);
  output.set_rowwise_data(codes, DType::kFloat8E4M3, shape)
      .set_rowwise_scale_inv(scales, DType::kFloat8E8M0, std::vector<size_t>{128, 4});
  nvte_quantize(input.data(), output.data(), nullptr);
  std::printf("scale %x, data %x %x %x %x\n", scales[0][0], codes[0], codes[1], codes[2], codes[3]);
}
