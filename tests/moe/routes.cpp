#include "tests/moe/routes.h"

#include <algorithm>
#include <cstring>

namespace tilecast::test::experts {

Matrix int32_matrix(const std::vector<int32_t>& values, int64_t width) {
  return {
      int32, width == 0 ? 1 : std::ssize(values) / width, width, {values.begin(), values.end()}};
}

IntegerTensor::IntegerTensor(const std::vector<int64_t>& values, tilecast_dtype dtype,
                             const std::vector<int64_t>& shape, int64_t offset)
    : memory_((offset + values.size()) * tilecast_dtype_bits(dtype) / 8, device()),
      dtype_(dtype),
      offset_(offset) {
  write(values);
  tensor.set_data(static_cast<char*>(memory_.data()) + offset * tilecast_dtype_bits(dtype) / 8,
                  dtype, shape);
}

void IntegerTensor::write(const std::vector<int64_t>& values) {
  const size_t size = tilecast_dtype_bits(dtype_) / 8;
  std::vector<uint8_t> bytes(memory_.size());
  for (size_t i = 0; i < values.size(); ++i) {
    std::memcpy(&bytes[(offset_ + i) * size], &values[i], size);
  }
  memory_.copy_from(bytes.data(), bytes.size());
}

products::Tables lay_out(const std::vector<std::vector<int32_t>>& sources, Room room) {
  products::Tables tables;
  tables.tile_batches.assign(room.tiles, -1);
  tables.tile_limits.assign(room.tiles, -1);
  tables.route_map.assign(static_cast<size_t>(room.tiles) * room.tile_size, -1);
  for (int32_t expert = 0; expert < std::ssize(sources); ++expert) {
    const std::vector<int32_t>& rows = sources[expert];
    for (int32_t done = 0; done < std::ssize(rows) && tables.live_tiles < room.tiles;
         done += room.tile_size) {
      const int32_t real = std::min(room.tile_size, static_cast<int32_t>(rows.size()) - done);
      std::copy_n(&rows[done], real, &tables.route_map[tables.padded_rows]);
      tables.tile_batches[tables.live_tiles] = expert;
      tables.tile_limits[tables.live_tiles++] = tables.padded_rows + real;
      tables.padded_rows += room.tile_size;
    }
  }
  return tables;
}

Routes route_on_host(const std::vector<int64_t>& ids, int64_t top_k, int64_t experts, Room room,
                     int64_t first_expert) {
  std::vector<std::vector<int32_t>> slots(experts);
  for (int32_t slot = 0; slot < std::ssize(ids); ++slot) {
    if (ids[slot] >= first_expert && ids[slot] < first_expert + experts) {
      slots[ids[slot] - first_expert].push_back(slot);
    }
  }
  Routes routes{lay_out(slots, room), std::vector<int32_t>(ids.size(), -1)};
  for (int32_t row = 0; row < routes.tables.padded_rows; ++row) {
    int32_t& entry = routes.tables.route_map[row];
    if (entry < 0) continue;
    routes.inverse_map[entry] = row;
    entry /= static_cast<int32_t>(top_k);
  }
  return routes;
}

std::vector<int64_t> uniform_ids(int64_t tokens, int64_t top_k, int64_t experts, uint64_t seed) {
  Random random(seed);
  std::vector<int64_t> ids;
  while (std::ssize(ids) < tokens * top_k) {
    const int64_t id = random.between(0, experts - 1);
    if (std::find(ids.end() - std::ssize(ids) % top_k, ids.end(), id) == ids.end()) {
      ids.push_back(id);
    }
  }
  return ids;
}

DeviceTables::DeviceTables(Room room, bool with_route_map) {
  config.set_int(TILECAST_CONFIG_TILE_SIZE, room.tile_size);
  const auto add = [&](tilecast_config_option option, int64_t length) {
    config.set_tensor(option, tables_.emplace_back(DeviceMatrix::output(int32, 1, length)).tensor);
  };
  add(TILECAST_CONFIG_TILE_BATCHES, room.tiles);
  add(TILECAST_CONFIG_TILE_LIMITS, room.tiles);
  add(TILECAST_CONFIG_LIVE_TILES, 1);
  add(TILECAST_CONFIG_PADDED_ROWS, 1);
  if (with_route_map) add(TILECAST_CONFIG_ROUTE_MAP, int64_t{room.tiles} * room.tile_size);
}

testing::AssertionResult DeviceTables::hold(const products::Tables& expected) const {
  const std::vector<std::pair<const char*, std::vector<int32_t>>> all{
      {"tile_batches", expected.tile_batches},
      {"tile_limits", expected.tile_limits},
      {"live_tiles", {expected.live_tiles}},
      {"padded_rows", {expected.padded_rows}},
      {"route_map", expected.route_map}};
  for (size_t i = 0; i < tables_.size(); ++i) {
    const auto& [name, entries] = all[i];
    auto result = tables_[i].memory.holds(int32_matrix(entries, std::ssize(entries)));
    if (!result) return result << " in " << name;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult DeviceTables::untouched() const {
  for (const Held& table : tables_) {
    if (auto result = table.memory.untouched(); !result) return result;
  }
  return testing::AssertionSuccess();
}

}  // namespace tilecast::test::experts
