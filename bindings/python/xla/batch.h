// The items of a call under jax.vmap, which puts leading axes on every operand and result.
#pragma once

#include <xla/ffi/api/ffi.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tilecast::xla {

class Batch {
 public:
  /// `rank` is that of the first result in one item.
  Batch(::xla::ffi::RemainingArgs operands, ::xla::ffi::RemainingRets results, std::int64_t rank) {
    buffers_.reserve(operands.size() + results.size());
    for (std::size_t i = 0; i < operands.size(); ++i) {
      buffers_.push_back(*operands.get<::xla::ffi::AnyBuffer>(i));
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      buffers_.push_back(**results.get<::xla::ffi::AnyBuffer>(i));
    }
    const auto shape = buffers_.at(operands.size()).dimensions();
    for (std::int64_t axis = 0; axis + rank < std::ssize(shape); ++axis) {
      extents_.push_back(shape[axis]);
      items_ *= shape[axis];
    }
  }

  [[nodiscard]] std::int64_t items() const { return items_; }

  /// The item's part of each buffer. An operand is shared along the axes where its extent is 1.
  [[nodiscard]] std::vector<std::span<std::byte>> memory(std::int64_t item) const {
    std::vector<std::span<std::byte>> parts;
    parts.reserve(buffers_.size());
    for (const ::xla::ffi::AnyBuffer& buffer : buffers_) {
      std::int64_t rest = item;
      std::int64_t index = 0;
      std::int64_t count = 1;
      for (std::size_t axis = extents_.size(); axis-- > 0;) {
        const std::int64_t extent = buffer.dimensions()[axis];
        index += rest % extent * count;
        rest /= extents_[axis];
        count *= extent;
      }
      const std::size_t bytes = bytes_of(buffer) / count;
      parts.emplace_back(static_cast<std::byte*>(buffer.untyped_data()) + index * bytes, bytes);
    }
    return parts;
  }

 private:
  static std::size_t bytes_of(const ::xla::ffi::AnyBuffer& buffer) {
    // XLA packs two to a byte, but size_bytes() counts a byte for each.
    using enum ::xla::ffi::DataType;
    const auto type = buffer.element_type();
    const bool packed = type == F4E2M1FN || type == S4 || type == U4;
    return packed ? (buffer.element_count() + 1) / 2 : buffer.size_bytes();
  }

  std::vector<::xla::ffi::AnyBuffer> buffers_;
  std::vector<std::int64_t> extents_;
  std::int64_t items_ = 1;
};

}  // namespace tilecast::xla
