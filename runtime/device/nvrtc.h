// NVIDIA's run-time compiler, opened on first use. It needs no GPU.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "codegen/codegen.h"
#include "codegen/spec/kernel_spec.h"

namespace tilecast::runtime {

enum class NvrtcOutput : std::uint8_t { ptx, cubin };

/// 1000 * major + 10 * minor, or 0 if there is no usable NVRTC.
int nvrtc_version();

/// Names NVRTC's build and our options, without loading it.
std::string nvrtc_identity();

/// Throws if a driver of `driver_version` cannot load what NVRTC makes.
void require_loadable_cubins(codegen::Target target, int driver_version);

std::string nvrtc_compile(const codegen::GeneratedKernel& kernel, codegen::Target target,
                          NvrtcOutput output);

/// Prefers the newest whose cubins the installed driver can load. Throws if TILECAST_NVRTC names no
/// file.
std::optional<std::filesystem::path> find_nvrtc();

struct NvrtcNeed {
  int version = 0;  ///< 1000 * major + 10 * minor.
  std::string_view cause;
};

/// The newest version that anything in `source`, or the target itself, needs.
NvrtcNeed nvrtc_need(std::string_view source, codegen::Target target);

}  // namespace tilecast::runtime
