// The life of a tensor handle, and its attributes.
#include "runtime/tensor/tensor.h"

#include <bit>
#include <limits>
#include <type_traits>

#include "runtime/tensor/enum_table.h"
#include "runtime/tensor/handle_table.h"

namespace tilecast::runtime {
namespace {

constinit HandleTable<HandleKind::tensor, tilecast_tensor, Tensor> tensors;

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
  return {name, min, max, [](const Tensor& tensor) -> std::int64_t { return tensor.*Field; },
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
};

}  // namespace

Tensor& find_tensor(tilecast_tensor handle, const char* name) { return tensors.find(handle, name); }

void create_tensors(tilecast_recipe recipe, std::span<tilecast_tensor> handles) {
  attributes[TILECAST_TENSOR_RECIPE].check(recipe);
  tensors.create(handles);
  for (tilecast_tensor handle : handles) find_tensor(handle, "tensor").recipe = recipe;
}

void destroy_tensors(std::span<const tilecast_tensor> handles) {
  tensors.destroy(handles, "tensor");
}

void set_attribute(Tensor& tensor, tilecast_tensor_attribute attribute, std::int64_t value) {
  const Attribute& row = row_of(attributes, attribute, "attribute");
  row.check(value);
  if (attribute == TILECAST_TENSOR_MEMBER_ALIGNMENT &&
      !std::has_single_bit(static_cast<std::uint64_t>(value))) {
    refuse("{} is {}, but must be a power of two", row.name, value);
  }
  row.set(tensor, value);
}

std::int64_t get_attribute(const Tensor& tensor, tilecast_tensor_attribute attribute) {
  return row_of(attributes, attribute, "attribute").get(tensor);
}

}  // namespace tilecast::runtime
