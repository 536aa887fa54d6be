#include "runtime/tensor/tensor.h"

#include "runtime/support/error.h"

using namespace tilecast::runtime;

namespace {

template <class Handle>
std::span<Handle> batch_of(Handle* tensors, size_t count) {
  if (count == 0) return {};
  return {&required(tensors, "tensors"), count};
}

}  // namespace

int tilecast_dtype_bits(tilecast_dtype dtype) { return dtype_bits(dtype); }

tilecast_status tilecast_tensor_create(tilecast_recipe recipe, tilecast_tensor* tensor) {
  return guard(__func__, [&] { create_tensors(recipe, {&required(tensor, "tensor"), 1}); });
}

tilecast_status tilecast_tensor_destroy(tilecast_tensor tensor) {
  return guard(__func__, [&] { destroy_tensors({&tensor, 1}); });
}

tilecast_status tilecast_tensor_create_batch(tilecast_recipe recipe, size_t count,
                                             tilecast_tensor* tensors) {
  return guard(__func__, [&] { create_tensors(recipe, batch_of(tensors, count)); });
}

tilecast_status tilecast_tensor_destroy_batch(const tilecast_tensor* tensors, size_t count) {
  return guard(__func__, [&] { destroy_tensors(batch_of(tensors, count)); });
}

tilecast_status tilecast_tensor_set_slot(tilecast_tensor tensor, tilecast_slot slot,
                                         const tilecast_buffer* buffer) {
  static constexpr tilecast_buffer empty{nullptr, TILECAST_DTYPE_FP32, 1, {}, 0};
  return guard(__func__, [&] {
    set_slot(find_tensor(tensor, "tensor"), slot, buffer != nullptr ? *buffer : empty);
  });
}

tilecast_status tilecast_tensor_get_slot(tilecast_tensor tensor, tilecast_slot slot,
                                         tilecast_buffer* buffer) {
  return guard(__func__,
               [&] { required(buffer, "buffer") = get_slot(find_tensor(tensor, "tensor"), slot); });
}

tilecast_status tilecast_tensor_set_attribute(tilecast_tensor tensor,
                                              tilecast_tensor_attribute attribute, int64_t value) {
  return guard(__func__, [&] { set_attribute(find_tensor(tensor, "tensor"), attribute, value); });
}

tilecast_status tilecast_tensor_get_attribute(tilecast_tensor tensor,
                                              tilecast_tensor_attribute attribute, int64_t* value) {
  return guard(__func__, [&] {
    required(value, "value") = get_attribute(find_tensor(tensor, "tensor"), attribute);
  });
}

tilecast_status tilecast_tensor_get_shape(tilecast_tensor tensor, tilecast_buffer* shape) {
  return guard(__func__,
               [&] { required(shape, "shape") = logical_shape(find_tensor(tensor, "tensor")); });
}
