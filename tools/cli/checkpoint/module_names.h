// What a tensor's name says of its module. A checkpoint does not record the modules' types.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tilecast::cli {

/// "a.b" for "a.b.weight", and nothing for a name with another ending.
std::optional<std::string> module_of_weight(const std::string& tensor);

/// Why a module with a 2-D weight is not quantized, or empty if it is an ordinary Linear.
std::string_view why_module_is_kept(const std::string& module);

/// The part of the name that is a vision or audio tower, such as "visual".
std::optional<std::string> tower_of(const std::string& module);

/// "a.experts" for any name under it.
std::optional<std::string> experts_of(const std::string& name);

/// The same for modules that loaders fuse into one matrix, such as q, k and v.
std::string fused_name(const std::string& module);

/// Whether the architecture stores its matrices as [in, out], in modules that are not Linear.
bool has_conv1d_layers(std::string_view model_type);

}  // namespace tilecast::cli
