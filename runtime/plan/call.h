// The buffers and scalars of one operation, which are checked together and become its arguments.
#pragma once

#include <bit>
#include <boost/container/static_vector.hpp>
#include <cstdint>
#include <span>
#include <utility>

#include "codegen/spec/arguments.h"
#include "runtime/device/device.h"
#include "runtime/tensor/tensor.h"

namespace tilecast::runtime {

namespace operands = codegen::operands;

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
  /// Refuses repacked weights, which would be misread.
  NamedTensor(tilecast_tensor handle, const char* argument)
      : NamedTensor(in_any_order(handle, argument)) {
    if (tensor->weight_order != codegen::WeightOrder::standard) refuse_repacked(name);
  }
  /// For a tensor of the library's own.
  NamedTensor(const Tensor& own, const char* role) : tensor(&own), name(role) {}

  /// For the arguments that may be repacked.
  static NamedTensor in_any_order(tilecast_tensor handle, const char* argument) {
    const Tensor& found = find_tensor(handle, argument);
    if (found.recipe != TILECAST_RECIPE_INT4 && found[TILECAST_SLOT_ZERO_POINT].present()) {
      refuse_zero_point(found, argument);
    }
    return {found, argument};
  }

  const Tensor* operator->() const { return tensor; }
  NamedSlot operator[](tilecast_slot which) const { return {&(*tensor)[which], name}; }

  const Tensor* tensor;
  const char* name;

 private:
  [[noreturn]] static void refuse_repacked(const char* argument);
  [[noreturn]] static void refuse_zero_point(const Tensor& found, const char* argument);
};

/// Steps are bound to a workspace at this address, which no memory has, and are moved when they
/// run.
inline constexpr std::uint64_t workspace_start = std::uint64_t{1} << 62;

/// `scratch` is for a workspace, whose contents mean nothing before or after.
enum class Access : std::uint8_t { read, write, scratch };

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
  std::int64_t offset = 0;  ///< In bytes, from the slot's address.

  [[nodiscard]] std::uintptr_t address() const {
    return std::bit_cast<std::uintptr_t>(slot->data) + offset;
  }
};

/// Where a view is, as kernels are told.
struct Place {
  std::uint64_t address = 0;
  std::uint64_t pitch = 0;
};

/// What a kernel's parameters are picked from.
struct Arguments {
  void set(codegen::Operand operand, Place place) {
    set_run(operand, place.address, place.pitch);
    addresses |= 1U << operand;
  }
  void set(codegen::Operand operand, std::uint32_t value) { set_run(operand, value, 0); }
  void set(codegen::Operand operand, float value) {
    set(operand, std::bit_cast<std::uint32_t>(value));
  }
  /// Two numbers that are no address.
  void set_run(codegen::Operand operand, std::uint64_t start, std::uint64_t length) {
    words[codegen::value_argument(operand)] = start;
    set_pitch(operand, length);
  }
  void set_pitch(codegen::Operand operand, std::uint64_t pitch) {
    words[codegen::pitch_argument(operand)] = pitch;
  }
  [[nodiscard]] Place place(codegen::Operand operand) const {
    return {words[codegen::value_argument(operand)], words[codegen::pitch_argument(operand)]};
  }

  [[nodiscard]] std::uint32_t integer(std::size_t operand) const {
    return static_cast<std::uint32_t>(words[codegen::value_argument(operand)]);
  }
  [[nodiscard]] float real(codegen::Operand operand) const {
    return std::bit_cast<float>(integer(operand));
  }

  codegen::Arguments words;
  std::uint32_t addresses;  ///< A bit for each operand that is one.
};
static_assert(codegen::max_operands <= 32);

/// A run-time number of a user's program, which a plan that is kept may be given anew.
struct Scalar {
  /// What its operand holds for `number`. Refuses one that is out of an i32's range.
  [[nodiscard]] std::uint32_t bits_of(double number) const;

  const char* name;
  double value;  ///< In the call that bound it.
  std::uint8_t operand;
  std::uint8_t position;  ///< Among the caller's scalars.
  bool whole;
  bool locates;  ///< The views were checked against it, so it cannot change.
};

/// A slot's memory. It stays valid without the tensor.
struct Buffer {
  static constexpr std::uint8_t no_operand = codegen::max_operands;

  const char* tensor_name = "";
  tilecast_slot slot = TILECAST_SLOT_DATA;
  tilecast_dtype dtype = TILECAST_DTYPE_UINT8;
  tilecast_device device = TILECAST_DEVICE_AUTO;  ///< Only in a plan that is kept.
  std::uint8_t operand = no_operand;
  Access access = Access::read;
  std::uint8_t alignment = 1;
  std::uint64_t address = 0;
  std::uint64_t row_bytes = 0;
  std::uint64_t pitch = 0;
  std::uint64_t span = 0;  ///< From the first byte to past the last.

  [[nodiscard]] std::string name() const;
  /// Buffers whose spans meet are apart only as different columns of one wider matrix.
  [[nodiscard]] bool overlaps(const Buffer& other) const;
};

/// The one binder. Allocates nothing. Binding looks at no address; device() checks them all.
class Call {
 public:
  /// Hands a slot to the kernels; `pitch` defaults to the slot's own.
  void bind(codegen::Operand operand, const Matrix& matrix, Access access, std::int64_t pitch = 0);
  void bind(codegen::Operand operand, NamedSlot slot, Access access, std::int64_t pitch = 0) {
    bind(operand, Matrix(slot), access, pitch);
  }
  /// The same for an address that must be a multiple of `alignment` bytes.
  void bind_aligned(codegen::Operand operand, const Matrix& matrix, Access access,
                    std::int64_t alignment) {
    arguments.set(operand, add(operand.number, matrix, access, alignment));
  }
  /// The same for a dense slot as a vector, whose pitch is that of its elements.
  void bind_dense(codegen::Operand operand, NamedSlot slot, Access access);
  /// For a scalar, or for memory that is the library's own or is bound already.
  void bind(codegen::Operand operand, auto value) { arguments.set(operand, value); }
  /// Has a matrix checked with the others, though it is no operand.
  void include(const Matrix& matrix, Access access, std::int64_t alignment) {
    add(Buffer::no_operand, matrix, access, alignment);
  }
  /// Lets two operands be the very same matrix, though one is written.
  void allow_identical(codegen::Operand first, codegen::Operand second) {
    identical_.emplace_back(first.number, second.number);
  }

  [[nodiscard]] Place place(codegen::Operand operand) const { return arguments.place(operand); }

  /// Refuses a null or misaligned address, and a written buffer that overlaps another.
  void check_addresses() const;
  /// Does that, and gives the device that all the slots are on, for work on `stream`. Slots with no
  /// elements do not count, and one must have some.
  [[nodiscard]] Device& device(tilecast_stream stream) const;

  /// Of the slots that have elements.
  [[nodiscard]] std::span<const Buffer> buffers() const { return {bound_.data(), bound_.size()}; }

  Arguments arguments{};
  boost::container::static_vector<Scalar, codegen::max_operands + 1> scalars;

 private:
  Place add(std::uint8_t operand, const Matrix& matrix, Access access, std::int64_t alignment);
  [[nodiscard]] bool may_coincide(const Buffer& first, const Buffer& second) const;

  boost::container::static_vector<Buffer, codegen::max_operands> bound_;
  boost::container::static_vector<NamedSlot, codegen::max_operands> slots_;
  boost::container::static_vector<std::pair<std::uint8_t, std::uint8_t>, 4> identical_;
};

/// Whether `device` can work on the memory at `address`.
bool is_on(tilecast_device device, const void* address, tilecast_stream stream);

/// "the emulator" or "GPU 0".
std::string device_text(tilecast_device device);

inline std::int64_t bytes_of(tilecast_dtype dtype, std::int64_t elements) {
  const int bits = dtype_bits(dtype);
  return bits < 8 ? (elements + 1) / 2 : elements * (bits / 8);
}

/// The most elements, up to 16, that may be accessed together at their multiples in every row.
std::uint8_t alignment_of(const Matrix& matrix);

}  // namespace tilecast::runtime
