// What can be read from a pack of any generator.
#pragma once

#include <string>
#include <vector>

#include "runtime/pack/pack.h"

namespace tilecast::runtime {

/// A manifest as a pack holds it.
struct PackedManifest {
  std::string text;
  std::vector<std::string> targets;
};

Block manifest_block(const PackedManifest& manifest);
std::vector<PackedManifest> manifests_of(const Pack& pack);

/// As JSON.
std::string describe_pack(const Pack& pack);

}  // namespace tilecast::runtime
