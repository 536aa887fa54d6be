// The calls that a manifest lists, made on random operands so that they can be tuned.
#pragma once

#include <string_view>

#include "runtime/manifest/entry.h"
#include "runtime/tuning/random_tensors.h"

namespace tilecast::runtime {

/// Makes each line's call once for each bucket of its rows.
void make_listed_calls(std::string_view manifest, std::string_view name, Device& device);

// Each makes one such call.
void call_quantizer(const ManifestEntry& entry, std::int64_t rows, RandomTensors& tensors);
void call_product(const ManifestEntry& entry, std::int64_t rows, RandomTensors& tensors);
void call_layer(const ManifestEntry& entry, std::int64_t tokens, RandomTensors& tensors);

}  // namespace tilecast::runtime
