#include "runtime/jit/cache_entry.h"

#include <nlohmann/json.hpp>
#include <tuple>

#include "runtime/support/files.h"

namespace tilecast::runtime {
namespace {

std::string header_for(std::string_view body) { return "tilecast-kernel 1 " + hash_text(body); }

/// Stops compiling when the description gains a field, which must then be stored too.
template <class Description>
auto fields(Description& description) {
  auto& [entry, threads, shared_bytes, cluster, tile_rows, tile_columns, tiles_per_block,
         parameters] = description;
  return std::tie(entry, threads, shared_bytes, cluster, tile_rows, tile_columns, tiles_per_block,
                  parameters);
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

bool is_launchable(const codegen::LaunchDescription& launch) {
  return launch.tile_rows > 0 && launch.tile_columns > 0 && launch.tiles_per_block > 0 &&
         launch.cluster > 0 && launch.parameters.size() <= codegen::max_parameters;
}

}  // namespace

std::string encode_entry(const std::string& key, const CompiledKernel& kernel) {
  const std::string body =
      nlohmann::json::array({key, fields(kernel.launch)}).dump() + '\n' + kernel.binary;
  return header_for(body) + '\n' + body;
}

std::optional<CompiledKernel> decode_entry(const std::string& key, std::string_view bytes) try {
  const std::string_view header = take_line(bytes);
  if (header != header_for(bytes)) return std::nullopt;
  const nlohmann::json facts = nlohmann::json::parse(take_line(bytes));
  if (facts.at(0).get<std::string>() != key) return std::nullopt;

  CompiledKernel kernel{{}, std::string(bytes)};
  std::size_t index = 0;
  std::apply([&](auto&... field) { (facts.at(1).at(index++).get_to(field), ...); },
             fields(kernel.launch));
  if (!is_launchable(kernel.launch)) return std::nullopt;
  return kernel;
} catch (const nlohmann::json::exception&) {
  return std::nullopt;
}

}  // namespace tilecast::runtime
