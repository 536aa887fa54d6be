#include "tests/nvte/harness.h"

#include <cmath>
#include <cstdlib>

namespace tilecast::test {

using reference::round_up;

Matrix draw(tilecast_dtype dtype, int64_t rows, int64_t width, uint64_t seed) {
  Random random(seed);
  Matrix matrix = Matrix::zeros(dtype, rows, width);
  for (uint32_t& code : matrix.codes) {
    const float value = static_cast<float>(random.between(-9000, 9000)) / 1000;
    code = reference::encode(dtype, random.one_in(4) ? value / 64 : value);
  }
  return matrix;
}

Matrix noise(tilecast_dtype dtype, int64_t rows, int64_t width) {
  Random random(rows + width);
  Matrix matrix = Matrix::zeros(dtype, rows, width);
  randomize(matrix, random);
  return matrix;
}

Matrix rows_of(const Matrix& matrix, int64_t first, int64_t count) {
  const auto begin = matrix.codes.begin() + first * matrix.width;
  return {matrix.dtype, count, matrix.width, {begin, begin + count * matrix.width}};
}

Matrix relabelled(Matrix matrix, tilecast_dtype dtype) {
  matrix.dtype = dtype;
  return matrix;
}

Handle Handle::expecting(const Matrix& result, const Shape& shape) {
  Handle handle;
  handle.expect(kNVTERowwiseData, result, shape);
  return handle;
}

Handle& Handle::give(NVTETensorParam param, const Matrix& values, const Shape& shape, int64_t gap) {
  return attach(param, DeviceMatrix::output(values, {.gap = gap}), values, shape);
}

Handle& Handle::expect(NVTETensorParam param, const Matrix& result, const Shape& shape,
                       int64_t gap) {
  return attach(param, DeviceMatrix::output(result.dtype, result.rows, result.width, {.gap = gap}),
                result, shape);
}

Handle& Handle::ends_with(NVTETensorParam param, const Matrix& result) {
  slots_.at(param).result = result;
  return *this;
}

Handle& Handle::declare(NVTETensorParam param, void* pointer, tilecast_dtype dtype,
                        const Shape& shape) {
  wrapper.set_parameter(param, pointer, static_cast<DType>(dtype), shape);
  return *this;
}

Handle& Handle::attach(NVTETensorParam param, DeviceMatrix memory, const Matrix& result,
                       const Shape& shape) {
  declare(param, memory.buffer().data, result.dtype,
          shape.empty() ? shape_of(result.rows, result.width) : shape);
  slots_.insert_or_assign(param, Slot{std::move(memory), result});
  return *this;
}

testing::AssertionResult Handle::as_expected() const {
  for (const auto& [param, slot] : slots_) {
    if (auto result = slot.memory.holds(slot.result); !result)
      return result << "\n  in slot " << param;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult Handle::untouched() const {
  for (const auto& [param, slot] : slots_) {
    if (auto result = slot.memory.untouched(); !result) return result << "\n  in slot " << param;
  }
  return testing::AssertionSuccess();
}

Result quantize_in_squares(const Matrix& values, const Scheme& scheme) {
  Matrix peaks = values;
  for (int64_t i = 0; i < values.rows * values.width; ++i) {
    const int64_t row = i / values.width / 32 * 32;
    const int64_t column = i % values.width / 32 * 32;
    peaks.set(row, column,
              std::max(std::abs(peaks.value(row, column)),
                       std::abs(values.value(i / values.width, i % values.width))));
  }
  for (int64_t i = 0; i < values.rows * values.width; ++i)
    peaks.codes[i] = peaks.code(i / values.width / 32 * 32, i % values.width / 32 * 32);
  Result result = reference::quantize_fully(peaks, values.dtype, scheme);
  const Matrix scales = reference::quantize(peaks, mxfp8).scale_inv;
  for (int64_t row = 0; row < values.rows; ++row) {
    for (int64_t column = 0; column < values.width; ++column) {
      result.rowwise.data.set(row, column,
                              values.value(row, column) / scales.value(row, column / 32));
    }
  }
  result.columnwise.data = result.rowwise.data;
  return result;
}

Handle transform_matrix(uint16_t mask) {
  Matrix matrix = Matrix::zeros(bf16, 16, 16);
  for (unsigned i = 0; i < 256; ++i) {
    const int negations = std::popcount(i / 16 & i % 16) + (mask >> i / 16 & 1);
    matrix.set(i / 16, i % 16, negations % 2 == 0 ? 0.25F : -0.25F);
  }
  return Handle(matrix);
}

NVTEScalingMode mode_of(const Scheme& scheme) {
  return std::map<tilecast_recipe, NVTEScalingMode>{
      {TILECAST_RECIPE_PER_TENSOR, NVTE_DELAYED_TENSOR_SCALING},
      {TILECAST_RECIPE_MXFP8, NVTE_MXFP8_1D_SCALING},
      {TILECAST_RECIPE_BLOCK_1X128, NVTE_BLOCK_SCALING_1D},
      {TILECAST_RECIPE_BLOCK_128X128, NVTE_BLOCK_SCALING_2D},
      {TILECAST_RECIPE_NVFP4, NVTE_NVFP4_1D_SCALING}}
      .at(scheme.recipe);
}

void expect_scales(Handle& tensor, NVTETensorParam param, const Matrix& scales, int64_t rows,
                   int64_t width) {
  const int64_t stride = round_up(scales.width, width);
  tensor.expect(param, scales, shape_of(round_up(scales.rows, rows), stride),
                stride - scales.width);
}

Handle output_for(const Matrix& values, const Scheme& scheme, int64_t member) {
  const Result result = reference::quantize_fully(values, values.dtype, scheme, member);
  Handle output(mode_of(scheme));
  if (scheme.rowwise) output.expect(kNVTERowwiseData, result.rowwise.data);
  if (scheme.has_columnwise()) output.expect(kNVTEColumnwiseData, result.columnwise.data);
  if (scheme.is_per_tensor()) {
    output.give(kNVTEAmax, Matrix::scalar(0), {1})
        .ends_with(kNVTEAmax, Matrix::scalar(result.amax));
    if (!reference::is_fp8(scheme.dtype)) return output;
    if (scheme.scale) output.give(kNVTEScale, Matrix::scalar(*scheme.scale), {1});
    output.expect(kNVTERowwiseScaleInv, Matrix::scalar(1 / scheme.scale.value_or(1)), {1});
    output.declare(kNVTEColumnwiseScaleInv, output.pointer(kNVTERowwiseScaleInv), fp32, {1});
    return output;
  }
  output.wrapper.set_with_gemm_swizzled_scales(scheme.layout == TILECAST_SCALES_SWIZZLED_128X4);
  const bool padded = scheme.layout == TILECAST_SCALES_SWIZZLED_128X4;
  const int64_t rows = !padded && (scheme.is_mx() || scheme.is_nvfp4()) ? 128 : 1;
  const int64_t width = 4;
  if (scheme.rowwise)
    expect_scales(output, kNVTERowwiseScaleInv, result.rowwise.scale_inv, rows, width);
  if (scheme.has_columnwise()) {
    expect_scales(output, kNVTEColumnwiseScaleInv, result.columnwise.scale_inv,
                  scheme.is_mx() ? width : rows, scheme.is_mx() ? rows : width);
  }
  if (scheme.global_amax) output.give(kNVTEAmax, Matrix::scalar(*scheme.global_amax), {1});
  if (scheme.columnwise_global_amax) {
    output.give(kNVTEColumnwiseAmax, Matrix::scalar(*scheme.columnwise_global_amax), {1});
  }
  return output;
}

Memory provide(TensorWrapper& workspace) {
  Memory memory(workspace.numel() * workspace.element_size());
  memory.fill(0xFF);
  workspace.set_rowwise_data(memory.data(), workspace.dtype(), workspace.shape());
  return memory;
}

testing::AssertionResult throws(const std::function<void()>& call,
                                std::initializer_list<std::string_view> words) {
  try {
    call();
  } catch (const std::runtime_error& error) {
    for (const std::string_view word : words) {
      if (std::string_view(error.what()).find(word) == std::string_view::npos) {
        return testing::AssertionFailure() << "no '" << word << "' in: " << error.what();
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the call succeeded";
}

}  // namespace tilecast::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  // The ABI's tensors cannot name a device.
  int gpus = 0;
  tilecast::check(tilecast_device_count(&gpus));
  if (gpus == 0) setenv("TILECAST_DEVICE", "emulator", 1);
  return RUN_ALL_TESTS();
}
