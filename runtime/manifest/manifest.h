// Manifests: lists of the kernels that a job needs. docs/deployment.md describes the text.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/user/user_program.h"
#include "runtime/device/device.h"
#include "runtime/tuning/format.h"

namespace tilecast::runtime {

inline constexpr std::size_t max_manifest_bytes = std::size_t{16} << 20;

/// Reads a file or a pipe. Refuses one that is over the limit.
std::string read_manifest(const std::filesystem::path& path);

struct ManifestKernels {
  /// Resolved and unique, in the order of their canonical lines.
  std::vector<codegen::KernelSpec> specs;
  /// Likewise, the others that tuning choices ask for. Calls do without one that cannot be built.
  std::vector<codegen::KernelSpec> winners;
  /// Those that `specs` name, which can be generated for as long as these live.
  std::vector<std::shared_ptr<const codegen::UserProgram>> programs;
};

/// The kernels that the manifest's calls take on `target`, and their winners among `choices`.
ManifestKernels expand_manifest(std::string_view text, std::string_view name,
                                codegen::Target target, std::span<const Choice> choices = {},
                                int threads = 0);

/// The kernels that they would take on `device`, in this process.
ManifestKernels expand_manifest(std::string_view text, std::string_view name, Device& device,
                                int threads);

/// Lists the calls that this thread makes between the two. A `most_rows` of 0 stands for all.
void begin_recording();
std::string end_recording(std::int64_t most_rows);

/// For a thread that is tuning: runs each line's plan on random operands, once for each bucket of
/// its rows.
void tune_manifest(std::string_view manifest, std::string_view name, Device& device);

}  // namespace tilecast::runtime
