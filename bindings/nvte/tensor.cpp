// The life of tensor handles, and what can be asked of them.
#include "bindings/nvte/tensor.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "bindings/nvte/native.h"
#include "tilecast/device.h"

namespace tilecast::nvte {

constinit Pool<Tensor> tensors;

namespace {

constexpr std::size_t max_rank = std::extent_v<decltype(NVTEShape::data)>;

void check_rank(std::size_t rank, const char* name) {
  if (rank > max_rank) refuse("{} has rank {}, over the limit of {}", name, rank, max_rank);
}

/// The slot of a tensor that may be missing.
const NVTEBasicTensor& slot_of(NVTETensor handle, NVTETensorParam param) {
  const Tensor* tensor = tensors.find(handle);
  return tensor == nullptr ? empty_slot : tensor->slots[param].given;
}

float* floats_of(const char* call, NVTETensor handle, NVTETensorParam param) {
  const NVTEBasicTensor& slot = slot_of(handle, param);
  if (slot.dtype != kNVTEFloat32) {
    refuse("{}: the slot is {}, but must be Float32", call, dtype_name(slot.dtype));
  }
  return static_cast<float*>(slot.data_ptr);
}

NVTEShape shape_of(const char* call, NVTETensor handle) {
  return guard(call, [&] { return tensors.get(handle, "tensor").shape(); });
}

std::size_t bits_of(NVTEDType dtype) {
  const int bits = dtype == kNVTEFloat8UE5M3 ? 8 : tilecast_dtype_bits(native(dtype));
  if (bits == 0) refuse("the dtype is {}, which has no size", int{dtype});
  return bits;
}

}  // namespace

Extents extents_of(const NVTEShape& shape, const char* name) {
  check_rank(shape.ndim, name);
  // Leaves room to count bits. A dimension of 0 counts as 1, so that no part can overflow either.
  constexpr std::size_t limit = std::size_t{1} << 56;
  std::size_t bound = 1;
  Extents size{1, 1};
  for (const std::size_t extent : std::span(shape.data, shape.ndim)) {
    if (__builtin_mul_overflow(bound, std::max<std::size_t>(extent, 1), &bound) || bound > limit) {
      refuse("{} has shape {}, over the limit of 2^56 elements", name, shape_text(shape));
    }
    size = {size.elements(), static_cast<std::int64_t>(extent)};
  }
  return size;
}

std::string shape_text(const NVTEShape& shape) {
  return fmt::format("{}", std::span(shape.data, shape.ndim));
}

std::string dtype_name(int dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  return index < abi_dtypes.size() ? abi_dtypes[index].name : fmt::format("of dtype {}", dtype);
}

tilecast_recipe check_mode(NVTEScalingMode mode, const char* name) {
  if (mode == NVTE_DELAYED_TENSOR_SCALING) return TILECAST_RECIPE_PER_TENSOR;
  if (mode == NVTE_MXFP8_1D_SCALING) return TILECAST_RECIPE_MXFP8;
  if (mode == NVTE_BLOCK_SCALING_1D) return TILECAST_RECIPE_BLOCK_1X128;
  if (mode == NVTE_BLOCK_SCALING_2D) return TILECAST_RECIPE_BLOCK_128X128;
  if (mode == NVTE_NVFP4_1D_SCALING) return TILECAST_RECIPE_NVFP4;
  refuse("{} has scaling mode {}, but must have 0 to 4", name, int{mode});
}

void Tensor::reset() {
  for (Slot& slot : slots) {
    if (has_data(slot.given) || slot.given.dtype != kNVTEFloat32) slot = Slot();
  }
  swizzled = row_scaled = false;
  e4m3_max = 0;
  ++version;
  shelf.reset();
}

void Tensor::set(NVTETensorParam param, const NVTEBasicTensor& value) {
  check_param(param, slot_count);
  const Extents size = extents_of(value.shape, "the slot");
  if (param == kNVTERowwiseData) shelf.declare({value.data_ptr, native(value.dtype), size});
  ++version;
  slots[param].size = size;
  slots[param].given = value;
}

int Tensor::largest_scale() const {
  if (mode != NVTE_NVFP4_1D_SCALING) return 0;
  if (e4m3_max != 0) return e4m3_max;
  const NVTEBasicTensor& rowwise = slots[kNVTERowwiseScaleInv].given;
  const NVTEBasicTensor& scales =
      has_data(rowwise) ? rowwise : slots[kNVTEColumnwiseScaleInv].given;
  return scales.dtype == kNVTEFloat8UE5M3 ? 114688 : 448;
}

NVTEShape Tensor::shape() const {
  check_mode(mode, "the tensor");
  NVTEShape shape = slots[leading()].given.shape;
  if (leading() == kNVTEColumnwiseData && mode != NVTE_MXFP8_1D_SCALING && shape.ndim > 1) {
    std::rotate(shape.data, shape.data + 1, shape.data + shape.ndim);
  }
  return shape;
}

}  // namespace tilecast::nvte

using namespace tilecast::nvte;

NVTEShape nvte_make_shape(const size_t* data, size_t ndim) {
  guard(__func__, [&] { check_rank(ndim, "the shape"); });
  NVTEShape shape{{}, ndim};
  if (data != nullptr) std::copy_n(data, ndim, shape.data);
  return shape;
}

NVTETensor nvte_create_tensor(NVTEScalingMode scaling_mode) {
  NVTETensor handle = guard(__func__, [] { return tensors.create(); });
  tensors.find(handle)->mode = scaling_mode;
  return handle;
}

void nvte_create_tensors(NVTEScalingMode scaling_mode, NVTETensor* handles, size_t count) {
  guard(__func__, [&] {
    if (count == 0) return;
    for (NVTETensor& handle : std::span(&required(handles, "handles"), count))
      handle = nvte_create_tensor(scaling_mode);
  });
}

void nvte_destroy_tensor(NVTETensor tensor) {
  guard(__func__, [&] { tensors.destroy(tensor, "tensor"); });
}

void nvte_destroy_tensors(NVTETensor* handles, size_t count) {
  guard(__func__, [&] {
    if (count == 0) return;
    const std::span all(&required(handles, "handles"), count);
    for (NVTETensor handle : all) {
      if (handle != nullptr) tensors.get(handle, "one of the tensors");
    }
    for (NVTETensor handle : all) tensors.destroy(handle, "one of the tensors");
  });
}

void nvte_tensor_pack_create(NVTETensorPack* pack) {
  guard(__func__, [&] {
    nvte_create_tensors(NVTE_DELAYED_TENSOR_SCALING, required(pack, "pack").tensors,
                        NVTETensorPack::MAX_SIZE);
  });
}

void nvte_tensor_pack_destroy(NVTETensorPack* pack) {
  guard(__func__,
        [&] { nvte_destroy_tensors(required(pack, "pack").tensors, NVTETensorPack::MAX_SIZE); });
}

void nvte_set_tensor_param(NVTETensor* tensor, NVTETensorParam param,
                           const NVTEBasicTensor* value) {
  guard(__func__, [&] {
    tensors.get(required(tensor, "tensor"), "tensor").set(param, required(value, "value"));
  });
}

NVTEBasicTensor nvte_get_tensor_param(NVTETensor tensor, NVTETensorParam param) {
  if (tensor == nullptr) return empty_slot;
  return guard(__func__, [&] {
    check_param(param, slot_count);
    return tensors.get(tensor, "tensor").slots[param].given;
  });
}

void nvte_set_tensor_param_v2(NVTETensor tensor, NVTETensorParam param, const void* buffer,
                              size_t size) {
  guard(__func__, [&] {
    Tensor& changed = tensors.get(tensor, "tensor");
    check_param(param, kNVTENumTensorParams);
    if (param < slot_count) return changed.set(param, value_in<NVTEBasicTensor>(buffer, size));
    if (param == kNVTENVFP4E4M3Max) {
      changed.e4m3_max = value_in<int>(buffer, size);
    } else {
      bool& flag = param == kNVTERowScaledNVFP4 ? changed.row_scaled : changed.swizzled;
      flag = value_in<std::uint8_t>(buffer, size) != 0;
    }
    ++changed.version;
  });
}

void nvte_get_tensor_param_v2(NVTETensor tensor, NVTETensorParam param, void* buffer, size_t size,
                              size_t* size_written) {
  guard(__func__, [&] {
    static const Tensor& none = *new Tensor;
    const Tensor& asked = tensor == nullptr ? none : tensors.get(tensor, "tensor");
    check_param(param, kNVTENumTensorParams);
    const auto give = [&](const auto& value) { give_value(value, buffer, size, size_written); };
    if (param < slot_count) return give(asked.slots[param].given);
    if (param == kNVTENVFP4E4M3Max) return give(asked.largest_scale());
    give(param == kNVTERowScaledNVFP4 ? asked.row_scaled : asked.swizzled);
  });
}

void* nvte_tensor_data(NVTETensor tensor) { return slot_of(tensor, kNVTERowwiseData).data_ptr; }

void* nvte_tensor_columnwise_data(NVTETensor tensor) {
  return slot_of(tensor, kNVTEColumnwiseData).data_ptr;
}

float* nvte_tensor_amax(NVTETensor tensor) { return floats_of(__func__, tensor, kNVTEAmax); }

float* nvte_tensor_scale(NVTETensor tensor) { return floats_of(__func__, tensor, kNVTEScale); }

float* nvte_tensor_scale_inv(NVTETensor tensor) {
  return static_cast<float*>(slot_of(tensor, kNVTERowwiseScaleInv).data_ptr);
}

NVTEShape nvte_tensor_shape(NVTETensor tensor) { return shape_of(__func__, tensor); }

NVTEShape nvte_tensor_columnwise_shape(NVTETensor tensor) {
  return guard(__func__, [&] {
    return tensors.get(tensor, "tensor").slots[kNVTEColumnwiseData].given.shape;
  });
}

size_t nvte_tensor_ndims(NVTETensor tensor) { return shape_of(__func__, tensor).ndim; }

size_t nvte_tensor_size(NVTETensor tensor, size_t dim) {
  const NVTEShape shape = shape_of(__func__, tensor);
  if (dim >= shape.ndim) {
    refuse("{}: dim is {}, but the tensor has shape {}", __func__, dim, shape_text(shape));
  }
  return shape.data[dim];
}

size_t nvte_tensor_numel(NVTETensor tensor) {
  return extents_of(shape_of(__func__, tensor), "the tensor").elements();
}

NVTEShape nvte_tensor_scale_inv_shape(NVTETensor tensor) {
  return slot_of(tensor, kNVTERowwiseScaleInv).shape;
}

NVTEDType nvte_tensor_type(NVTETensor tensor) {
  const Tensor* found = tensors.find(tensor);
  return found == nullptr ? kNVTEFloat32 : found->slots[found->leading()].given.dtype;
}

size_t nvte_tensor_element_size_bits(NVTETensor tensor) {
  return guard(__func__, [&] { return bits_of(nvte_tensor_type(tensor)); });
}

size_t nvte_tensor_element_size(NVTETensor tensor) {
  return guard(__func__, [&] {
    const size_t bits = bits_of(nvte_tensor_type(tensor));
    if (bits < 8) refuse("an FP4 element is half a byte; use nvte_tensor_element_size_bits");
    return bits / 8;
  });
}

size_t nvte_tensor_size_bytes(NVTETensor tensor) {
  if (tensors.find(tensor) == nullptr) return 0;
  return guard(__func__,
               [&] { return nvte_tensor_numel(tensor) * bits_of(nvte_tensor_type(tensor)) / 8; });
}

NVTEScalingMode nvte_tensor_scaling_mode(NVTETensor tensor) {
  if (tensor == nullptr) return NVTE_DELAYED_TENSOR_SCALING;
  return guard(__func__, [&] { return tensors.get(tensor, "tensor").mode; });
}

void nvte_zero_tensor(NVTETensor tensor, cudaStream_t stream) {
  if (tensor == nullptr) return;
  guard(__func__, [&] {
    Tensor& zeroed = tensors.get(tensor, "tensor");
    const auto stage_bytes = [&](NVTETensorParam param, Role role) {
      const auto& [size, given] = zeroed.slots[param];
      const auto bytes = static_cast<std::int64_t>(
          given.data_ptr == nullptr ? 0 : size.elements() * bits_of(given.dtype) / 8);
      Staged staged(zeroed.shelf, role);
      staged->set_data({given.data_ptr, TILECAST_DTYPE_UINT8, {1, bytes}});
      return staged;
    };
    const std::array parts{stage_bytes(kNVTERowwiseData, Role::data),
                           stage_bytes(kNVTEAmax, Role::statistic)};
    all_or_none(parts.size(),
                [&](size_t i) { check(tilecast_tensor_zero(parts[i].handle(), stream)); });
  });
}

void nvte_memset(void* memory, int value, size_t bytes, cudaStream_t stream) {
  guard(__func__, [&] {
    required(static_cast<char*>(memory), "memory");
    const auto fill = [&](tilecast_device device) {
      return tilecast_memory_fill(device, memory, static_cast<std::uint8_t>(value), bytes, stream);
    };
    // The current GPU refuses the stream of another. Only then is the search worth its time.
    if (fill(TILECAST_DEVICE_AUTO) != TILECAST_OK) check(fill(device_holding(memory)));
  });
}

int nvte_is_non_tn_fp8_gemm_supported() {
  return guard(__func__, [] {
    std::int64_t sm = 0;
    check(tilecast_device_get_attribute(TILECAST_DEVICE_AUTO, TILECAST_DEVICE_COMPUTE_CAPABILITY,
                                        &sm));
    return (sm >= 100 && sm < 120) || sm >= 130 ? 1 : 0;
  });
}
