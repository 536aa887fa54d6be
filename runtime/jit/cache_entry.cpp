#include "runtime/jit/cache_entry.h"

#include <nlohmann/json.hpp>
#include <tuple>

#include "codegen/spec/scanning.h"
#include "runtime/support/files.h"

namespace tilecast::runtime {
namespace {

/// Of the line of JSON, whose tree takes many times its size.
constexpr std::size_t max_facts_bytes = std::size_t{64} << 10;
/// Far above any tile, and far below what would overflow a count of blocks.
constexpr std::int64_t max_tile_side = std::int64_t{1} << 48;

std::string header_for(std::string_view body) { return "tilecast-kernel 1 " + hash_text(body); }

/// Stops compiling when the description gains a field, which must then be stored too.
template <class Description>
auto launch_fields(Description& description) {
  auto& [entry, threads, shared_bytes, cluster, tile_rows, tile_columns, tiles_per_block,
         parameters] = description;
  return std::tie(entry, threads, shared_bytes, cluster, tile_rows, tile_columns, tiles_per_block,
                  parameters);
}

/// Converting a large fraction to an integer would be undefined, so these become null.
bool drop_fractions(int /*depth*/, nlohmann::json::parse_event_t /*event*/, nlohmann::json& value) {
  if (value.is_number_float()) value = nullptr;
  return true;
}

bool is_launchable(const codegen::LaunchDescription& launch) {
  const auto is_side = [](std::int64_t side) { return side > 0 && side <= max_tile_side; };
  return is_side(launch.tile_rows) && is_side(launch.tile_columns) && launch.tiles_per_block > 0 &&
         launch.cluster > 0 && launch.parameters.size() <= codegen::max_parameters;
}

}  // namespace

std::string encode_entry(const std::string& key, const CompiledKernel& kernel) {
  const std::string body =
      nlohmann::json::array({key, launch_fields(kernel.launch)}).dump() + '\n' + kernel.binary;
  return header_for(body) + '\n' + body;
}

std::optional<CompiledKernel> decode_entry(const std::string& key, std::string_view bytes) try {
  const std::string_view header = codegen::take_until(bytes, '\n');
  if (header != header_for(bytes)) return std::nullopt;
  const std::string_view line = codegen::take_until(bytes, '\n');
  if (line.size() > max_facts_bytes) return std::nullopt;
  const nlohmann::json facts = nlohmann::json::parse(line, drop_fractions);
  if (facts.at(0).get<std::string>() != key) return std::nullopt;

  CompiledKernel kernel{{}, std::string(bytes)};
  std::size_t index = 0;
  std::apply([&](auto&... field) { (facts.at(1).at(index++).get_to(field), ...); },
             launch_fields(kernel.launch));
  // A number that does not fit its field has changed.
  if (nlohmann::json(launch_fields(kernel.launch)) != facts.at(1)) return std::nullopt;
  if (!is_launchable(kernel.launch)) return std::nullopt;
  return kernel;
} catch (const nlohmann::json::exception&) {
  return std::nullopt;
}

}  // namespace tilecast::runtime
