// The packs that this process has loaded. Each function first loads those that TILECAST_PACK lists,
// and throws if one of them cannot be opened. Looking takes no lock.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/pack/pack.h"

namespace tilecast::runtime {

void load_environment_packs();

/// Keeps `pack` until the process ends, and adds its tuning choices. A pack that is loaded already
/// changes nothing.
void load_pack(Pack pack);

/// In the order of loading, those of other generators included.
std::vector<const Pack*> loaded_packs();

/// Changes when a pack is loaded. Cheap enough for a warm call.
std::uint64_t pack_generation();

bool is_packed(const codegen::KernelSpec& resolved);

/// Throws TILECAST_ERROR_UNAVAILABLE with TILECAST_JIT=0, and in a pack-only library.
void require_jit();

/// False with TILECAST_JIT=0, in a pack-only library, or with no compiler. It may search for NVRTC,
/// which a pack hit must not, so ask is_packed() first.
bool may_compile(Device& device);

}  // namespace tilecast::runtime
