// The `quantization_config` that tells loaders how a model is stored.
#pragma once

#include <set>
#include <string>

#include "tools/cli/commands.h"

namespace tilecast::cli {

/// Its JSON text, given the modules that stay as they were and those that are quantized.
std::string model_settings(const QuantizeOptions& options, const std::set<std::string>& kept,
                           const std::set<std::string>& quantized);

}  // namespace tilecast::cli
