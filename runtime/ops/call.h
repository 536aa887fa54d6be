// The buffers and scalars of one operation, which are checked together and become its arguments.
#pragma once

#include <boost/container/static_vector.hpp>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "codegen/spec/arguments.h"
#include "runtime/device/device.h"
#include "runtime/tensor/tensor.h"

namespace tilecast::runtime {

/// A slot with the name that messages give it, such as "output.scale_inv". Two words, so that it is
/// passed in registers: copies through memory took a third of a warm call's time.
struct NamedSlot {
  const Slot* slot = nullptr;
  const char* tensor_name = nullptr;

  const Slot* operator->() const { return slot; }
  [[nodiscard]] const Tensor& tensor() const { return *slot->owner; }
  [[nodiscard]] tilecast_slot which() const {
    return static_cast<tilecast_slot>(slot - tensor().slots.data());
  }
  [[nodiscard]] NamedSlot sibling(tilecast_slot other) const {
    return {&tensor()[other], tensor_name};
  }
  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::string shape_text() const;
};

/// A tensor argument with its name.
struct NamedTensor {
  NamedTensor(tilecast_tensor handle, const char* argument)
      : tensor(&find_tensor(handle, argument)), name(argument) {}
  /// For a tensor of the library's own.
  NamedTensor(const Tensor& own, const char* role) : tensor(&own), name(role) {}

  const Tensor* operator->() const { return tensor; }
  NamedSlot operator[](tilecast_slot which) const { return {&(*tensor)[which], name}; }

  const Tensor* tensor;
  const char* name;
};

enum class Access : std::uint8_t { read, write };

/// A slot seen as a matrix, whose shape may differ from the slot's own.
struct Matrix {
  explicit Matrix(NamedSlot whole)
      : Matrix(whole, whole->rows, whole->width, whole->row_stride()) {}
  Matrix(NamedSlot whole, std::int64_t row_count, std::int64_t columns, std::int64_t row_stride)
      : slot(whole), rows(row_count), width(columns), stride(row_stride) {}

  NamedSlot slot;
  std::int64_t rows;
  std::int64_t width;
  std::int64_t stride;
};

/// Where a view is, as kernels are told.
struct Place {
  std::uint64_t address = 0;
  std::uint64_t pitch = 0;
};

inline void set_place(codegen::Arguments& arguments, codegen::Operand operand, Place place) {
  arguments[codegen::value_argument(static_cast<std::size_t>(operand))] = place.address;
  arguments[codegen::pitch_argument(static_cast<std::size_t>(operand))] = place.pitch;
}

/// Allocates nothing. Binding looks at no address; device() checks them all.
class Call {
 public:
  struct Bound {
    NamedSlot slot;
    std::optional<codegen::Operand> operand;
    Access access;
    std::uint8_t alignment;
    std::uint64_t address;
    std::uint64_t row_bytes;
    std::uint64_t pitch;
    std::uint64_t span;  ///< From the first byte to past the last.

    /// Buffers whose spans meet are apart only as different columns of one wider matrix.
    [[nodiscard]] bool overlaps(const Bound& other) const;
  };

  /// Hands a slot to the kernels; `pitch` defaults to the slot's own.
  void bind(codegen::Operand operand, const Matrix& matrix, Access access, std::int64_t pitch = 0);
  void bind(codegen::Operand operand, NamedSlot slot, Access access, std::int64_t pitch = 0) {
    bind(operand, Matrix(slot), access, pitch);
  }
  void bind(codegen::Operand operand, float value);
  void bind(codegen::Operand operand, std::uint32_t value) { bind(operand, Place{value, 0}); }
  /// For memory that is the library's own, or is bound already.
  void bind(codegen::Operand operand, Place place) { set_place(arguments, operand, place); }

  /// Has a written slot checked with the others, though it is no operand. Its address must be a
  /// multiple of `alignment` bytes.
  void include(NamedSlot slot, std::int64_t alignment);
  /// The same for any matrix, in a call whose kernel takes its arguments in another form.
  Place include(const Matrix& matrix, Access access, std::int64_t alignment) {
    return add(std::nullopt, matrix, access, alignment);
  }

  /// Lets two operands be the very same matrix, though one is written.
  void allow_identical(codegen::Operand first, codegen::Operand second) {
    identical_.emplace_back(first, second);
  }

  [[nodiscard]] Place place(codegen::Operand operand) const {
    const auto index = static_cast<std::size_t>(operand);
    return {arguments[codegen::value_argument(index)], arguments[codegen::pitch_argument(index)]};
  }

  /// The device that all the slots are on, for work on `stream`. Refuses a null or misaligned
  /// address, and a written buffer that overlaps another. Slots with no elements do not count, and
  /// one must have some.
  [[nodiscard]] Device& device(tilecast_stream stream) const;

  /// The slots that have elements.
  [[nodiscard]] std::span<const Bound> buffers() const { return {bound_.data(), bound_.size()}; }

  codegen::Arguments arguments{};

 private:
  Place add(std::optional<codegen::Operand> operand, const Matrix& matrix, Access access,
            std::int64_t alignment);
  void check_addresses() const;
  [[nodiscard]] bool may_coincide(const Bound& first, const Bound& second) const;

  boost::container::static_vector<Bound, codegen::max_operands> bound_;
  boost::container::static_vector<std::pair<codegen::Operand, codegen::Operand>, 4> identical_;
};

/// "the emulator" or "GPU 0".
std::string device_text(tilecast_device device);

inline std::int64_t bytes_of(tilecast_dtype dtype, std::int64_t elements) {
  const int bits = dtype_bits(dtype);
  return bits < 8 ? (elements + 1) / 2 : elements * (bits / 8);
}

/// The most elements, up to 16, that may be accessed together at their multiples in every row.
std::uint8_t alignment_of(const Matrix& matrix);

}  // namespace tilecast::runtime
