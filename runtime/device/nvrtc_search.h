// Finds NVRTC's file without loading it, which alone would take longer than a disk cache hit.
#pragma once

#include <filesystem>
#include <optional>

namespace tilecast::runtime {

/// Prefers the newest whose cubins the installed driver can load. Throws if TILECAST_NVRTC names no
/// file.
std::optional<std::filesystem::path> find_nvrtc();

}  // namespace tilecast::runtime
