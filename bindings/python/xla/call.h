// One call of the C API, rebuilt from the description that tilecast/jax/_ffi.py writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "tilecast/tilecast.hpp"

namespace tilecast::xla {

/// A description is a list of these, each followed by the numbers that its comment names.
enum class Record : std::int64_t {
  tensor = 0,         ///< Nothing. Starts a tensor; the operation's arguments come first.
  attribute = 1,      ///< Attribute, value: of the latest tensor.
  slot = 2,           ///< Slot, buffer (-1 for no memory), dtype, rank, extents: likewise.
  tensor_option = 3,  ///< Option: gets the latest tensor.
  int_option = 4,     ///< Option, value.
  float_option = 5,   ///< Option, the bits of a double.
  zeroed = 6,         ///< Nothing. The latest tensor's data is zeroed before the operation.
  scalar = 7,         ///< The bits of a double: the next number of a program's launch.
  program = 8,        ///< Rows, width, the bytes of the text, and those bytes in whole words.
};

using Description = std::span<const std::int64_t>;

/// The memory of the custom call's operands, and then of its results.
using Buffers = std::span<const std::span<std::byte>>;

class Call {
 public:
  Call(Description description, Buffers buffers, tilecast_device device);

  void run(std::string_view operation, tilecast_stream stream) const;

 private:
  [[nodiscard]] tilecast_tensor argument(std::size_t index) const {
    return tensors_.at(index).handle();
  }

  std::vector<Tensor> tensors_;
  std::vector<tilecast_tensor> zeroed_;
  Config config_;
  std::optional<Program> program_;
  /// How many of the tensors are the program's.
  std::size_t arguments_ = 0;
  std::int64_t rows_ = 0;
  std::int64_t width_ = 0;
  std::vector<double> scalars_;
};

}  // namespace tilecast::xla
