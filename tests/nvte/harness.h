// Tensors of the ABI over guarded device memory. The tests use only what NVIDIA's headers declare,
// so that they can also be compiled against those.
#pragma once

#include <gtest/gtest.h>
#include <transformer_engine/transformer_engine.h>

#include <functional>
#include <map>
#include <string_view>

#include "tests/support/cases.h"

namespace tilecast::test {

using transformer_engine::DType;
using transformer_engine::GroupedTensorWrapper;
using transformer_engine::QuantizationConfigWrapper;
using transformer_engine::TensorWrapper;
using Shape = std::vector<size_t>;

inline constexpr tilecast_dtype bytes = TILECAST_DTYPE_UINT8;
inline constexpr tilecast_dtype e8m0 = TILECAST_DTYPE_E8M0;

/// Most tests share these, and so their kernels.
inline constexpr int64_t rows = 32;
inline constexpr int64_t width = 160;

inline Shape shape_of(int64_t rows, int64_t width) { return {size_t(rows), size_t(width)}; }
inline Shape shape_of(const NVTEShape& shape) { return {shape.data, shape.data + shape.ndim}; }

Matrix draw(tilecast_dtype dtype, int64_t rows, int64_t width, uint64_t seed = 1);
/// Any codes at all.
Matrix noise(tilecast_dtype dtype, int64_t rows, int64_t width);
Matrix rows_of(const Matrix& matrix, int64_t first, int64_t count);
/// The same bits under another dtype.
Matrix relabelled(Matrix matrix, tilecast_dtype dtype);

class Handle {
 public:
  explicit Handle(NVTEScalingMode mode = NVTE_DELAYED_TENSOR_SCALING) : wrapper(mode) {}
  /// With this rowwise data.
  explicit Handle(const Matrix& values, const Shape& shape = {}) {
    give(kNVTERowwiseData, values, shape);
  }
  /// With rowwise data that a call must fill with `result`.
  static Handle expecting(const Matrix& result, const Shape& shape = {});

  /// A slot that starts with `values`, and must end with them unless ends_with() says otherwise.
  /// An empty `shape` is the matrix's own; a wider one leaves gaps, which must not be touched.
  Handle& give(NVTETensorParam param, const Matrix& values, const Shape& shape = {},
               int64_t gap = 0);
  /// A slot that starts as 0xFF, and must end with `result`.
  Handle& expect(NVTETensorParam param, const Matrix& result, const Shape& shape = {},
                 int64_t gap = 0);
  Handle& ends_with(NVTETensorParam param, const Matrix& result);
  /// Changes only what the tensor says of a slot.
  Handle& declare(NVTETensorParam param, void* pointer, tilecast_dtype dtype, const Shape& shape);

  void* pointer(NVTETensorParam param = kNVTERowwiseData) const {
    return wrapper.get_parameter(param).data_ptr;
  }
  Matrix read(NVTETensorParam param = kNVTERowwiseData) const {
    return slots_.at(param).memory.read();
  }
  testing::AssertionResult as_expected() const;
  testing::AssertionResult untouched() const;

  operator NVTETensor() const { return wrapper.data(); }

  TensorWrapper wrapper;

 private:
  struct Slot {
    DeviceMatrix memory;
    Matrix result;
  };

  Handle& attach(NVTETensorParam param, DeviceMatrix memory, const Matrix& result,
                 const Shape& shape);

  std::map<NVTETensorParam, Slot> slots_;
};

// The layouts of Transformer Engine's modes, with the padding that is never written left to gaps.
inline constexpr Scheme per_tensor{.scale = 24, .columnwise = Columnwise::transposed};
inline constexpr Scheme mxfp8{.recipe = TILECAST_RECIPE_MXFP8,
                              .columnwise = Columnwise::untransposed};
inline constexpr Scheme gemm_ready{.recipe = TILECAST_RECIPE_BLOCK_1X128,
                                   .layout = TILECAST_SCALES_COLUMN_MAJOR,
                                   .columnwise = Columnwise::transposed};
inline constexpr Scheme squares{.recipe = TILECAST_RECIPE_BLOCK_128X128,
                                .columnwise = Columnwise::transposed};
inline constexpr Scheme nvfp4{.recipe = TILECAST_RECIPE_NVFP4,
                              .dtype = e2m1,
                              .columnwise = Columnwise::transposed,
                              .nvfp4_reciprocal = true,
                              .global_amax = 7,
                              .columnwise_global_amax = 11};

inline constexpr Scheme nvfp4_rows{
    .recipe = TILECAST_RECIPE_NVFP4, .dtype = e2m1, .nvfp4_reciprocal = true, .global_amax = 7};

inline Scheme swizzled(Scheme scheme) {
  scheme.layout = TILECAST_SCALES_SWIZZLED_128X4;
  return scheme;
}

/// MXFP8 in 32x32 blocks, in the scheme's layout.
Result quantize_in_squares(const Matrix& values, const Scheme& scheme);

inline constexpr uint16_t signs = 0xD7E8;
/// The Hadamard transform with the signs of `mask`.
Handle transform_matrix(uint16_t mask);

NVTEScalingMode mode_of(const Scheme& scheme);

/// Adds scales that a call must write, declared with padding up to these multiples.
void expect_scales(Handle& tensor, NVTETensorParam param, const Matrix& scales, int64_t rows,
                   int64_t width);

/// The output that must come to hold the reference's quantization of `values`.
Handle output_for(const Matrix& values, const Scheme& scheme, int64_t member = 0);

/// Gives a workspace the memory that a query has asked for.
Memory provide(TensorWrapper& workspace);

/// `call` throws a std::runtime_error with all of `words` in its message.
testing::AssertionResult throws(const std::function<void()>& call,
                                std::initializer_list<std::string_view> words = {});

}  // namespace tilecast::test
