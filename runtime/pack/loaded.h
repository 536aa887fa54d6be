// The packs that this process has loaded. Each function first loads those that TILECAST_PACK lists,
// and throws if one of them cannot be opened. Looking takes no lock.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "codegen/user/user_program.h"
#include "runtime/device/device.h"
#include "runtime/pack/pack.h"

namespace tilecast::runtime {

void load_environment_packs();

/// Keeps `pack` until the process ends, and adds its tuning choices. A pack that is loaded already
/// changes nothing.
void load_pack(Pack pack);

/// In the order of loading, those of other generators included.
std::vector<const Pack*> loaded_packs();

bool is_packed(const codegen::KernelSpec& resolved);

/// Tuning defines this: it makes a pack's results apply from now on, except where the user has one
/// of their own. Throws for text that it cannot read, and then changes nothing.
void add_tuning(std::string_view text);

Block signature_block(const codegen::UserProgram& program);

/// As codegen::load_program(), but a program that a loaded pack has is not parsed again.
std::shared_ptr<const codegen::UserProgram> obtain_program(std::string_view text);

}  // namespace tilecast::runtime
