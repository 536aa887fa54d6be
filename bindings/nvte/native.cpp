#include "bindings/nvte/native.h"

#include <utility>

#include "bindings/nvte/error.h"

namespace tilecast::nvte {
namespace {

std::uint64_t kind_of(const Description& described) {
  std::uint64_t kind = 0;
  const auto append = [&](int digit) { kind = kind * 16 + digit; };
  append(described.recipe);
  append(described.layout);
  append(described.transposed);
  for (const Matrix& slot : described.slots) append(slot.present() ? slot.dtype + 1 : 0);
  return kind;
}

void point(tilecast_tensor tensor, tilecast_slot slot, const Matrix& matrix) {
  const tilecast_buffer buffer{
      matrix.data, matrix.dtype, 2, {matrix.size.rows, matrix.size.width}, matrix.stride};
  check(tilecast_tensor_set_slot(tensor, slot, matrix.present() ? &buffer : nullptr));
}

}  // namespace

Matrix Matrix::at(std::int64_t offset, Extents part) const {
  // Null stays null, for the native call to refuse.
  void* start = data == nullptr
                    ? nullptr
                    : static_cast<char*>(data) + offset * tilecast_dtype_bits(dtype) / 8;
  return {start, dtype, part, stride};
}

void Options::apply_to(tilecast_config config) const {
  for (const auto& [option, type, bits] : entries_) {
    switch (type) {
      case Type::integer:
        check(tilecast_config_set_int(config, option, static_cast<std::int64_t>(bits)));
        break;
      case Type::real:
        check(tilecast_config_set_float(config, option,
                                        std::bit_cast<float>(static_cast<std::uint32_t>(bits))));
        break;
      case Type::tensor:
        check(tilecast_config_set_tensor(config, option, std::bit_cast<tilecast_tensor>(bits)));
        break;
    }
  }
}

Native::Native() { check(tilecast_tensor_create(described_.recipe, &tensor_)); }

Native::Native(const Description& description, const Members& members) : Native() {
  describe(description, {});
  if (members.count == 0) return;
  check(tilecast_tensor_set_attribute(tensor_, TILECAST_TENSOR_MEMBERS, members.count));
  check(
      tilecast_tensor_set_attribute(tensor_, TILECAST_TENSOR_MEMBER_ALIGNMENT, members.alignment));
  point(tensor_, TILECAST_SLOT_FIRST_DIMS, members.first_dims);
  point(tensor_, TILECAST_SLOT_LAST_DIMS, members.last_dims);
  point(tensor_, TILECAST_SLOT_OFFSETS, members.offsets);
}

Native::~Native() {
  tilecast_tensor_destroy(tensor_);
  tilecast_config_destroy(config_);
}

void Native::set_slot(std::size_t slot, const Matrix& matrix) {
  if (described_.slots[slot] == matrix) return;
  point(tensor_, static_cast<tilecast_slot>(slot), matrix);
  described_.slots[slot] = matrix;
}

void Native::describe(const Description& description, const Origin& origin) {
  const auto set = [&](tilecast_tensor_attribute attribute, auto& held, auto value) {
    if (held != value) check(tilecast_tensor_set_attribute(tensor_, attribute, value));
    held = value;
  };
  origin_ = {};
  set(TILECAST_TENSOR_RECIPE, described_.recipe, description.recipe);
  set(TILECAST_TENSOR_SCALE_LAYOUT, described_.layout, description.layout);
  set(TILECAST_TENSOR_COLUMNWISE_TRANSPOSED, described_.transposed, description.transposed);
  for (std::size_t slot = 0; slot < description.slots.size(); ++slot) {
    set_slot(slot, description.slots[slot]);
  }
  kind_ = kind_of(description);
  origin_ = origin;
}

void Native::empty_slots() {
  origin_ = {};
  for (std::size_t slot = 0; slot < described_.slots.size(); ++slot) {
    if (described_.slots[slot].present()) set_slot(slot, {});
  }
}

tilecast_config Native::configure(const Options& options) {
  if (options == options_) return config_;
  options_ = Options();
  check(tilecast_config_destroy(std::exchange(config_, nullptr)));
  check(tilecast_config_create(&config_));
  options.apply_to(config_);
  options_ = options;
  return config_;
}

void Shelf::declare(const Matrix& data) {
  if (!declared_) declared_ = std::make_unique<Native>();
  // A slot may be given any dtype, and only a call that uses it fails.
  declared_->set_data(tilecast_dtype_bits(data.dtype) != 0 ? data : Matrix());
}

void Shelf::reset() {
  if (declared_) declared_->set_data({});
  for (const std::atomic<Native*>& place : natives_) {
    if (Native* native = place.load(std::memory_order_acquire)) native->empty_slots();
  }
}

}  // namespace tilecast::nvte
