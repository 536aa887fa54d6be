// What can be read from a pack of any generator.
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "runtime/pack/pack.h"

namespace tilecast::runtime {
namespace {

std::vector<std::string> names_of(const Pack& pack, std::string_view kind) {
  std::vector<std::string> names;
  for (const Archive::Entry& entry : pack.archive().entries(kind)) names.emplace_back(entry.name);
  return names;
}

}  // namespace

Block manifest_block(const PackedManifest& manifest) {
  return compress_block(
      block_kind::manifest,
      fmt::format("{} {}", fmt::join(manifest.targets, ","), hash_text(manifest.text)),
      manifest.text);
}

std::vector<PackedManifest> manifests_of(const Pack& pack) {
  std::vector<PackedManifest> manifests;
  for (const Archive::Entry& entry : pack.archive().entries(block_kind::manifest)) {
    PackedManifest& manifest = manifests.emplace_back();
    manifest.text = pack.archive().content(entry);
    std::istringstream targets(std::string(entry.name.substr(0, entry.name.find(' '))));
    for (std::string name; std::getline(targets, name, ',');) manifest.targets.push_back(name);
  }
  return manifests;
}

std::string describe_pack(const Pack& pack) {
  using nlohmann::json;
  json kernels = json::array();
  for (const Archive::Entry& entry : pack.archive().entries(block_kind::kernel)) {
    kernels.push_back({{"spec", entry.name}, {"bytes", entry.size}, {"stored", entry.stored}});
  }
  json manifests = json::array();
  for (const auto& [text, targets] : manifests_of(pack)) {
    manifests.push_back({{"text", text}, {"targets", targets}});
  }
  const json facts{{"generator", pack.generator()},
                   {"current", pack.is_current()},
                   {"releases", names_of(pack, block_kind::release)},
                   {"compilers", names_of(pack, block_kind::compiler)},
                   {"targets", pack.targets()},
                   {"kernels", kernels},
                   {"manifests", manifests},
                   {"tuning", pack.tuning_text()}};
  return facts.dump(2, ' ', false, json::error_handler_t::replace);
}

}  // namespace tilecast::runtime
