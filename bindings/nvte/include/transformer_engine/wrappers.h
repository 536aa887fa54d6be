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
  kFloat8UE5M3 = kNVTEFloat8UE5M3,
  kNumTypes = kNVTENumTypes,
};

inline bool is_fp8_dtype(DType dtype) {
  return dtype == DType::kFloat8E4M3 || dtype == DType::kFloat8E5M2;
}
inline bool is_fp4_dtype(DType dtype) { return dtype == DType::kFloat4E2M1; }
inline bool is_high_precision_dtype(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

/** 1x128 blocks are always GEMM_READY. */
enum class Float8BlockScaleTensorFormat { GEMM_READY = 0, COMPACT = 1, INVALID = 2 };

namespace detail {

inline NVTEShape shape_of(const NVTEShape& shape) { return shape; }
inline NVTEShape shape_of(const std::vector<size_t>& shape) {
  return nvte_make_shape(shape.data(), shape.size());
}

/** What the wrappers of plain and grouped tensors share. */
template <class Wrapper, class Param, void (*setter)(void*, Param, const void*, size_t),
          void (*getter)(void*, Param, void*, size_t, size_t*), void (*destroy)(void*)>
class Slots {
 public:
  static constexpr size_t defaultData = 1;
  static constexpr NVTEShape defaultShape = {{defaultData}, 1};
  static constexpr NVTEShape emptyShape = {{0}, 1};

  Slots& operator=(Slots&& other) noexcept {
    destroy(std::exchange(tensor_, std::exchange(other.tensor_, nullptr)));
    return *this;
  }
  ~Slots() { destroy(tensor_); }

  /** The handle. */
  void* data() const noexcept { return tensor_; }

  /** `Shape` is NVTEShape or std::vector<size_t>, here and in each slot's own setter. */
  template <class Shape>
  Wrapper& set_parameter(Param param, void* dptr, DType dtype, const Shape& shape) {
    set(param, NVTEBasicTensor{dptr, static_cast<NVTEDType>(dtype), shape_of(shape)});
    return static_cast<Wrapper&>(*this);
  }
  NVTEBasicTensor get_parameter(Param param) const { return get<NVTEBasicTensor>(param); }

#define TILECAST_NVTE_SLOT(name, param)                           \
  template <class Shape>                                          \
  auto& set_##name(void* dptr, DType dtype, const Shape& shape) { \
    return set_parameter(param, dptr, dtype, shape);              \
  }                                                               \
  NVTEBasicTensor get_##name() const { return get_parameter(param); }

  // Both kinds of tensor number these alike.
  TILECAST_NVTE_SLOT(rowwise_data, Param(kNVTERowwiseData))
  TILECAST_NVTE_SLOT(columnwise_data, Param(kNVTEColumnwiseData))
  TILECAST_NVTE_SLOT(scale, Param(kNVTEScale))
  TILECAST_NVTE_SLOT(amax, Param(kNVTEAmax))
  TILECAST_NVTE_SLOT(rowwise_scale_inv, Param(kNVTERowwiseScaleInv))
  TILECAST_NVTE_SLOT(columnwise_scale_inv, Param(kNVTEColumnwiseScaleInv))
  TILECAST_NVTE_SLOT(columnwise_amax, Param(kNVTEColumnwiseAmax))

 private:
  friend Wrapper;

  explicit Slots(void* tensor) : tensor_(tensor) {}
  Slots(Slots&& other) noexcept : tensor_(std::exchange(other.tensor_, nullptr)) {}

  template <class Value>
  void set(Param param, const Value& value) {
    setter(tensor_, param, &value, sizeof value);
  }
  template <class Value>
  Value get(Param param) const {
    Value value{};
    getter(tensor_, param, &value, sizeof value, nullptr);
    return value;
  }

  void* tensor_;
};

}  // namespace detail

/** Owns a tensor's handle. Once moved from, it gives 0, null, [0] or DType::kNumTypes. */
class TensorWrapper : public detail::Slots<TensorWrapper, NVTETensorParam, nvte_set_tensor_param_v2,
                                           nvte_get_tensor_param_v2, nvte_destroy_tensor> {
 public:
  explicit TensorWrapper(NVTEScalingMode scaling_mode = NVTE_DELAYED_TENSOR_SCALING)
      : Slots(nvte_create_tensor(scaling_mode)) {}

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
      : TensorWrapper(dptr, detail::shape_of(shape), dtype, amax, scale, scale_inv,
                      detail::shape_of(scale_inv_shape), scaling_mode) {}

  void set_with_gemm_swizzled_scales(bool value) { set(kNVTEWithGEMMSwizzledScales, value); }
  void set_row_scaled_nvfp4(bool value) { set(kNVTERowScaledNVFP4, value); }
  void set_nvfp4_e4m3_max(int value) { set(kNVTENVFP4E4M3Max, value); }
  bool get_with_gemm_swizzled_scales() const {
    return get<uint8_t>(kNVTEWithGEMMSwizzledScales) != 0;
  }
  bool get_row_scaled_nvfp4() const { return get<uint8_t>(kNVTERowScaledNVFP4) != 0; }
  int get_nvfp4_e4m3_max() const { return get<int>(kNVTENVFP4E4M3Max); }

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
};

/** Owns several tensors' handles, and converts to their array. */
class MultiTensorWrapper {
 public:
  MultiTensorWrapper() = default;
  explicit MultiTensorWrapper(size_t count,
                              NVTEScalingMode scaling_mode = NVTE_DELAYED_TENSOR_SCALING)
      : handles_(count) {
    nvte_create_tensors(scaling_mode, data(), count);
  }
  MultiTensorWrapper(MultiTensorWrapper&&) noexcept = default;
  MultiTensorWrapper& operator=(MultiTensorWrapper&& other) noexcept {
    MultiTensorWrapper taken(std::move(other));
    handles_.swap(taken.handles_);
    return *this;
  }
  ~MultiTensorWrapper() { nvte_destroy_tensors(data(), size()); }

  size_t size() const noexcept { return handles_.size(); }
  bool empty() const noexcept { return handles_.empty(); }
  NVTETensor operator[](size_t index) const noexcept { return handles_[index]; }
  NVTETensor* data() noexcept { return handles_.data(); }
  const NVTETensor* data() const noexcept { return handles_.data(); }
  operator NVTETensor*() noexcept { return data(); }
  auto begin() noexcept { return handles_.begin(); }
  auto end() noexcept { return handles_.end(); }
  auto begin() const noexcept { return handles_.begin(); }
  auto end() const noexcept { return handles_.end(); }

 private:
  std::vector<NVTETensor> handles_;
};

/** Owns a grouped tensor's handle. */
class GroupedTensorWrapper
    : public detail::Slots<GroupedTensorWrapper, NVTEGroupedTensorParam,
                           nvte_set_grouped_tensor_param, nvte_get_grouped_tensor_param,
                           nvte_destroy_grouped_tensor> {
 public:
  GroupedTensorWrapper(size_t num_tensors, const NVTEShape& logical_shape,
                       NVTEScalingMode scaling_mode = NVTE_DELAYED_TENSOR_SCALING)
      : Slots(nvte_create_grouped_tensor(scaling_mode, num_tensors, logical_shape)) {}
  GroupedTensorWrapper(size_t num_tensors, const std::vector<size_t>& logical_shape,
                       NVTEScalingMode scaling_mode = NVTE_DELAYED_TENSOR_SCALING)
      : GroupedTensorWrapper(num_tensors, detail::shape_of(logical_shape), scaling_mode) {}

  TILECAST_NVTE_SLOT(first_dims, kNVTEGroupedFirstDims)
  TILECAST_NVTE_SLOT(last_dims, kNVTEGroupedLastDims)
  TILECAST_NVTE_SLOT(tensor_offsets, kNVTEGroupedTensorOffsets)
#undef TILECAST_NVTE_SLOT

  void set_with_gemm_swizzled_scales(bool value) { set(kNVTEGroupedWithGEMMSwizzledScales, value); }
  bool get_with_gemm_swizzled_scales() const {
    return get<uint8_t>(kNVTEGroupedWithGEMMSwizzledScales) != 0;
  }

  size_t num_tensors() const { return nvte_grouped_tensor_num_tensors(tensor_); }
  DType dtype() const {
    return tensor_ ? static_cast<DType>(nvte_grouped_tensor_type(tensor_)) : DType::kNumTypes;
  }
  NVTEScalingMode scaling_mode() const { return nvte_grouped_tensor_scaling_mode(tensor_); }
  NVTEShape logical_shape() const { return nvte_get_grouped_tensor_logical_shape(tensor_); }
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
  void set_nvfp4_4over6_mode(NVTENVFP44Over6Mode value) {
    set(kNVTEQuantizationConfigNVFP44Over6Mode, static_cast<uint8_t>(value));
  }
  void set_nvfp4_4over6_err_use_fast_math(bool value) {
    set(kNVTEQuantizationConfigNVFP44Over6ErrUseFastMath, value);
  }
  void set_mxfp8_2d_quantization(bool value) {
    set(kNVTEQuantizationConfigMXFP82DQuantization, value);
  }

 private:
  template <class Value>
  void set(NVTEQuantizationConfigAttribute attribute, Value value) {
    nvte_set_quantization_config_attribute(config_, attribute, &value, sizeof value);
  }

  NVTEQuantizationConfig config_;
};

}  // namespace transformer_engine

#endif
