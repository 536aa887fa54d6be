/** The C++ part of transformer_engine.h, which includes it. */
#ifndef TILECAST_NVTE_WRAPPERS_H
#define TILECAST_NVTE_WRAPPERS_H

#include <utility>
#include <vector>

#include "transformer_engine.h"

namespace transformer_engine {

enum class DType {
  kByte = kNVTEByte,
  kInt16 = kNVTEInt16,
  kInt32 = kNVTEInt32,
  kInt64 = kNVTEInt64,
  kFloat32 = kNVTEFloat32,
  kFloat16 = kNVTEFloat16,
  kBFloat16 = kNVTEBFloat16,
  kFloat8E4M3 = kNVTEFloat8E4M3,
  kFloat8E5M2 = kNVTEFloat8E5M2,
  kFloat8E8M0 = kNVTEFloat8E8M0,
  kFloat4E2M1 = kNVTEFloat4E2M1,
  kNumTypes = kNVTENumTypes,
};

inline bool is_fp8_dtype(DType dtype) {
  return dtype == DType::kFloat8E4M3 || dtype == DType::kFloat8E5M2;
}
inline bool is_fp4_dtype(DType dtype) { return dtype == DType::kFloat4E2M1; }
inline bool is_high_precision_dtype(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

/** How 1x128 blocks are stored: transposed for a matrix product, or in the input's order. */
enum class Float8BlockScaleTensorFormat { GEMM_READY = 0, COMPACT = 1 };

/** Owns a tensor's handle. Once moved from, it gives 0, null, [0] or DType::kNumTypes. */
class TensorWrapper {
 public:
  static constexpr size_t defaultData = 1;
  static constexpr NVTEShape defaultShape = {{defaultData}, 1};
  static constexpr NVTEShape emptyShape = {{0}, 1};

  explicit TensorWrapper(NVTEScalingMode scaling_mode = NVTE_DELAYED_TENSOR_SCALING)
      : tensor_(nvte_create_tensor(scaling_mode)) {}

  TensorWrapper(void* dptr, const NVTEShape& shape, DType dtype, float* amax = nullptr,
                float* scale = nullptr, float* scale_inv = nullptr,
                const NVTEShape& scale_inv_shape = defaultShape,
                NVTEScalingMode scaling_mode = NVTE_DELAYED_TENSOR_SCALING)
      : TensorWrapper(scaling_mode) {
    set_rowwise_data(dptr, dtype, shape);
    if (amax != nullptr) set_amax(amax, DType::kFloat32, defaultShape);
    if (scale != nullptr) set_scale(scale, DType::kFloat32, defaultShape);
    if (scale_inv != nullptr || scale_inv_shape.ndim != 1 || scale_inv_shape.data[0] != 1) {
      set_rowwise_scale_inv(scale_inv, DType::kFloat32, scale_inv_shape);
    }
  }

  TensorWrapper(void* dptr, const std::vector<size_t>& shape, DType dtype, float* amax = nullptr,
                float* scale = nullptr, float* scale_inv = nullptr,
                const std::vector<size_t>& scale_inv_shape = {1},
                NVTEScalingMode scaling_mode = NVTE_DELAYED_TENSOR_SCALING)
      : TensorWrapper(dptr, shape_of(shape), dtype, amax, scale, scale_inv,
                      shape_of(scale_inv_shape), scaling_mode) {}

  TensorWrapper(TensorWrapper&& other) noexcept : tensor_(std::exchange(other.tensor_, nullptr)) {}
  TensorWrapper& operator=(TensorWrapper&& other) noexcept {
    nvte_destroy_tensor(std::exchange(tensor_, std::exchange(other.tensor_, nullptr)));
    return *this;
  }
  ~TensorWrapper() { nvte_destroy_tensor(tensor_); }

  /** `Shape` is NVTEShape or std::vector<size_t>, here and in each slot's own setter. */
  template <class Shape>
  TensorWrapper& set_parameter(NVTETensorParam param, void* dptr, DType dtype, const Shape& shape) {
    const NVTEBasicTensor slot = {dptr, static_cast<NVTEDType>(dtype), shape_of(shape)};
    nvte_set_tensor_param(&tensor_, param, &slot);
    return *this;
  }

  NVTEBasicTensor get_parameter(NVTETensorParam param) const {
    return nvte_get_tensor_param(tensor_, param);
  }

#define TILECAST_NVTE_SLOT(name, param)                                    \
  template <class Shape>                                                   \
  TensorWrapper& set_##name(void* dptr, DType dtype, const Shape& shape) { \
    return set_parameter(param, dptr, dtype, shape);                       \
  }                                                                        \
  NVTEBasicTensor get_##name() const { return get_parameter(param); }
  TILECAST_NVTE_SLOT(rowwise_data, kNVTERowwiseData)
  TILECAST_NVTE_SLOT(columnwise_data, kNVTEColumnwiseData)
  TILECAST_NVTE_SLOT(scale, kNVTEScale)
  TILECAST_NVTE_SLOT(amax, kNVTEAmax)
  TILECAST_NVTE_SLOT(rowwise_scale_inv, kNVTERowwiseScaleInv)
  TILECAST_NVTE_SLOT(columnwise_scale_inv, kNVTEColumnwiseScaleInv)
  TILECAST_NVTE_SLOT(columnwise_amax, kNVTEColumnwiseAmax)
#undef TILECAST_NVTE_SLOT

  /** The handle. */
  NVTETensor data() const noexcept { return tensor_; }

  NVTEShape shape() const { return tensor_ ? nvte_tensor_shape(tensor_) : emptyShape; }
  NVTEShape columnwise_shape() const {
    return tensor_ ? nvte_tensor_columnwise_shape(tensor_) : emptyShape;
  }
  size_t size(size_t dim) const { return tensor_ ? nvte_tensor_size(tensor_, dim) : 0; }
  size_t ndim() const { return tensor_ ? nvte_tensor_ndims(tensor_) : 0; }
  size_t numel() const { return tensor_ ? nvte_tensor_numel(tensor_) : 0; }
  size_t element_size() const { return tensor_ ? nvte_tensor_element_size(tensor_) : 0; }
  size_t element_size_bits() const { return tensor_ ? nvte_tensor_element_size_bits(tensor_) : 0; }
  size_t bytes() const { return dptr() ? nvte_tensor_size_bytes(tensor_) : 0; }
  DType dtype() const {
    return tensor_ ? static_cast<DType>(nvte_tensor_type(tensor_)) : DType::kNumTypes;
  }
  void* dptr() const { return nvte_tensor_data(tensor_); }
  void* columnwise_dptr() const { return nvte_tensor_columnwise_data(tensor_); }
  float* amax() const { return nvte_tensor_amax(tensor_); }
  float* scale() const { return nvte_tensor_scale(tensor_); }
  float* scale_inv() const { return nvte_tensor_scale_inv(tensor_); }
  NVTEShape scale_inv_shape() const { return nvte_tensor_scale_inv_shape(tensor_); }
  NVTEScalingMode scaling_mode() const { return nvte_tensor_scaling_mode(tensor_); }
  void zero_(cudaStream_t stream) { nvte_zero_tensor(tensor_, stream); }

 private:
  static NVTEShape shape_of(const NVTEShape& shape) { return shape; }
  static NVTEShape shape_of(const std::vector<size_t>& shape) {
    return nvte_make_shape(shape.data(), shape.size());
  }

  NVTETensor tensor_;
};

/** Owns a config's handle, and converts to it. */
class QuantizationConfigWrapper {
 public:
  QuantizationConfigWrapper() : config_(nvte_create_quantization_config()) {}
  QuantizationConfigWrapper(QuantizationConfigWrapper&& other) noexcept
      : config_(std::exchange(other.config_, nullptr)) {}
  QuantizationConfigWrapper& operator=(QuantizationConfigWrapper&& other) noexcept {
    nvte_destroy_quantization_config(std::exchange(config_, std::exchange(other.config_, nullptr)));
    return *this;
  }
  ~QuantizationConfigWrapper() { nvte_destroy_quantization_config(config_); }

  operator NVTEQuantizationConfig() const noexcept { return config_; }

  void set_force_pow_2_scales(bool value) { set(kNVTEQuantizationConfigForcePow2Scales, value); }
  void set_amax_epsilon(float value) { set(kNVTEQuantizationConfigAmaxEpsilon, value); }
  void set_noop_tensor(NVTETensor value) { set(kNVTEQuantizationConfigNoopTensor, value); }
  void set_float8_block_scale_tensor_format(Float8BlockScaleTensorFormat value) {
    set(kNVTEQuantizationConfigFloat8BlockScaleTensorFormat, value);
  }
  void set_rng_state(NVTETensor value) { set(kNVTEQuantizationConfigRNGState, value); }
  void set_nvfp4_2d_quantization(bool value) {
    set(kNVTEQuantizationConfigNVFP42DQuantization, value);
  }
  void set_stochastic_rounding(bool value) {
    set(kNVTEQuantizationConfigStochasticRounding, value);
  }
  void set_use_fast_math(bool value) { set(kNVTEQuantizationConfigUseFastMath, value); }

 private:
  template <class Value>
  void set(NVTEQuantizationConfigAttribute attribute, Value value) {
    nvte_set_quantization_config_attribute(config_, attribute, &value, sizeof value);
  }

  NVTEQuantizationConfig config_;
};

}  // namespace transformer_engine

#endif
