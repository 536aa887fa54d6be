// One operation on its way to a launch: it gathers the buffers, checks them together, and starts
// the kernels.
#pragma once

#include <boost/container/static_vector.hpp>
#include <cstdint>
#include <span>

#include "codegen/spec/arguments.h"
#include "runtime/device/device.h"
#include "runtime/tensor/tensor.h"

namespace tilecast::runtime {

/// A slot with the name that messages give it, such as "output.scale_inv".
struct NamedSlot {
  const Tensor* tensor = nullptr;
  const char* tensor_name = nullptr;
  tilecast_slot which = TILECAST_SLOT_DATA;

  const Slot* operator->() const { return &(*tensor)[which]; }
  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::string shape_text() const;
};

/// A tensor argument with its name.
struct NamedTensor {
  NamedTensor(tilecast_tensor handle, const char* argument)
      : tensor(&find_tensor(handle, argument)), name(argument) {}

  const Tensor* operator->() const { return tensor; }
  NamedSlot operator[](tilecast_slot which) const { return {tensor, name, which}; }

  const Tensor* tensor;
  const char* name;
};

enum class Access : std::uint8_t { read, write };

/// Allocates nothing.
class Call {
 public:
  static constexpr std::size_t max_kernels = 3;

  /// Hands a slot to the kernels; `pitch` defaults to the slot's own. Refuses a null or misaligned
  /// address, and a written buffer that overlaps another.
  void bind(codegen::Operand operand, NamedSlot slot, Access access, std::int64_t pitch = 0);
  void bind(codegen::Operand operand, float value);

  /// The device that all the bound slots are on.
  [[nodiscard]] Device& device() const;

  /// Finds all the kernels, and only then launches them in order, over `rows` rows.
  void launch(std::span<codegen::KernelSpec> specs, std::int64_t rows, tilecast_stream stream);

 private:
  struct Bound {
    NamedSlot slot;
    Access access;
    std::uint64_t address;
    std::uint64_t row_bytes;
    std::uint64_t pitch;
    std::uint64_t span;  ///< From the first byte to past the last.

    [[nodiscard]] bool holds(std::uint64_t byte) const {
      return byte - address < span && (byte - address) % pitch < row_bytes;
    }
  };

  codegen::Arguments arguments_{};
  boost::container::static_vector<Bound, codegen::max_operands> bound_;
};

std::int64_t bytes_of(tilecast_dtype dtype, std::int64_t elements);

/// The most elements, up to 16, that may be accessed together at their multiples in every row.
std::uint8_t alignment_of(NamedSlot slot);

}  // namespace tilecast::runtime
