#include "runtime/tuning/random_tensors.h"

#include <algorithm>

#include "runtime/ops/operations.h"
#include "runtime/tuning/encoding.h"

namespace tilecast::runtime {
namespace {

/// Repeats after this many words: a prime, so that rows differ.
constexpr std::size_t period_words = 65521;

Tensor& tensor_of(tilecast_tensor handle) { return find_tensor(handle, "tensor"); }

/// From 1/8 to 2, or any of FP4.
std::uint32_t random_code(const Encoding& encoding, bool has_sign, std::uint32_t random) {
  const int exponent_bits = encoding.bits - encoding.mantissa_bits - (encoding.has_sign ? 1 : 0);
  const std::uint32_t largest = std::max((1U << (exponent_bits - 1)) - 1, 3U);
  const std::uint32_t sign = has_sign && encoding.has_sign ? random >> 31 : 0;
  return sign << (encoding.bits - 1) | (largest - (random >> 29) % 4) << encoding.mantissa_bits |
         random % (1U << encoding.mantissa_bits);
}

}  // namespace

tilecast_tensor RandomTensors::create(codegen::Recipe recipe, codegen::ScaleLayout layout) {
  tilecast_tensor& handle = handles_.emplace_back();
  create_tensors(static_cast<tilecast_recipe>(recipe), {&handle, 1});
  tensor_of(handle).scale_layout = static_cast<tilecast_scale_layout>(layout);
  tensor_of(handle).device = device_.info().id;
  return handle;
}

tilecast_tensor RandomTensors::create(tilecast_dtype dtype, const Shape& shape,
                                      std::int64_t shift) {
  tilecast_tensor handle = create();
  add_slot(handle, TILECAST_SLOT_DATA, dtype, shape, shift);
  return handle;
}

tilecast_tensor RandomTensors::create_like(const Tensor& model) {
  tilecast_tensor handle = create(static_cast<codegen::Recipe>(model.recipe),
                                  static_cast<codegen::ScaleLayout>(model.scale_layout));
  for (std::size_t index = 0; index < slot_count; ++index) {
    const auto which = static_cast<tilecast_slot>(index);
    if (model[which].present()) add_slot(handle, which, model[which].dtype, model[which].shape);
  }
  return handle;
}

tilecast_tensor RandomTensors::create_integers(tilecast_dtype dtype, const Shape& shape,
                                               std::span<const std::int64_t> values) {
  tilecast_tensor handle = create(dtype, shape);
  const std::vector<std::int32_t> narrow(values.begin(), values.end());
  const void* source = values.data();
  if (dtype == TILECAST_DTYPE_INT32) source = narrow.data();
  device_.copy(tensor_of(handle)[TILECAST_SLOT_DATA].data, source,
               bytes_of(dtype, std::ssize(values)), nullptr);
  return handle;
}

void RandomTensors::add_slot(tilecast_tensor tensor, tilecast_slot slot, tilecast_dtype dtype,
                             const Shape& shape, std::int64_t shift) {
  tilecast_buffer buffer{nullptr, dtype, static_cast<std::int32_t>(shape.size()), {}, 0};
  std::ranges::copy(shape, buffer.shape);
  Tensor& owner = tensor_of(tensor);
  set_slot(owner, slot, buffer);
  // Whole words.
  const std::size_t bytes = (bytes_of(dtype, owner[slot].elements() + shift) | 3) + 1;
  char* const memory = memory_.emplace_back(device_, bytes).data();
  randomize(memory, bytes, dtype, slot <= TILECAST_SLOT_COLUMNWISE_DATA && shape.size() > 1);
  owner.slots[slot].data = memory + bytes_of(dtype, shift);
}

void RandomTensors::add_slot(tilecast_tensor tensor, tilecast_slot slot) {
  const tilecast_buffer needed = plan_slot({tensor, "tensor"}, slot);
  add_slot(tensor, slot, needed.dtype, Shape(needed.shape, needed.shape + needed.rank));
}

void RandomTensors::randomize(char* memory, std::size_t bytes, tilecast_dtype dtype,
                              bool has_signs) {
  const Encoding encoding = encoding_of(dtype);
  std::vector<std::uint32_t> words(std::min(bytes / 4, period_words));
  for (std::uint32_t& word : words) {
    for (int place = 0; place < 32; place += encoding.bits) {
      word |= random_code(encoding, has_signs, generator_()) << place;
    }
  }
  device_.copy(memory, words.data(), 4 * words.size(), nullptr);
  for (std::size_t done = 4 * words.size(); done < bytes; done *= 2) {
    device_.copy(memory + done, memory, std::min(done, bytes - done), nullptr);
  }
}

}  // namespace tilecast::runtime
