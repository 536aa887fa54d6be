// An INT64 vector in device memory.
#pragma once

#include <cstdint>
#include <vector>

#include "tests/support/device.h"

namespace tilecast::test {

class Integers {
 public:
  explicit Integers(const std::vector<int64_t>& values)
      : memory_(values.size() * sizeof(int64_t), device()) {
    write(values);
  }

  void write(const std::vector<int64_t>& values) {
    memory_.copy_from(values.data(), values.size() * sizeof(int64_t));
  }

  std::vector<int64_t> read() const {
    std::vector<int64_t> values(size());
    memory_.copy_to(values.data(), memory_.size());
    return values;
  }

  Buffer buffer() const { return {memory_.data(), TILECAST_DTYPE_INT64, {size()}}; }

 private:
  int64_t size() const { return static_cast<int64_t>(memory_.size() / sizeof(int64_t)); }

  Memory memory_;
};

}  // namespace tilecast::test
