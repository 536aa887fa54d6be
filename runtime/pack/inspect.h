// Work on packs that compiles nothing, and so suits those of any generator.
#pragma once

#include <span>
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

/// Adds the tuning choices, if there are any, and gives the bytes of a pack that opens.
std::string finish_pack(std::vector<Block> blocks, std::string_view tuning);

/// Where two packs have a kernel or a tuning choice for the same job, the first wins.
std::string merge_packs(std::span<const Pack> packs);

/// As JSON.
std::string describe_pack(const Pack& pack);

}  // namespace tilecast::runtime
