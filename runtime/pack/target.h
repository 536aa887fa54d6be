#pragma once

#include <string_view>

#include "codegen/spec/kernel_spec.h"

namespace tilecast::runtime {

/// The target that a device asks for, from the ways in which people name it: "sm_90a", "SM90", "90"
/// and "9.0" are all the same. Also takes "emulator".
codegen::Target parse_card_target(std::string_view text);

}  // namespace tilecast::runtime
