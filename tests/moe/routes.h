// Routing on the host, and the tensors that a routing call writes.
#pragma once

#include <deque>
#include <vector>

#include "tests/gemm/operands.h"
#include "tests/support/device_matrix.h"
#include "tilecast/moe.hpp"

namespace tilecast::test::experts {

inline constexpr tilecast_dtype int32 = TILECAST_DTYPE_INT32;
inline constexpr tilecast_dtype int64 = TILECAST_DTYPE_INT64;

/// A tensor with its memory.
struct Held {
  explicit Held(DeviceMatrix matrix) : memory(std::move(matrix)) {
    tensor.set_slot(TILECAST_SLOT_DATA, memory.buffer());
  }

  DeviceMatrix memory;
  Tensor tensor = make_tensor();
};

Matrix int32_matrix(const std::vector<int32_t>& values, int64_t width);

/// INT32 or INT64 in device memory that ends with them, `offset` entries past a boundary.
class IntegerTensor {
 public:
  IntegerTensor(const std::vector<int64_t>& values, tilecast_dtype dtype,
                const std::vector<int64_t>& shape, int64_t offset = 0);

  void write(const std::vector<int64_t>& values);

  Tensor tensor = make_tensor();

 private:
  Memory memory_;
  tilecast_dtype dtype_;
  int64_t offset_;
};

struct Room {
  int32_t tile_size;
  int32_t tiles;
};

/// Entries that a call leaves alone are -1, as 0xFF bytes are.
struct Routes {
  products::Tables tables;
  std::vector<int32_t> inverse_map;
};

/// From the rows of the activations that each expert takes.
products::Tables lay_out(const std::vector<std::vector<int32_t>>& sources, Room room);

Routes route_on_host(const std::vector<int64_t>& ids, int64_t top_k, int64_t experts, Room room,
                     int64_t first_expert = 0);

/// With no expert twice for one token.
std::vector<int64_t> uniform_ids(int64_t tokens, int64_t top_k, int64_t experts, uint64_t seed);

/// A config with the route map and the four tables, which start as 0xFF between guard bytes.
class DeviceTables {
 public:
  explicit DeviceTables(Room room, bool with_route_map = true);

  testing::AssertionResult hold(const products::Tables& expected) const;
  testing::AssertionResult untouched() const;

  Config config;

 private:
  std::deque<Held> tables_;
};

}  // namespace tilecast::test::experts
