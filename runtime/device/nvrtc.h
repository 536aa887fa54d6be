// NVIDIA's run-time compiler, opened on first use. It needs no GPU.
#pragma once

#include <cstdint>
#include <string>

#include "codegen/codegen.h"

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

}  // namespace tilecast::runtime
