#include "runtime/tensor/tensor.h"

#include <bit>
#include <limits>
#include <type_traits>

#include "runtime/support/error.h"

using namespace tilecast::runtime;
namespace codegen = tilecast::codegen;

namespace {

struct Attribute {
  const char* name;
  std::int64_t min;
  std::int64_t max;
  std::int64_t (*get)(const Tensor&);
  void (*set)(Tensor&, std::int64_t);

  void check(std::int64_t value) const {
    if (value >= min && value <= max) return;
    if (max == std::numeric_limits<std::int64_t>::max()) {
      refuse("{} is {}, but must be at least {}", name, value, min);
    }
    refuse("{} is {}, but must be {} to {}", name, value, min, max);
  }
};

template <auto Field>
constexpr Attribute describe(const char* name, std::int64_t min, std::int64_t max) {
  return {
      name, min, max,
      [](const Tensor& tensor) -> std::int64_t { return static_cast<std::int64_t>(tensor.*Field); },
      [](Tensor& tensor, std::int64_t value) {
        tensor.*Field = static_cast<std::remove_cvref_t<decltype(tensor.*Field)>>(value);
      }};
}

/// In the order of tilecast_tensor_attribute.
constexpr std::array attributes{
    describe<&Tensor::recipe>("recipe", 0, codegen::recipe_table.size() - 1),
    describe<&Tensor::device>("device", TILECAST_DEVICE_EMULATOR,
                              std::numeric_limits<tilecast_device>::max()),
    describe<&Tensor::group_size>("group_size", 1, std::numeric_limits<std::int64_t>::max()),
    describe<&Tensor::scale_layout>("scale_layout", 0, codegen::scale_layout_table.size() - 1),
    describe<&Tensor::columnwise_transposed>("columnwise_transposed", 0, 1),
    describe<&Tensor::members>("members", 0, 4096),
    describe<&Tensor::member_alignment>("member_alignment", 1,
                                        std::numeric_limits<std::int64_t>::max()),
    describe<&Tensor::weight_order>("weight_order", 0, TILECAST_ORDER_FOR_FP8),
};

void create_tensors(tilecast_recipe recipe, std::span<tilecast_tensor> handles) {
  attributes[TILECAST_TENSOR_RECIPE].check(recipe);
  tensor_handles.create(handles);
  for (tilecast_tensor handle : handles) find_tensor(handle, "tensor").recipe = recipe;
}

}  // namespace

int tilecast_dtype_bits(tilecast_dtype dtype) { return dtype_bits(dtype); }

tilecast_status tilecast_tensor_create(tilecast_recipe recipe, tilecast_tensor* tensor) {
  return guard(__func__, [&] { create_tensors(recipe, {&required(tensor, "tensor"), 1}); });
}

tilecast_status tilecast_tensor_destroy(tilecast_tensor tensor) {
  return guard(__func__, [&] { tensor_handles.destroy({&tensor, 1}, "tensor"); });
}

tilecast_status tilecast_tensor_create_batch(tilecast_recipe recipe, size_t count,
                                             tilecast_tensor* tensors) {
  return guard(__func__, [&] { create_tensors(recipe, array_of(tensors, count, "tensors")); });
}

tilecast_status tilecast_tensor_destroy_batch(const tilecast_tensor* tensors, size_t count) {
  return guard(__func__,
               [&] { tensor_handles.destroy(array_of(tensors, count, "tensors"), "tensor"); });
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
  return guard(__func__, [&] {
    Tensor& changed = find_tensor(tensor, "tensor");
    const Attribute& row = row_of(attributes, attribute, "attribute");
    row.check(value);
    if (attribute == TILECAST_TENSOR_MEMBER_ALIGNMENT &&
        !std::has_single_bit(static_cast<std::uint64_t>(value))) {
      refuse("{} is {}, but must be a power of two", row.name, value);
    }
    row.set(changed, value);
  });
}

tilecast_status tilecast_tensor_get_attribute(tilecast_tensor tensor,
                                              tilecast_tensor_attribute attribute, int64_t* value) {
  return guard(__func__, [&] {
    required(value, "value") =
        row_of(attributes, attribute, "attribute").get(find_tensor(tensor, "tensor"));
  });
}

tilecast_status tilecast_tensor_get_shape(tilecast_tensor tensor, tilecast_buffer* shape) {
  return guard(__func__,
               [&] { required(shape, "shape") = logical_shape(find_tensor(tensor, "tensor")); });
}
